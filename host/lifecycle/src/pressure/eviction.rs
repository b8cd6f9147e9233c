//! The order to end a pod, and the pods that never get one.

use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};

use crate::spec::PodExt;

/// The reason in the status and the event of a pod that is evicted, or refused under pressure.
pub(crate) const EVICTED: &str = "Evicted";
/// That of the class `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    pub message: String,
    /// The node was short, as against the pod past a limit of its own. A Job's failure policy can tell the two apart.
    pub disruption: bool,
}

/// The annotations that also make a pod critical to a kubelet do not count, since any pod can bear them.
pub(crate) fn is_critical(pod: &Pod) -> bool {
    pod.pod_spec().priority.is_some_and(|priority| priority >= CRITICAL_PRIORITY)
}
