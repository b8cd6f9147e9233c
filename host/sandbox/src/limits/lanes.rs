//! How many calls run at once. Kinds of call have lanes of their own, so that slow creates never hold up a delete.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::config::{Budget, Limits};

/// Not a setting, because the kubelet divides this many among a node's namespaces.
const PROBES_PER_NODE: u32 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Routine,
    /// Observing, stopping and deleting.
    Vital,
    Pull,
    Stream,
    /// Probes and hooks that run through the provider.
    Probe,
}

pub(crate) struct ProcessLanes {
    calls: Semaphore,
    vital: Semaphore,
    streams: Semaphore,
    probes: Semaphore,
}

impl ProcessLanes {
    pub fn new(budget: &Budget) -> Self {
        let calls = budget.calls.get() as usize;
        Self {
            calls: Semaphore::new(calls - calls / 4),
            vital: Semaphore::new(calls / 4),
            streams: Semaphore::new(budget.streams.get() as usize),
            probes: Semaphore::new(budget.streams.get() as usize),
        }
    }
}

struct NodeLane {
    limit: Semaphore,
    /// One place outside the process's budget, so that no neighbour can bring the node to a halt.
    own: Semaphore,
}

pub(crate) struct NodeLanes([NodeLane; 5]);

/// The right to run, until it is dropped.
pub(crate) type Place<'a> = [SemaphorePermit<'a>; 2];

impl NodeLanes {
    pub fn new(limits: &Limits) -> Self {
        let (calls, streams) = (limits.calls.get(), limits.streams.get());
        let sizes = [calls, calls, calls, streams, PROBES_PER_NODE];
        Self(sizes.map(|size| NodeLane { limit: Semaphore::new(size as usize), own: Semaphore::new(1) }))
    }

    pub async fn enter<'a>(&'a self, process: &'a ProcessLanes, lane: Lane) -> Place<'a> {
        let node = &self.0[lane as usize];
        let within_limit = node.limit.acquire().await;
        let shared = match lane {
            Lane::Routine | Lane::Vital => &process.calls,
            Lane::Pull | Lane::Stream => &process.streams,
            Lane::Probe => &process.probes,
        };
        let within_budget = tokio::select! {
            biased;
            permit = node.own.acquire() => permit,
            permit = shared.acquire() => permit,
            permit = process.vital.acquire(), if lane == Lane::Vital => permit,
        };
        [within_limit, within_budget].map(|permit| permit.expect("lanes are never closed"))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_full_budget_leaves_room_for_deletes_and_for_other_nodes() {
        let process = ProcessLanes::new(&Budget { calls: 8.try_into().unwrap(), ..Budget::default() });
        let (greedy, other) = (NodeLanes::new(&Limits::default()), NodeLanes::new(&Limits::default()));
        let fill = |lane| std::iter::from_fn(|| greedy.enter(&process, lane).now_or_never()).collect::<Vec<_>>();
        let routine = fill(Lane::Routine);
        let vital = fill(Lane::Vital);
        assert_eq!((routine.len(), vital.len()), (7, 3));
        assert!(other.enter(&process, Lane::Routine).now_or_never().is_some());
    }
}
