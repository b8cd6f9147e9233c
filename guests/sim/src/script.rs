//! Reads the annotations that script a pod: `sim.davit.dev/KEY`, and `CONTAINER.sim.davit.dev/KEY`.

use davit_sdk::*;

const DOMAIN: &str = "sim.davit.dev";
const POD_KEYS: &str = "create-delay, create-error, evict-after, preempt-after, vanish-after";
const CONTAINER_KEYS: &str = "start-delay, ready-delay, run-time, stop-delay, exit-code, exit-reason, exit-message, \
    pull-error, start-error, logs, log-interval, log-repeat, cpu-millicores, memory-mib";

/// Text that is kept in the handle, which must stay small.
const LONGEST_TEXT: usize = 200;

/// Milliseconds. Sums saturate, so [`NEVER`] stays never.
pub type Millis = u64;
pub const NEVER: Millis = Millis::MAX;

#[derive(Default)]
pub struct PodScript {
    pub create_delay: Millis,
    pub create_error: Option<ErrorKind>,
    pub evict_after: Option<Millis>,
    pub preempt_after: Option<Millis>,
    pub vanish_after: Option<Millis>,
}

#[derive(Default)]
pub struct ContainerScript {
    pub start_delay: Millis,
    pub ready_delay: Millis,
    pub run_time: Option<Millis>,
    pub stop_delay: Millis,
    /// One for each run; the last repeats.
    pub exit_codes: Vec<u8>,
    pub exit_reason: String,
    pub exit_message: String,
    pub pull_error: Option<String>,
    pub start_error: Option<String>,
    pub logs: Option<String>,
    pub log_interval: Millis,
    pub log_repeat: bool,
    pub cpu_millicores: Option<u32>,
    pub memory_mib: Option<u32>,
}

pub fn queues() -> bool {
    Settings::load().flag("queue")
}

impl PodScript {
    /// Checks the containers' annotations too, so that a mistake shows before anything starts.
    pub fn read(workload: &Workload) -> Result<Self> {
        let mut script = Self::default();
        for entry in entries(&workload.annotations) {
            let known = match entry.container {
                Some(name) if workload.containers.iter().all(|container| container.name != name) => {
                    return Err(entry.refuse(format!("the pod has no container `{name}`")));
                }
                Some(_) => false,
                None => script.apply(&entry)?,
            };
            if !known && !ContainerScript::default().apply(&entry)? {
                let pod_keys = if entry.container.is_none() { format!("{POD_KEYS}, ") } else { String::new() };
                return Err(entry.refuse(format!("the key must be one of {pod_keys}{CONTAINER_KEYS}")));
            }
        }
        Ok(script)
    }

    /// False if the key is not a pod's.
    fn apply(&mut self, entry: &Entry) -> Result<bool> {
        match entry.key.as_str() {
            "create-delay" => self.create_delay = entry.duration()?,
            "create-error" => self.create_error = Some(entry.error_kind()?),
            "evict-after" => self.evict_after = Some(entry.duration()?),
            "preempt-after" => self.preempt_after = Some(entry.duration()?),
            "vanish-after" => self.vanish_after = Some(entry.duration()?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl ContainerScript {
    /// The pod-wide keys reach app containers only, and a container's own keys win.
    pub fn read(annotations: &[(String, String)], container: &str, is_app: bool) -> Result<Self> {
        let mut script = Self::default();
        let shared = entries(annotations).filter(|entry| is_app && entry.container.is_none());
        for entry in shared.chain(entries(annotations).filter(|entry| entry.container == Some(container))) {
            script.apply(&entry)?;
        }
        Ok(script)
    }

    /// False if the key is not a container's.
    fn apply(&mut self, entry: &Entry) -> Result<bool> {
        match entry.key.as_str() {
            "start-delay" => self.start_delay = entry.duration()?,
            "ready-delay" => self.ready_delay = entry.duration()?,
            "run-time" => self.run_time = Some(entry.duration()?),
            "stop-delay" => self.stop_delay = entry.duration()?,
            "exit-code" => self.exit_codes = entry.exit_codes()?,
            "exit-reason" => self.exit_reason = entry.short_text()?,
            "exit-message" => self.exit_message = entry.short_text()?,
            "pull-error" => self.pull_error = Some(entry.short_text()?),
            "start-error" => self.start_error = Some(entry.short_text()?),
            "logs" => self.logs = Some(entry.value.into()),
            "log-interval" => self.log_interval = entry.duration()?,
            "log-repeat" => self.log_repeat = entry.parse("true or false")?,
            "cpu-millicores" => self.cpu_millicores = Some(entry.parse("a whole number")?),
            "memory-mib" => self.memory_mib = Some(entry.parse("a whole number")?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Unless told otherwise, an init container or one that is told how to exit ends at once, and the rest never do.
    pub fn run_time(&self, role: Role) -> Millis {
        let ends = role == Role::Init || !self.exit_codes.is_empty() || !self.exit_reason.is_empty();
        self.run_time.unwrap_or(if ends { 0 } else { NEVER })
    }

    pub fn exit_code(&self, instance: u32) -> u8 {
        let unscripted = if self.exit_reason == "OOMKilled" { 137 } else { 0 };
        self.exit_codes.get(instance as usize).or(self.exit_codes.last()).copied().unwrap_or(unscripted)
    }
}

struct Entry<'a> {
    name: &'a str,
    container: Option<&'a str>,
    key: String,
    value: &'a str,
}

fn entries(annotations: &[(String, String)]) -> impl Iterator<Item = Entry<'_>> {
    annotations.iter().filter_map(|(name, value)| {
        let (prefix, key) = name.split_once('/')?;
        let container = match prefix.strip_suffix(DOMAIN)? {
            "" => None,
            container => Some(container.strip_suffix('.')?),
        };
        Some(Entry { name, container, key: key.to_ascii_lowercase(), value })
    })
}

impl Entry<'_> {
    fn refuse(&self, why: String) -> Error {
        Error::invalid(format!("annotation {}: {why}", self.name))
    }

    fn expected(&self, form: &str) -> Error {
        self.refuse(format!("`{}` is not {form}", self.value.chars().take(LONGEST_TEXT).collect::<String>()))
    }

    fn word(&self) -> String {
        self.value.trim().to_ascii_lowercase()
    }

    fn parse<T: std::str::FromStr>(&self, form: &str) -> Result<T> {
        self.word().parse().map_err(|_| self.expected(form))
    }

    fn duration(&self) -> Result<Millis> {
        match self.word().as_str() {
            "never" => Ok(NEVER),
            text => humantime::parse_duration(text)
                .map(|duration| duration.as_millis().try_into().unwrap_or(NEVER))
                .map_err(|_| self.expected("a duration with a unit, such as 500ms, 2s or 1m30s, or `never`")),
        }
    }

    fn exit_codes(&self) -> Result<Vec<u8>> {
        let codes: Result<_, _> = self.value.split(',').map(|code| code.trim().parse()).collect();
        codes.map_err(|_| self.expected("an exit code from 0 to 255, or a list such as 1,1,0"))
    }

    fn short_text(&self) -> Result<String> {
        match self.value.trim() {
            text if text.len() > LONGEST_TEXT => Err(self.refuse(format!("keep it within {LONGEST_TEXT} bytes"))),
            text => Ok(text.into()),
        }
    }

    fn error_kind(&self) -> Result<ErrorKind> {
        Ok(match self.word().as_str() {
            "invalid" => ErrorKind::Invalid,
            "unsupported" => ErrorKind::Unsupported,
            "no-capacity" => ErrorKind::NoCapacity,
            "throttled" => ErrorKind::Throttled,
            "unavailable" => ErrorKind::Unavailable,
            "denied" => ErrorKind::Denied,
            "unknown-outcome" => ErrorKind::UnknownOutcome,
            _ => {
                let kinds = "invalid, unsupported, no-capacity, throttled, unavailable, denied or unknown-outcome";
                return Err(self.expected(kinds));
            }
        })
    }
}
