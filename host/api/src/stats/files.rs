//! What pods and images take up on the disk. Counting that walks files, so each figure is reused for a minute.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use davit_model::{FilesUsage, PodEntry, PodFiles};
use futures::StreamExt;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::node::Node;

/// A kubelet measures volumes this often.
const REUSE: Duration = Duration::from_secs(60);
/// A request waits this long, and is then answered with the figures that there are.
const PATIENCE: Duration = Duration::from_secs(5);
const WALKS_AT_ONCE: usize = 2;

/// One pod's files, with what its spec says of them.
pub(super) struct MeasuredPod {
    pub(super) files: PodFiles,
    pub(super) ephemeral_storage: FilesUsage,
    /// The claim's name for each volume that has one.
    pub(super) claims: HashMap<String, String>,
}

impl MeasuredPod {
    async fn take(node: &Node, uid: &str) -> Option<Self> {
        let PodEntry { pod, workload, .. } = node.pods.by_uid(uid)?;
        let id = workload?;
        let measured = node.backend.pod_files(&id).await.inspect_err(|error| {
            tracing::warn!("cannot measure the files of pod {}/{}: {}", id.namespace, id.name, error.message);
        });
        let mut files = measured.ok()??;
        let volumes = pod.spec.as_ref()?.volumes.as_deref().unwrap_or_default();
        // Led by the pod's own volumes, so that a provider cannot add names or repeat them.
        files.volumes = volumes.iter().filter_map(|volume| files.volume(&volume.name).cloned()).collect();
        let claims = volumes.iter().filter_map(|volume| {
            let named = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
            let generated = || volume.ephemeral.as_ref().map(|_| format!("{}-{}", id.name, volume.name));
            Some((volume.name.clone(), named.or_else(generated)?))
        });
        Some(Self { ephemeral_storage: files.ephemeral_storage(&pod), claims: claims.collect(), files })
    }
}

#[derive(Default, Clone)]
pub(super) struct FilesSample {
    /// By the pod's UID, with the time of the try.
    pods: HashMap<String, (Instant, Option<Arc<MeasuredPod>>)>,
    image_bytes: Option<(Instant, Option<u64>)>,
}

impl FilesSample {
    pub(super) fn pod(&self, uid: &str) -> Option<&MeasuredPod> {
        self.pods.get(uid)?.1.as_deref()
    }

    pub(super) fn image_bytes(&self) -> Option<u64> {
        self.image_bytes?.1
    }
}

#[derive(Default)]
pub(super) struct FilesSampler {
    latest: Mutex<FilesSample>,
    /// Held by the one task that measures.
    turn: Arc<Mutex<()>>,
}

impl FilesSampler {
    pub(super) async fn sample(self: &Arc<Self>, node: &Node, uids: Vec<String>) -> FilesSample {
        if !node.provider().capabilities.measures_machine() {
            return FilesSample::default();
        }
        let refresh = async {
            let turn = self.turn.clone().lock_owned().await;
            let (sampler, own_node) = (self.clone(), node.clone());
            // It outlasts the request, since a walk that was given up would go on in the backend all the same.
            node.spawn(async move {
                sampler.refresh(&own_node, uids).await;
                drop(turn);
            });
            drop(self.turn.lock().await);
        };
        // What has been measured by then is all that is wanted.
        let _ = tokio::time::timeout(PATIENCE, refresh).await;
        self.latest.lock().await.clone()
    }

    async fn refresh(&self, node: &Node, mut uids: Vec<String>) {
        let wants_images = {
            let latest = &mut *self.latest.lock().await;
            latest.pods.retain(|uid, _| node.pods.by_uid(uid).is_some());
            uids.retain(|uid| latest.pods.get(uid).is_none_or(|(taken, _)| taken.elapsed() >= REUSE));
            latest.image_bytes.is_none_or(|(taken, _)| taken.elapsed() >= REUSE)
        };
        if wants_images {
            let bytes = node.backend.image_bytes().await;
            let bytes = bytes.inspect_err(|error| tracing::warn!("cannot measure images: {}", error.message));
            self.latest.lock().await.image_bytes = Some((Instant::now(), bytes.ok()));
        }
        let measure = |uid: String| async move {
            let measured = MeasuredPod::take(node, &uid).await.map(Arc::new);
            self.latest.lock().await.pods.insert(uid, (Instant::now(), measured));
        };
        futures::stream::iter(uids).for_each_concurrent(WALKS_AT_ONCE, measure).await;
    }
}
