//! A simulated pod: a timetable, kept in the handle, from which its state at any moment follows.
//!
//! Times are milliseconds after the pod was made. The handle is stored in the pod's status, hence the short field names.

use std::net::Ipv4Addr;

use davit_sdk::*;
use serde::{Deserialize, Serialize};

use crate::script::{ContainerScript, Millis, NEVER, PodScript, queues};

const TERMINATED: u8 = 128 + 15;
const KILLED: u8 = 128 + 9;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Pod {
    /// In milliseconds since 1970.
    #[serde(rename = "t")]
    made: Millis,
    #[serde(rename = "n", skip_serializing_if = "is_default")]
    attempt: u32,
    #[serde(rename = "a", skip_serializing_if = "is_default")]
    active: Millis,
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    stopped: Option<Millis>,
    #[serde(rename = "e", skip_serializing_if = "is_default")]
    evicted: bool,
    /// The eviction counts as a disruption.
    #[serde(rename = "d", skip_serializing_if = "is_default")]
    preempted: bool,
    #[serde(rename = "v", skip_serializing_if = "is_default")]
    vanishes: Option<Millis>,
    /// Images that cannot be pulled, each with the error's text.
    #[serde(rename = "p", skip_serializing_if = "Vec::is_empty")]
    pub pull_errors: Pairs,
    #[serde(rename = "c", skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Run>,
}

/// The newest instance of a container.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Run {
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "m")]
    image: String,
    #[serde(rename = "i", skip_serializing_if = "is_default")]
    pub instance: u32,
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub start: Millis,
    #[serde(rename = "e", skip_serializing_if = "is_default")]
    end: Option<Millis>,
    #[serde(rename = "r", skip_serializing_if = "is_default")]
    ready_delay: Millis,
    #[serde(rename = "d", skip_serializing_if = "is_default")]
    stop_delay: Millis,
    #[serde(rename = "x", skip_serializing_if = "is_default")]
    exit: (u8, String, String),
    /// The start and end of the instance before, for its logs.
    #[serde(rename = "p", skip_serializing_if = "is_default")]
    pub previous: Option<(Millis, Millis)>,
    /// Millicores and MiB.
    #[serde(rename = "u", skip_serializing_if = "is_default")]
    usage: (Option<u32>, Option<u32>),
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Pod {
    pub fn new(id: &WorkloadId, script: &PodScript) -> Self {
        let stopped = script.evict_after.into_iter().chain(script.preempt_after).min();
        Self {
            made: host::now() / time::MILLISECOND,
            attempt: id.attempt,
            active: script.create_delay,
            stopped,
            evicted: stopped.is_some(),
            preempted: stopped.is_some() && stopped == script.preempt_after,
            vanishes: script.vanish_after,
            ..Self::default()
        }
    }

    /// None if it was never made, was deleted or has vanished. A handle that another provider wrote names no pod here.
    pub fn find(id: &WorkloadId) -> Option<Self> {
        let pod: Self = serde_json::from_str(id.handle.as_deref()?).ok()?;
        (pod.made > 0 && pod.attempt == id.attempt && pod.now() < pod.vanishes.unwrap_or(NEVER)).then_some(pod)
    }

    pub fn require(id: &WorkloadId) -> Result<Self> {
        Self::find(id).ok_or_else(|| Error::invalid("the simulated pod does not exist"))
    }

    pub fn now(&self) -> Millis {
        (host::now() / time::MILLISECOND).saturating_sub(self.made)
    }

    pub fn timestamp(&self, time: Millis) -> Timestamp {
        self.made.saturating_add(time).saturating_mul(time::MILLISECOND)
    }

    pub fn run(&self, container: &str) -> Option<&Run> {
        self.runs.iter().find(|run| run.name == container)
    }

    pub fn start(&mut self, container: &Container, instance: u32, script: ContainerScript) {
        let before = self.run(&container.name);
        if before.is_some_and(|run| run.instance >= instance) {
            return;
        }
        let now = self.now();
        let start = now.saturating_add(script.start_delay);
        let mut run = Run {
            name: container.name.clone(),
            image: container.image.clone(),
            instance,
            start,
            end: Some(start.saturating_add(script.run_time(container.role))).filter(|end| *end != NEVER),
            ready_delay: script.ready_delay,
            stop_delay: script.stop_delay,
            exit: (script.exit_code(instance), script.exit_reason, script.exit_message),
            previous: before.map(|run| (run.start, run.end().min(now))),
            usage: (script.cpu_millicores, script.memory_mib),
        };
        run.end_by(self.stopped.unwrap_or(NEVER), KILLED);
        self.runs.retain(|other| other.name != run.name);
        self.runs.push(run);
    }

    pub fn signal(&mut self, container: &str, instance: u32, signal: Signal) {
        let now = self.now();
        for run in self.runs.iter_mut().filter(|run| run.name == container && run.instance == instance) {
            match signal {
                Signal::Terminate => run.terminate(now),
                Signal::Kill => run.end_by(now, KILLED),
            }
        }
    }

    /// Returns how long it will be until nothing runs.
    pub fn stop(&mut self, grace: Millis) -> Millis {
        let now = self.now();
        for run in &mut self.runs {
            run.terminate(now);
            run.end_by(now + grace, KILLED);
        }
        let end = self.runs.iter().map(Run::end).fold(now, Millis::max);
        if end < self.stopped.unwrap_or(NEVER) {
            (self.stopped, self.evicted) = (Some(end), false);
        }
        end - now
    }

    pub fn outcome(&self, id: &WorkloadId) -> Outcome {
        Outcome { handle: serde_json::to_string(self).ok(), again_ms: None, report: Some(self.report(id)) }
    }

    pub fn report(&self, id: &WorkloadId) -> Report {
        let now = self.now();
        let mut report = Report::new(match self.stopped {
            Some(stopped) if stopped <= now => WorkloadState::Stopped,
            _ if now < self.active => WorkloadState::Pending,
            _ => WorkloadState::Active,
        });
        if report.state == WorkloadState::Pending && queues() {
            report.reason = "Queued".into();
            report.message = "The simulator holds the pod, as sim.davit.dev/create-delay asked.".into();
        } else if report.state == WorkloadState::Stopped && self.evicted && self.preempted {
            report =
                report.disrupted("Preempted", "The simulator preempted the pod, as sim.davit.dev/preempt-after asked.");
        } else if report.state == WorkloadState::Stopped && self.evicted {
            report.reason = "Evicted".into();
            report.message = "The simulator evicted the pod, as sim.davit.dev/evict-after asked.".into();
        }
        if self.active <= now {
            report.ips.push(address(id).to_string());
        }
        report.containers = self.runs.iter().map(|run| self.report_run(id, run, now)).collect();
        let changes = self.runs.iter().flat_map(|run| [run.start, run.ready().min(run.end()), run.end()]);
        let changes = changes.chain([self.active]).chain(self.stopped).chain(self.vanishes);
        let next = changes.filter(|time| *time > now && *time != NEVER).min();
        report.recheck_ms = next.map(|time| (time - now).try_into().unwrap_or(u32::MAX));
        report
    }

    fn report_run(&self, id: &WorkloadId, run: &Run, now: Millis) -> ContainerReport {
        let started = Some(self.timestamp(run.start));
        let state = if run.end() <= now {
            let (code, reason, message) = run.exit.clone();
            let finished = Some(self.timestamp(run.end()));
            ContainerState::Terminated(Termination { exit_code: code.into(), reason, message, started, finished })
        } else if run.start <= now {
            ContainerState::Running(started)
        } else {
            ContainerState::waiting("", "")
        };
        ContainerReport {
            instance: run.instance,
            id: format!("sim://{}-{}-{}-{}", id.uid, id.attempt, run.name, run.instance),
            image: run.image.clone(),
            image_id: image_id(&run.image),
            started: run.is_running(now),
            ready: run.is_running(now) && run.ready() <= now,
            ..ContainerReport::new(&run.name, state)
        }
    }

    pub fn usage(&self) -> Vec<ContainerUsage> {
        let now = self.now();
        let usage = |run: &Run| {
            let millicores = u64::from(run.usage.0.unwrap_or(10));
            let memory = u64::from(run.usage.1.unwrap_or(16)) << 20;
            ContainerUsage {
                name: run.name.clone(),
                time: self.timestamp(now),
                // A millicore for a millisecond is a microsecond of CPU.
                cpu_nanoseconds: (now - run.start).saturating_mul(millicores * 1_000),
                working_set_bytes: memory,
                memory_bytes: Some(memory),
                rss_bytes: Some(memory),
            }
        };
        self.runs.iter().filter(|run| run.is_running(now)).map(usage).collect()
    }
}

impl Run {
    pub fn end(&self) -> Millis {
        self.end.unwrap_or(NEVER)
    }

    pub fn is_running(&self, now: Millis) -> bool {
        (self.start..self.end()).contains(&now)
    }

    fn ready(&self) -> Millis {
        self.start.saturating_add(self.ready_delay)
    }

    fn terminate(&mut self, now: Millis) {
        let delay = if self.start <= now { self.stop_delay } else { 0 };
        self.end_by(now.saturating_add(delay), TERMINATED);
    }

    fn end_by(&mut self, time: Millis, code: u8) {
        if time < self.end() {
            self.start = self.start.min(time);
            self.end = Some(time);
            self.exit = (code, String::new(), String::new());
        }
    }
}

pub fn image_id(image: &str) -> String {
    format!("sim://{image}")
}

/// An address in 10.128.0.0/9 that depends only on the workload's identity. Nothing answers there.
fn address(id: &WorkloadId) -> Ipv4Addr {
    // FNV-1a rather than the standard hasher, whose results may change with Rust and so move addresses on an upgrade.
    let bytes = id.uid.bytes().chain(id.attempt.to_le_bytes());
    let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let [.., second, third] = (hash / 254).to_be_bytes();
    Ipv4Addr::new(10, 128 | second, third, 1 + (hash % 254) as u8)
}
