//! Watches the machine's disk and memory, and frees them when one runs short.

use std::time::Duration;

use davit_backend::Backend;
use davit_lifecycle::pressure::{Candidate, Pressure, PressureHistory, Resource, Shortage, Threshold};
use davit_lifecycle::{Authority, Event, Monotonic};
use davit_model::MachineUsage;
use futures::StreamExt;
use tokio::time::{Instant, sleep};

use super::failures::Failures;
use super::images;
use super::pods::{self, Evictable, WALKS_AT_ONCE};
use crate::context::NodeContext;

/// A node with no pods and no pressure is measured only in one of so many intervals.
const IDLE_INTERVALS: u32 = 6;
/// Five minutes by default, as on a kubelet.
const IMAGE_INTERVALS: u32 = 30;
/// How long an evicted pod is given to free what it used before another goes.
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(30);
const CLEAN_UP_POLL: Duration = Duration::from_secs(1);
const PODS_PER_CALL: usize = 100;

struct Monitor<'a> {
    node: &'a NodeContext,
    backend: &'a dyn Backend,
    history: PressureHistory,
    failures: Failures,
}

pub(super) async fn run(node: &NodeContext, backend: &dyn Backend) {
    let history = PressureHistory::new(node.view().pressure, now(node));
    let mut monitor = Monitor { node, backend, history, failures: Failures::default() };
    let mut collected_at = Instant::now();
    loop {
        node.until_authority_exceeds(Authority::None).await;
        let (machine, shortages) = monitor.measure().await;
        let interval = node.config().eviction_interval;
        if let Some(shortage) = shortages.first() {
            if monitor.relieve(*shortage).await {
                continue;
            }
        } else if let Some(disk) = machine.disk.filter(|_| collected_at.elapsed() >= interval * IMAGE_INTERVALS) {
            images::collect(node, backend, &disk).await;
            collected_at = Instant::now();
        }
        for _ in 0..IDLE_INTERVALS {
            sleep(interval).await;
            let is_pressed = *node.pressure.borrow() != Some(Pressure::default());
            if is_pressed || !pods::matching(node, |pod| pod.can_be_evicted).is_empty() {
                break;
            }
        }
    }
}

fn now(node: &NodeContext) -> Monotonic {
    Monotonic::from_elapsed(node.epoch.elapsed())
}

impl Monitor<'_> {
    /// Also brings the Node's conditions up to date. What cannot be measured is not short.
    async fn measure(&mut self) -> (MachineUsage, Vec<Shortage>) {
        let node = self.node;
        let machine = self.backend.machine_usage().await.unwrap_or_else(|error| {
            node.errors.note(format!("cannot measure the machine's disk and memory: {}", error.message));
            MachineUsage::default()
        });
        let config = node.config();
        let shortages = Threshold::shortages(&config.eviction_hard, &machine);
        let pressure = Some(self.history.observe(&shortages, config.pressure_transition, now(node)));
        node.pressure.send_if_modified(|shown| std::mem::replace(shown, pressure) != pressure);
        if shortages.is_empty() {
            self.failures = Failures::default();
        }
        (machine, shortages)
    }

    /// Frees something, and returns whether the machine is worth measuring again at once.
    async fn relieve(&mut self, shortage: Shortage) -> bool {
        let message = format!("Attempting to reclaim {}", shortage.resource.name());
        self.node.record_node_event(Event::warning("EvictionThresholdMet", message));
        if shortage.resource != Resource::Memory {
            images::remove_unused(self.node, self.backend).await;
        }
        let met_outage = self.until_evictions_end().await;
        // Files go only once the pod's status is stored, so evicting more pods would free nothing.
        if met_outage && shortage.resource != Resource::Memory && self.is_evicting() {
            self.node.errors.note("no further pod is evicted until the API server is back".into());
            return false;
        }
        self.evict_one(shortage.resource).await.is_some()
    }

    /// A pod may also have been evicted for its own limits, or under an earlier owner.
    fn is_evicting(&self) -> bool {
        !pods::matching(self.node, |pod| pod.is_being_evicted).is_empty()
    }

    /// Returns whether the API server was away for any of the wait.
    async fn until_evictions_end(&self) -> bool {
        let (deadline, mut met_outage) = (Instant::now() + CLEAN_UP_WITHIN, false);
        while self.is_evicting() && Instant::now() < deadline {
            sleep(CLEAN_UP_POLL).await;
            met_outage |= self.node.authority() != Authority::Full;
        }
        met_outage
    }

    /// None if the resource is no longer short, or if no pod may go.
    async fn evict_one(&mut self, resource: Resource) -> Option<()> {
        let (node, backend) = (self.node, self.backend);
        self.still_short(resource).await?;
        let pods: Vec<_> =
            pods::matching(node, |pod| pod.can_be_evicted).into_iter().filter_map(Evictable::of).collect();
        let request = |it: &Evictable| it.request(resource.name());
        let (mut memory, files): (Vec<_>, Vec<_>);
        let candidates: Vec<_> = if resource == Resource::Memory {
            memory = Vec::new();
            for batch in pods.chunks(PODS_PER_CALL) {
                let read = backend.stats(&Vec::from_iter(batch.iter().map(|it| it.id.clone()))).await;
                memory.extend(
                    read.inspect_err(|error| node.errors.note(format!("cannot read usage: {}", error.message))).ok()?,
                );
            }
            // With no figures at all, the kernel is the better judge of which process must go.
            if memory.iter().all(Vec::is_empty) {
                return None;
            }
            pods.iter().zip(&memory).map(|(it, usage)| Candidate::by_memory(&it.pod, request(it), usage)).collect()
        } else {
            let walks: Vec<_> = pods.iter().map(|it| it.files(node, backend)).collect();
            files = futures::stream::iter(walks).buffered(WALKS_AT_ONCE).collect().await;
            if !self.failures.allow_a_choice(pods.iter().map(|it| it.id.uid.as_str()), &files) {
                return None;
            }
            let measured = pods.iter().zip(&files);
            measured
                .map(|(it, files)| Candidate::by_files(&it.pod, request(it), resource, files.as_ref().ok()))
                .collect()
        };
        // Counting can take a while.
        let (index, eviction) = Candidate::choose(&candidates, self.still_short(resource).await?)?;
        pods.get(index)?.evict(eviction);
        // The pod's worker has yet to hear of it.
        sleep(CLEAN_UP_POLL).await;
        Some(())
    }

    async fn still_short(&mut self, resource: Resource) -> Option<Shortage> {
        self.measure().await.1.into_iter().find(|shortage| shortage.resource == resource)
    }
}
