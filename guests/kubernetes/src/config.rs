//! The operator's settings.

use std::net::IpAddr;

use davit_sdk::*;

use crate::files::{self, FileSetting};

/// The kubelet's limit.
pub const MOST_DNS_SERVERS: usize = 3;

pub fn settings() -> Vec<Setting> {
    vec![
        Setting::path(
            "kubeconfig",
            "The remote cluster; by default $KUBECONFIG, the pod's own account, or ~/.kube/config",
        )
        .host_only(),
        Setting::text("context", "The kubeconfig's context, if not its current one").host_only(),
        Setting::text("namespace", "The remote namespace, made if absent; by default the context's"),
        Setting::boolean("read-nodes", "Read the remote nodes, for the fit check, disk detection and statistics")
            .default_to("true"),
        Setting::boolean("fit-check", "Refuse a pod that no remote node could ever hold; turn off with an autoscaler")
            .default_to("true"),
        Setting::text("node-selector", "Labels that a remote node must have, as KEY=VALUE,..."),
        Setting::text("tolerations", "Keys of remote taints to tolerate, separated by commas"),
        Setting::text("labels", "Labels for every remote pod, as KEY=VALUE,..."),
        Setting::text("annotations", "Annotations for every remote pod, as KEY=VALUE,..."),
        Setting::text("priority-class", "The remote PriorityClass of a pod whose own is not passed"),
        Setting::text("scheduler", "The remote scheduler's name, if not the default"),
        Setting::text(
            "pass-labels",
            "Keys of a pod's labels to copy, separated by commas; a final * matches any ending",
        ),
        Setting::text("pass-annotations", "The same for its annotations"),
        Setting::text("pass-tolerations", "The same for its tolerations"),
        Setting::text("pass-node-selectors", "The same for its node selector"),
        Setting::text("pass-priority-classes", "The same for the name of its PriorityClass"),
        Setting::text("agent-image", "With a tunnel: an image of davit-agent, in place of the provider's own copy"),
        Setting::text("agent-proxy", "With a tunnel: the HTTP proxy for agents, as http://[USER:PASSWORD@]HOST:PORT"),
        Setting::text("agent-cpu", "With a tunnel: the agent's CPU limit, in a pod that has one").default_to("250m"),
        Setting::boolean("limit-headroom", "Give a container with a request and no limit a limit a little above it")
            .default_to("false"),
        Setting::text("cpu-headroom", "What limit-headroom adds to a CPU request").default_to("1"),
        Setting::integer("memory-headroom", "The percentage that limit-headroom adds to a memory request")
            .default_to("20"),
        Setting::text("default-memory", "The memory request of a first container that has none, such as 1Gi"),
        Setting::text("default-disk", "The ephemeral-storage request of a first container that has none"),
        Setting::text("image", "The image of a pod that asks for the default").default_to("ubuntu:latest"),
        Setting::text("script", "Shell text to run before the first container's command"),
        Setting::text("script-config-map", "A remote ConfigMap that holds the script instead, as NAME or NAME/KEY"),
        Setting::text("shell", "The shell that runs the script; by default bash if the image has it, or else sh"),
        Setting::text(
            "files",
            "Files on this host to give every pod, as PATH or SOURCE:DESTINATION, separated by commas",
        ),
        Setting::text("extra-files", "More files, added to those of `files`"),
        Setting::text("program", "An executable on this host to give every pod, as PATH or SOURCE:DESTINATION"),
        Setting::text("shared-dir", "The pod's HOME and the meaning of ~/ in a destination; by default /shared"),
        Setting::text(
            "ship-image",
            "The image, with sh and head, that receives large files; by default the pod's first",
        ),
        Setting::text("user", "Who runs a pod that names no user, as UID, UID:GID, NAME:UID[:GID] or root"),
        Setting::text("dns-servers", "Name servers to add to every pod, separated by commas"),
        Setting::text(
            "storage-class",
            "The remote StorageClass of the volumes made for claims; without it none are made",
        ),
        Setting::integer("state-interval", "Seconds between full reads of the pods and nodes, besides the watch")
            .default_to("60"),
        Setting::boolean("debug", "Scale CPU and disk requests down, and keep failed remote pods").default_to("false"),
    ]
}

#[derive(Default)]
pub struct Config {
    pub namespace: Option<String>,
    pub read_nodes: bool,
    pub fit_check: bool,
    pub node_selector: Pairs,
    pub tolerations: Vec<String>,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub priority_class: Option<String>,
    pub scheduler: Option<String>,
    pub passed: Passed,
    pub agent_image: Option<String>,
    pub agent_proxy: Option<String>,
    pub agent_cpu: String,
    pub headroom: Option<Headroom>,
    pub default_requests: Amounts,
    pub image: String,
    pub script: Option<String>,
    pub script_config_map: Option<String>,
    pub shell: Option<String>,
    pub files: Vec<FileSetting>,
    pub shared_dir: String,
    /// Even a pod that gets no file or script has the shared folder.
    pub always_shares: bool,
    pub ship_image: Option<String>,
    pub user: Option<User>,
    pub dns_servers: Vec<String>,
    pub storage_class: Option<String>,
    pub state_interval_ms: u32,
    pub debug: bool,
}

/// What of a local pod goes to the remote one.
#[derive(Default)]
pub struct Passed {
    pub labels: KeyPatterns,
    pub annotations: KeyPatterns,
    pub tolerations: KeyPatterns,
    pub node_selectors: KeyPatterns,
    pub priority_classes: KeyPatterns,
}

/// Whole keys, or beginnings with a final `*`.
#[derive(Default)]
pub struct KeyPatterns(Vec<String>);

impl KeyPatterns {
    fn read(settings: &Settings, name: &str) -> Result<Self> {
        let is_pattern = |text: &&str| match text.strip_suffix('*') {
            Some(beginning) => is_label_key(&format!("{beginning}x")),
            None => is_label_key(text),
        };
        let patterns = |_: &str| Some(settings.list(name)).filter(|list| list.iter().all(is_pattern)).map(strings);
        Ok(Self(
            checked(settings, name, "keys, each with no value and perhaps a final *", patterns)?.unwrap_or_default(),
        ))
    }

    pub fn matches(&self, key: &str) -> bool {
        self.0.iter().any(|pattern| pattern.strip_suffix('*').map_or(pattern == key, |start| key.starts_with(start)))
    }
}

pub struct Headroom {
    pub millicores: u64,
    pub memory_percent: u32,
}

#[derive(Debug, PartialEq)]
pub struct User {
    pub name: Option<String>,
    pub uid: u32,
    pub gid: Option<u32>,
}

impl Config {
    pub fn load() -> Result<Self> {
        Self::read(&Settings::load())
    }

    pub fn read(settings: &Settings) -> Result<Self> {
        let word = |name| settings.get(name).map(|value| value.trim().to_owned());
        let shared_dir = checked(settings, "shared-dir", "an absolute folder other than /", |path| {
            Some(path.trim_end_matches('/').to_owned()).filter(|path| path.starts_with('/'))
        })?;
        let always_shares = shared_dir.is_some();
        let shared_dir = shared_dir.unwrap_or("/shared".into());

        let mut default_requests = Vec::new();
        for (setting, resource) in [("default-memory", "memory"), ("default-disk", "ephemeral-storage")] {
            // A bare number would be bytes, which nobody means.
            let size = |text: &str| davit_quantity::parse_amount(resource, text).filter(|bytes| *bytes >= 1_000_000);
            let size = checked(settings, setting, "a size with a unit, such as 512Mi or 2Gi", size)?;
            default_requests.extend(size.map(|bytes| (resource.to_owned(), bytes)));
        }
        let millicores = checked(settings, "cpu-headroom", "CPUs, such as 1 or 500m", |text| {
            davit_quantity::parse_amount("cpu", text)
        })?;
        let headroom = Headroom {
            millicores: millicores.unwrap_or_default(),
            memory_percent: settings.parse("memory-headroom")?.unwrap_or_default(),
        };
        let entries = |name, form, read: fn(&str) -> Option<(String, String)>| {
            let all = |_: &str| settings.list(name).into_iter().map(read).collect::<Option<Pairs>>();
            checked(settings, name, form, all).map(Option::unwrap_or_default)
        };
        let labels = |name| entries(name, "valid Kubernetes labels, as KEY=VALUE,...", label);
        let object_name =
            |name| checked(settings, name, "a Kubernetes name", |text| is_domain(text).then(|| text.to_owned()));
        let taint_keys = |_: &str| {
            let keys = settings.list("tolerations");
            keys.iter().all(|key| is_label_key(key)).then(|| strings(keys))
        };
        let addresses = |_: &str| {
            let servers = settings.list("dns-servers");
            let valid =
                servers.len() <= MOST_DNS_SERVERS && servers.iter().all(|server| server.parse::<IpAddr>().is_ok());
            valid.then(|| strings(servers))
        };
        Ok(Self {
            namespace: checked(settings, "namespace", "a name of lower-case letters, digits and hyphens", namespace)?,
            read_nodes: settings.flag("read-nodes"),
            fit_check: settings.flag("fit-check"),
            node_selector: labels("node-selector")?,
            labels: labels("labels")?,
            annotations: entries("annotations", "valid Kubernetes annotations, as KEY=VALUE,...", annotation)?,
            priority_class: object_name("priority-class")?,
            scheduler: object_name("scheduler")?,
            passed: Passed {
                labels: KeyPatterns::read(settings, "pass-labels")?,
                annotations: KeyPatterns::read(settings, "pass-annotations")?,
                tolerations: KeyPatterns::read(settings, "pass-tolerations")?,
                node_selectors: KeyPatterns::read(settings, "pass-node-selectors")?,
                priority_classes: KeyPatterns::read(settings, "pass-priority-classes")?,
            },
            agent_image: word("agent-image"),
            agent_proxy: word("agent-proxy").map(proxy).transpose()?,
            agent_cpu: checked(settings, "agent-cpu", "CPUs, such as 1 or 500m", |text| {
                davit_quantity::parse_amount("cpu", text).filter(|amount| *amount > 0).map(|_| text.to_owned())
            })?
            .unwrap_or_default(),
            tolerations: checked(
                settings,
                "tolerations",
                "the taints' keys alone, with no value or effect",
                taint_keys,
            )?
            .unwrap_or_default(),
            headroom: settings.flag("limit-headroom").then_some(headroom),
            default_requests,
            image: word("image").unwrap_or_default(),
            script: settings.get("script").map(str::to_owned),
            script_config_map: word("script-config-map"),
            shell: word("shell"),
            files: files::configured(settings, &shared_dir)?,
            shared_dir,
            always_shares,
            ship_image: word("ship-image"),
            user: checked(
                settings,
                "user",
                "UID, UID:GID, NAME:UID[:GID] or root (Kubernetes needs the number)",
                user,
            )?,
            dns_servers: checked(settings, "dns-servers", "up to three IP addresses", addresses)?.unwrap_or_default(),
            storage_class: checked(settings, "storage-class", "the name of a remote StorageClass", |name| {
                is_domain(name).then(|| name.to_owned())
            })?,
            state_interval_ms: settings.parse::<u32>("state-interval")?.unwrap_or_default().saturating_mul(1000),
            debug: settings.flag("debug"),
        })
    }
}

fn checked<T>(settings: &Settings, name: &str, form: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let refuse = |value| Error::invalid(format!("setting `{name}` cannot be `{value}`: give {form}"));
    settings.get(name).map(|value| read(value.trim()).ok_or_else(|| refuse(value))).transpose()
}

fn namespace(name: &str) -> Option<String> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    ((1..=63).contains(&name.len()) && name.bytes().all(allowed) && name.trim_matches('-') == name).then(|| name.into())
}

fn label(pair: &str) -> Option<(String, String)> {
    let (key, value) = pair.split_once('=')?;
    let (key, value) = (key.trim(), value.trim());
    (is_label_key(key) && (value.is_empty() || is_label_text(value))).then(|| (key.into(), value.into()))
}

fn annotation(pair: &str) -> Option<(String, String)> {
    let (key, value) = pair.split_once('=')?;
    is_label_key(key.trim()).then(|| (key.trim().into(), value.trim().into()))
}

/// It may hold a password, so the error does not quote it.
fn proxy(url: String) -> Result<String> {
    let port = url.strip_prefix("http://").and_then(|rest| rest.trim_end_matches('/').rsplit_once(':'));
    let is_valid = port.is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    is_valid
        .then_some(url)
        .ok_or_else(|| Error::invalid("setting `agent-proxy` must be http://[USER:PASSWORD@]HOST:PORT"))
}

/// Kubernetes' "qualified name", which is the form of a taint's key too.
fn is_label_key(key: &str) -> bool {
    let Some((domain, name)) = key.split_once('/') else { return is_label_text(key) };
    is_domain(domain) && is_label_text(name)
}

fn is_domain(text: &str) -> bool {
    let is_part = |part: &str| has_form(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    text.len() <= 253 && text.split('.').all(is_part)
}

fn is_label_text(text: &str) -> bool {
    text.len() <= 63 && has_form(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether it is made of letters and `punctuation`, with a letter at each end.
fn has_form(text: &str, is_letter: fn(char) -> bool, punctuation: &str) -> bool {
    text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text.chars().all(|c| is_letter(c) || punctuation.contains(c))
}

fn user(text: &str) -> Option<User> {
    let text = if text.eq_ignore_ascii_case("root") { "root:0" } else { text };
    let mut parts = text.split(':').map(str::trim).peekable();
    let name = parts.next_if(|first| first.starts_with(|c: char| c.is_alphabetic() || c == '_')).map(str::to_owned);
    match *parts.map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>()? {
        [uid] => Some(User { name, uid, gid: None }),
        [uid, gid] => Some(User { name, uid, gid: Some(gid) }),
        _ => None,
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// These settings, over the defaults.
    pub fn config(values: &[(&str, &str)]) -> Result<Config> {
        let defaults = settings().into_iter().filter_map(|setting| Some((setting.name, setting.default?)));
        Config::read(&Settings::from_pairs(pairs(values.iter().copied()).into_iter().chain(defaults)))
    }

    #[test]
    fn users_are_read_in_each_form() {
        let read = |text| user(text).map(|user| (user.name, user.uid, user.gid));
        assert_eq!(read("1000"), Some((None, 1000, None)));
        assert_eq!(read("ann : 7:8"), Some((Some("ann".into()), 7, Some(8))));
        assert_eq!(read("Root"), Some((Some("root".into()), 0, None)));
    }

    #[test]
    fn every_valid_label_and_taint_key_is_taken() {
        let read = config(&[("node-selector", " a.io/B_c = d.E ,empty="), ("tolerations", "x-1.io/y, Z")]).unwrap();
        assert_eq!(read.node_selector, pairs([("a.io/B_c", "d.E"), ("empty", "")]));
        assert_eq!(read.tolerations, ["x-1.io/y", "Z"]);
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (name, value) in [
            ("namespace", "a/../b"),
            ("user", "ubuntu"),
            ("dns-servers", "dns.example"),
            ("default-memory", "512"),
            ("cpu-headroom", "lots"),
            ("shared-dir", "tmp"),
            ("node-selector", "gpu"),
            ("node-selector", "a b=c"),
            ("node-selector", "a=c d"),
            ("node-selector", "=c"),
            ("tolerations", "virtual-kubelet.io/provider=podman:NoSchedule"),
            ("tolerations", "good,a b!!"),
            ("tolerations", "Example.com/a"),
            ("tolerations", "a/b/c"),
            ("labels", "queue"),
            ("annotations", "a b=c"),
            ("pass-labels", "a=b"),
            ("pass-tolerations", "*.io/gpu"),
            ("priority-class", "High"),
            ("agent-cpu", "0"),
            ("storage-class", "Fast SSD"),
            ("state-interval", "-1"),
        ] {
            let message = config(&[(name, value)]).err().unwrap().message;
            assert!(message.starts_with(&format!("setting `{name}` cannot be `{value}`")), "{message}");
        }
    }
}
