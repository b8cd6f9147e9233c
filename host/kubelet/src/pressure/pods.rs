//! The pods that could be evicted, and what they use.

use std::sync::Arc;

use davit_backend::Backend;
use davit_lifecycle::pressure::Eviction;
use davit_lifecycle::{PodExt, PodSummary};
use davit_model::{PodFiles, Result, WorkloadId};
use k8s_openapi::api::core::v1::Pod;

use crate::context::{NodeContext, PodHandle};

/// How many pods' files are counted at once.
pub(super) const WALKS_AT_ONCE: usize = 2;

pub(super) struct Evictable {
    handle: Arc<PodHandle>,
    pub pod: Arc<Pod>,
    pub id: WorkloadId,
}

/// Leaves the pods packed, so it is cheap enough for every round.
pub(super) fn matching(node: &NodeContext, test: impl Fn(&PodSummary) -> bool) -> Vec<Arc<PodHandle>> {
    node.pods.all().into_iter().filter(|handle| test(&handle.state.lock().summary)).collect()
}

impl Evictable {
    pub fn of(handle: Arc<PodHandle>) -> Option<Self> {
        let entry = handle.entry();
        Some(Self { handle, pod: entry.pod, id: entry.workload? })
    }

    pub fn request(&self, resource: &str) -> u64 {
        self.handle.state.lock().reservation.as_ref().map_or(0, |reservation| reservation.amount(resource))
    }

    /// A pod that does not run has none.
    pub async fn files(&self, node: &NodeContext, backend: &dyn Backend) -> Result<PodFiles> {
        backend.pod_files(&self.id).await.map(Option::unwrap_or_default).inspect_err(|error| {
            let pod = format!("{}/{}", self.id.namespace, self.id.name);
            node.errors.note(format!("cannot measure the files of pod {pod}: {}", error.message));
        })
    }

    pub fn evict(&self, eviction: Eviction) {
        tracing::warn!("evicting pod {}/{}: {}", self.pod.pod_namespace(), self.pod.pod_name(), eviction.message);
        self.handle.send(|inbox| inbox.eviction = Some(Box::new(eviction)));
    }
}
