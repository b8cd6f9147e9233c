//! Finds and deletes workloads that no pod accounts for.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use davit_lifecycle::{Stray, strays};
use davit_model::WorkloadId;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use tokio::time::sleep;

use super::manager::PodManager;
use crate::requests::with_timeout;

const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(5)).without_max_times();
const CONCURRENT_DELETES: usize = 4;
const PODS_PER_PAGE: u32 = 500;

pub(super) async fn run(manager: &PodManager) {
    // The sender is a field of the node, so the channel cannot close.
    let _ = manager.node.has_listed_pods.subscribe().wait_for(|listed| *listed).await;
    let mut retries = RETRIES.build();
    let mut announced = HashSet::new();
    loop {
        manager.node.until_holds_lease().await;
        let interval = manager.node.config().sweep_interval;
        let finished = Box::pin(sweep(manager, &mut announced)).await.unwrap_or_else(|error| {
            manager.node.errors.note(format!("cannot look for workloads with no pod: {error:#}"));
            false
        });
        if finished {
            retries = RETRIES.build();
            sleep(interval).await;
        } else {
            sleep(retries.next().map_or(interval, |pause| pause.min(interval))).await;
        }
    }
}

/// False if something is left to delete. `announced` holds the last sweep's strays: a backend may go on listing what
/// was deleted until it expires, and that is worth one line in the log.
async fn sweep(manager: &PodManager, announced: &mut HashSet<(String, u32)>) -> anyhow::Result<bool> {
    let listed = manager.backend.list().await.map_err(|error| anyhow!(error.message))?;
    let pods = &manager.node.pods;
    for handle in listed.iter().filter_map(|id| pods.get(&id.uid)) {
        handle.send(|inbox| inbox.listed = true);
    }
    let claimant_of = |uid: &str| pods.get(uid).map(|handle| handle.state.lock().summary.claimant);
    let mut strays: Vec<_> = strays(&listed, claimant_of).collect();
    if strays.iter().any(|(_, stray)| *stray == Stray::Unclaimed) {
        let uids = pod_uids(manager).await.context("listing pods")?;
        strays.retain(|(id, stray)| *stray == Stray::Disowned || !uids.contains(&id.uid));
    }
    let key = |id: &WorkloadId| (id.uid.clone(), id.attempt);
    let known = std::mem::replace(announced, strays.iter().map(|(id, _)| key(id)).collect());
    let deletes: Vec<_> = strays.into_iter().map(|(id, _)| delete(manager, id, !known.contains(&key(id)))).collect();
    let finished: Vec<bool> = futures::stream::iter(deletes).buffer_unordered(CONCURRENT_DELETES).collect().await;
    Ok(!finished.contains(&false))
}

/// With no resource version given, the list is consistent, and so are its later pages.
async fn pod_uids(manager: &PodManager) -> kube::Result<HashSet<String>> {
    let api = Api::<Pod>::all(manager.node.cluster.client.clone());
    let mut params = ListParams::default().fields(&format!("spec.nodeName={}", manager.node.name)).limit(PODS_PER_PAGE);
    let mut uids = HashSet::new();
    loop {
        let page = with_timeout(api.list_metadata(&params)).await?;
        uids.extend(page.items.into_iter().filter_map(|pod| pod.metadata.uid));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(uids);
        }
    }
}

async fn delete(manager: &PodManager, id: &WorkloadId, is_news: bool) -> bool {
    if !manager.node.holds_lease() {
        return false;
    }
    let label = format!("{}/{} ({}, attempt {})", id.namespace, id.name, id.uid, id.attempt);
    if is_news {
        tracing::info!("deleting the workload of {label}, which no pod accounts for");
    }
    let outcome = manager.backend.delete(id).await;
    if let Err(error) = &outcome {
        manager.node.errors.note(format!("cannot delete the workload of {label}: {}", error.message));
    }
    outcome.is_ok_and(|outcome| outcome.again_ms.is_none())
}
