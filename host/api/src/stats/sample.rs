//! Asks the provider for its pods' usage, and turns its counters into rates and totals.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use davit_model::{ContainerUsage, MachineUsage, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::files::{FilesSample, FilesSampler};
use super::io::{IoSample, PODS_PER_CALL};
use crate::node::{self, Node};
use crate::time;

/// Scrapers that come together share one call to the provider.
const REUSE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Usage {
    pub(super) time: Timestamp,
    pub(super) cpu_nanoseconds: u64,
    pub(super) nanocores: u64,
    pub(super) working_set: u64,
    pub(super) memory: Option<u64>,
    pub(super) rss: Option<u64>,
    /// The memory that is left, for the node alone.
    pub(super) available: Option<u64>,
}

impl Usage {
    fn sum(parts: impl Iterator<Item = Self>) -> Self {
        let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        let total = parts.reduce(|a, b| Self {
            time: a.time.max(b.time),
            cpu_nanoseconds: a.cpu_nanoseconds.saturating_add(b.cpu_nanoseconds),
            nanocores: a.nanocores.saturating_add(b.nanocores),
            working_set: a.working_set.saturating_add(b.working_set),
            memory: add(a.memory, b.memory),
            rss: add(a.rss, b.rss),
            available: None,
        });
        total.unwrap_or_default()
    }
}

pub(super) struct ContainerSample {
    pub(super) name: String,
    pub(super) started: Timestamp,
    pub(super) usage: Usage,
}

/// The little of a pod that a sample needs.
pub(super) struct RunningPod {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) start_time: Option<Time>,
    running: Vec<RunningContainer>,
}

struct RunningContainer {
    name: String,
    restarts: i32,
    started: Timestamp,
}

impl RunningPod {
    /// None if no container runs.
    fn of(pod: &Pod) -> Option<Self> {
        let running = node::container_statuses(pod).filter_map(|status| {
            let started = node::running(status)?.started_at.as_ref().map_or(0, |start| time::nanoseconds(start.0));
            Some(RunningContainer { name: status.name.clone(), restarts: status.restart_count, started })
        });
        let running = Some(running.collect::<Vec<_>>()).filter(|running| !running.is_empty())?;
        let [namespace, name, uid] = [&pod.metadata.namespace, &pod.metadata.name, &pod.metadata.uid]
            .map(|text| text.clone().unwrap_or_default());
        Some(Self { namespace, name, uid, start_time: pod.status.as_ref()?.start_time.clone(), running })
    }
}

pub(super) struct PodSample {
    pub(super) pod: RunningPod,
    pub(super) usage: Usage,
    pub(super) containers: Vec<ContainerSample>,
}

pub(crate) struct Sample {
    pub(super) started: Timestamp,
    /// None if the provider measures nothing.
    pub(super) node: Option<Usage>,
    pub(super) pods: Vec<PodSample>,
    /// Empty unless the provider measures a machine.
    pub(super) machine: MachineUsage,
    io: OnceCell<IoSample>,
}

impl Sample {
    /// Read when it is first wanted, and reused with the rest.
    pub(super) async fn io(&self, node: &Node) -> &IoSample {
        let uids = || self.pods.iter().map(|sample| sample.pod.uid.as_str()).collect();
        self.io.get_or_init(|| IoSample::take(node, uids())).await
    }
}

pub(crate) struct Sampler {
    started: Timestamp,
    state: Mutex<State>,
    files: Arc<FilesSampler>,
}

#[derive(Default)]
struct State {
    history: History,
    latest: Option<(Instant, Arc<Sample>)>,
}

impl Sampler {
    pub(crate) fn new() -> Self {
        Self { started: time::now(), state: Mutex::default(), files: Arc::default() }
    }

    pub(super) async fn files(&self, node: &Node, sample: &Sample) -> FilesSample {
        self.files.sample(node, sample.pods.iter().map(|sample| sample.pod.uid.clone()).collect()).await
    }

    pub(crate) async fn sample(&self, node: &Node) -> davit_model::Result<Arc<Sample>> {
        if !node.provider().capabilities.stats {
            return Ok(Arc::new(Sample {
                started: self.started,
                node: None,
                pods: Vec::new(),
                machine: MachineUsage::default(),
                io: OnceCell::new(),
            }));
        }
        let State { history, latest } = &mut *self.state.lock().await;
        if let Some((_, sample)) = latest.as_ref().filter(|(taken, _)| taken.elapsed() < REUSE) {
            return Ok(sample.clone());
        }
        let (pods, ids): (Vec<_>, Vec<_>) =
            node.pods.all().filter_map(|entry| Some((RunningPod::of(&entry.pod)?, entry.workload?))).unzip();
        let mut readings = Vec::new();
        for batch in ids.chunks(PODS_PER_CALL) {
            let read = node.backend.stats(batch).await;
            readings.extend(read.inspect_err(|error| tracing::warn!("cannot read usage: {}", error.message))?);
        }
        let (mut usage, pods) = history.record(pods.into_iter().zip(readings), time::now());
        let machine = machine_usage(node).await;
        if let Some(memory) = machine.memory {
            usage.working_set = memory.capacity_bytes.saturating_sub(memory.available_bytes);
            (usage.memory, usage.rss) = (Some(memory.used_bytes), Some(memory.rss_bytes));
            usage.available = Some(memory.available_bytes);
        }
        let sample = Arc::new(Sample { started: self.started, node: Some(usage), pods, machine, io: OnceCell::new() });
        *latest = Some((Instant::now(), sample.clone()));
        Ok(sample)
    }
}

async fn machine_usage(node: &Node) -> MachineUsage {
    if !node.provider().capabilities.measures_machine() {
        return MachineUsage::default();
    }
    let read = node.backend.machine_usage().await;
    read.inspect_err(|error| tracing::warn!("cannot measure the machine: {}", error.message)).unwrap_or_default()
}

/// CPU counters only ever rise, though containers restart and pods leave: metrics-server discards one that falls.
#[derive(Default)]
struct History {
    cpu_nanoseconds: u64,
    pods: HashMap<String, PodHistory>,
}

#[derive(Default)]
struct PodHistory {
    cpu_nanoseconds: u64,
    /// By name, with the restart count.
    containers: HashMap<String, (i32, Usage)>,
}

impl History {
    fn record(
        &mut self,
        readings: impl Iterator<Item = (RunningPod, Vec<ContainerUsage>)>,
        now: Timestamp,
    ) -> (Usage, Vec<PodSample>) {
        let (mut earlier, mut pods) = (std::mem::take(&mut self.pods), Vec::new());
        for (pod, reading) in readings {
            let mut history = earlier.remove(&pod.uid).unwrap_or_default();
            let before = history.cpu_nanoseconds;
            let containers = history.record(&pod, &reading);
            self.cpu_nanoseconds = self.cpu_nanoseconds.saturating_add(history.cpu_nanoseconds - before);
            let total = Usage::sum(containers.iter().map(|container| container.usage));
            let usage = Usage { cpu_nanoseconds: history.cpu_nanoseconds, ..total };
            self.pods.insert(pod.uid.clone(), history);
            if !containers.is_empty() {
                pods.push(PodSample { pod, usage, containers });
            }
        }
        let total = Usage::sum(pods.iter().map(|pod| pod.usage));
        (Usage { time: now, cpu_nanoseconds: self.cpu_nanoseconds, ..total }, pods)
    }
}

impl PodHistory {
    /// Led by the pod's own containers, so that a provider cannot add names or repeat them.
    fn record(&mut self, pod: &RunningPod, reading: &[ContainerUsage]) -> Vec<ContainerSample> {
        let mut samples = Vec::new();
        for container in &pod.running {
            if let Some(read) = reading.iter().find(|read| read.name == container.name) {
                let usage = self.record_container(container, read);
                samples.push(ContainerSample { name: container.name.clone(), started: container.started, usage });
            }
        }
        samples
    }

    fn record_container(&mut self, container: &RunningContainer, read: &ContainerUsage) -> Usage {
        let before = match self.containers.get(&container.name) {
            Some(&(restarts, usage))
                if restarts == container.restarts && usage.cpu_nanoseconds <= read.cpu_nanoseconds =>
            {
                usage
            }
            // A new instance counts from zero.
            _ => Usage { time: container.started, ..Usage::default() },
        };
        let cpu_used = read.cpu_nanoseconds - before.cpu_nanoseconds;
        let elapsed = read.time.saturating_sub(before.time);
        let nanocores = (u128::from(cpu_used) * 1_000_000_000).checked_div(elapsed.into());
        let usage = Usage {
            time: read.time,
            cpu_nanoseconds: read.cpu_nanoseconds,
            nanocores: nanocores.and_then(|rate| rate.try_into().ok()).unwrap_or(before.nanocores),
            working_set: read.working_set_bytes,
            memory: read.memory_bytes,
            rss: read.rss_bytes,
            available: None,
        };
        self.cpu_nanoseconds = self.cpu_nanoseconds.saturating_add(cpu_used);
        self.containers.insert(container.name.clone(), (container.restarts, usage));
        usage
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// Each pod is a UID, a restart count and the CPU seconds of its one container, which started at time 0.
    fn node_figures(history: &mut History, second: u64, pods: &[(&str, i32, u64)]) -> (u64, u64, u64) {
        let readings = pods.iter().map(|(uid, restarts, cpu)| {
            let status = json!({"name": "c", "restartCount": restarts, "state": {"running": {}}});
            let pod = json!({"metadata": {"uid": uid}, "status": {"containerStatuses": [status]}});
            let usage = |name: &str| ContainerUsage {
                name: name.into(),
                time: second * SECOND,
                cpu_nanoseconds: cpu * SECOND,
                working_set_bytes: 100,
                memory_bytes: None,
                rss_bytes: None,
            };
            (
                RunningPod::of(&serde_json::from_value(pod).unwrap()).unwrap(),
                vec![usage("c"), usage("c"), usage("invented")],
            )
        });
        let (node, _) = history.record(readings, second * SECOND);
        (node.cpu_nanoseconds / SECOND, node.nanocores / 1_000_000, node.working_set)
    }

    #[test]
    fn the_nodes_counter_rises_through_restarts_and_departures() {
        let history = &mut History::default();
        assert_eq!(node_figures(history, 10, &[("a", 0, 5), ("b", 0, 1)]), (6, 600, 200));
        assert_eq!(node_figures(history, 20, &[("a", 0, 7), ("b", 0, 1)]), (8, 200, 200));
        assert_eq!(node_figures(history, 20, &[("a", 0, 7)]), (8, 200, 100));
        assert_eq!(node_figures(history, 40, &[("a", 1, 2)]), (10, 50, 100));
        assert_eq!(node_figures(history, 50, &[]), (10, 0, 0));
    }
}
