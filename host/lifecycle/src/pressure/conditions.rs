//! The Node's pressure conditions, and the pods that they keep out.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::eviction::is_critical;
use super::thresholds::{Resource, Shortage};
use crate::spec::PodExt;
use crate::time::Monotonic;

const MEMORY_TAINT: &str = "node.kubernetes.io/memory-pressure";

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
}

impl Pressure {
    /// Why a new pod is refused, if it is.
    pub(crate) fn objection(self, pod: &Pod) -> Option<String> {
        let conditions = match (self.memory, self.disk) {
            (false, false) => return None,
            (true, false) if !is_best_effort(pod) || tolerates_memory_pressure(pod) => return None,
            (true, false) => "MemoryPressure",
            (false, true) => "DiskPressure",
            (true, true) => "MemoryPressure DiskPressure",
        };
        (!is_critical(pod)).then(|| format!("The node had condition: [{conditions}]. "))
    }
}

/// The API server sets the class when it stores a pod.
fn is_best_effort(pod: &Pod) -> bool {
    pod.pod_status().qos_class.as_deref() == Some("BestEffort")
}

fn tolerates_memory_pressure(pod: &Pod) -> bool {
    let covers = |field: &Option<String>, actual| field.as_deref().is_none_or(|it| it.is_empty() || it == actual);
    pod.pod_spec().tolerations.iter().flatten().any(|it| {
        let takes_no_value = it.operator.as_deref() == Some("Exists") || covers(&it.value, "");
        covers(&it.key, MEMORY_TAINT) && covers(&it.effect, "NoSchedule") && takes_no_value
    })
}

/// When each resource was last short. A condition outlasts its shortage, so that it does not flap.
#[derive(Debug)]
pub struct PressureHistory {
    memory: Option<Monotonic>,
    disk: Option<Monotonic>,
}

impl PressureHistory {
    /// `shown` is what an earlier owner left in the Node, whose transition period starts again.
    pub fn new(shown: Pressure, now: Monotonic) -> Self {
        Self { memory: shown.memory.then_some(now), disk: shown.disk.then_some(now) }
    }

    pub fn observe(&mut self, shortages: &[Shortage], transition: Duration, now: Monotonic) -> Pressure {
        for last in [&mut self.memory, &mut self.disk] {
            last.take_if(|last| now.since(*last) >= transition);
        }
        for shortage in shortages {
            *(if shortage.resource == Resource::Memory { &mut self.memory } else { &mut self.disk }) = Some(now);
        }
        Pressure { memory: self.memory.is_some(), disk: self.disk.is_some() }
    }
}
