//! A node's pods, as the kubelet API and the sandbox's imports see them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use crate::error::Result;
use crate::network::PodNetwork;
use crate::workload::WorkloadId;

#[derive(Debug, Clone)]
pub struct PodEntry {
    /// With the status that this node last published, or is publishing.
    pub pod: Arc<Pod>,
    /// None for a pod that was never handed to the provider, which must then not hear of it.
    pub workload: Option<WorkloadId>,
    /// Restarts that happened in earlier attempts of a pod run whole, by container. A provider's instance number is
    /// the container's `restartCount` less this.
    pub earlier_restarts: Vec<(String, u32)>,
}

impl PodEntry {
    /// The provider's number for the instance with this restart count; none if it belonged to an earlier attempt.
    pub fn instance(&self, container: &str, restart_count: u32) -> Option<u32> {
        let earlier = self.earlier_restarts.iter().find(|(name, _)| name == container).map_or(0, |(_, count)| *count);
        restart_count.checked_sub(earlier)
    }
}

pub trait PodDirectory: Send + Sync + 'static {
    fn by_uid(&self, uid: &str) -> Option<PodEntry>;
    fn by_name(&self, namespace: &str, name: &str) -> Option<PodEntry>;
    /// An entry can be many times the size of the pod as it is kept, so each is made only when it is reached.
    fn all(&self) -> Box<dyn Iterator<Item = PodEntry> + Send>;

    /// Whether these are all of the node's pods. They are not in a standby, or before the first list has come.
    fn is_complete(&self) -> bool;

    /// False once this process is past the node's Lease, when it must change nothing in the backend.
    fn may_change(&self) -> bool;

    /// Where pod IPs may be dialled.
    fn network(&self) -> PodNetwork;

    /// Where new pods' addresses must come from, as in `network.pod-ranges`. None leaves it to the backend.
    fn pod_ranges(&self) -> Option<Vec<String>> {
        None
    }

    /// As in `network.tunnel-address`.
    fn tunnel_address(&self) -> Option<String> {
        None
    }

    /// The pod's address and its agent's ticket, as in `network.tunnel-ticket`.
    fn tunnel_ticket(&self, _uid: &str) -> Result<Option<(String, String)>> {
        Ok(None)
    }

    /// Queues an event on a pod that was handed to the provider; ignored for any other. It is about `container` if
    /// the pod has one of that name.
    fn record_event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str);
}
