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

use super::Term;
use crate::cluster::timely;

const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(5)).without_max_times();
const CONCURRENT_DELETES: usize = 4;
const PODS_PER_PAGE: u32 = 500;

pub(super) async fn run(term: &Term) {
    // The sender is a field of `term`, so the channel cannot close.
    let _ = term.listed.subscribe().wait_for(|listed| *listed).await;
    let mut retries = RETRIES.build();
    loop {
        term.node.until_holds_lease().await;
        let interval = term.node.config().sweep_interval;
        let finished = Box::pin(sweep(term)).await.unwrap_or_else(|error| {
            term.node.note_error(format!("cannot look for workloads with no pod: {error:#}"));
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

/// False if something is left to delete.
async fn sweep(term: &Term) -> anyhow::Result<bool> {
    let listed = term.backend.list().await.map_err(|error| anyhow!(error.message))?;
    let slots = &term.node.slots;
    for slot in listed.iter().filter_map(|id| slots.get(&id.uid)) {
        slot.post(|mail| mail.listed = true);
    }
    let attempt_of =
        |uid: &str| slots.get(uid).map(|slot| slot.state.lock().standing.workload.as_ref().map_or(0, |id| id.attempt));
    let mut strays: Vec<_> = strays(&listed, attempt_of).collect();
    if strays.iter().any(|(_, stray)| *stray == Stray::Unclaimed) {
        let uids = pod_uids(term).await.context("listing pods")?;
        strays.retain(|(id, stray)| *stray == Stray::Superseded || !uids.contains(&id.uid));
    }
    let deletes: Vec<_> = strays.into_iter().map(|(id, _)| delete(term, id)).collect();
    Ok(futures::stream::iter(deletes)
        .buffer_unordered(CONCURRENT_DELETES)
        .fold(true, |all, done| async move { all && done })
        .await)
}

/// With no resource version given, the list is consistent, and so are its later pages.
async fn pod_uids(term: &Term) -> kube::Result<HashSet<String>> {
    let api = Api::<Pod>::all(term.node.cluster.client.clone());
    let mut params = ListParams::default().fields(&format!("spec.nodeName={}", term.node.name)).limit(PODS_PER_PAGE);
    let mut uids = HashSet::new();
    loop {
        let page = timely(api.list_metadata(&params)).await?;
        uids.extend(page.items.into_iter().filter_map(|pod| pod.metadata.uid));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(uids);
        }
    }
}

async fn delete(term: &Term, id: &WorkloadId) -> bool {
    if !term.node.holds_lease() {
        return false;
    }
    let label = format!("{}/{} ({}, attempt {})", id.namespace, id.name, id.uid, id.attempt);
    tracing::info!("deleting the workload of {label}, which no pod accounts for");
    let outcome = term.backend.delete(id).await;
    if let Err(error) = &outcome {
        term.node.note_error(format!("cannot delete the workload of {label}: {}", error.message));
    }
    outcome.is_ok_and(|outcome| outcome.again_ms.is_none())
}
