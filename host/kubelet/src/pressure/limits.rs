//! Measures the pods that have storage limits, and evicts those that are past one.

use std::time::Duration;

use davit_backend::Backend;
use davit_lifecycle::Authority;
use davit_lifecycle::pressure::exceeded_limit;
use futures::StreamExt;
use tokio::time::{Instant, sleep};

use super::pods::{self, Evictable, WALKS_AT_ONCE};
use crate::context::NodeContext;

/// The pause after a round is this many times its length, so that counting files takes a small part of the time.
const REST_FACTOR: u32 = 5;
/// A kubelet measures volumes this often. Pods with very many files must not put off the others' limits for longer.
const LONGEST_REST: Duration = Duration::from_secs(60);

pub(super) async fn run(node: &NodeContext, backend: &dyn Backend) {
    loop {
        node.until_authority_exceeds(Authority::None).await;
        let began = Instant::now();
        let limited = pods::matching(node, |pod| pod.can_be_evicted && pod.has_storage_limits);
        let check = |handle| async move {
            if let Some(it) = Evictable::of(handle)
                && let Ok(files) = it.files(node, backend).await
                && let Some(eviction) = exceeded_limit(&it.pod, &files)
            {
                it.evict(eviction);
            }
        };
        futures::stream::iter(limited).for_each_concurrent(WALKS_AT_ONCE, check).await;
        sleep((began.elapsed() * REST_FACTOR).min(LONGEST_REST).max(node.config().eviction_interval)).await;
    }
}
