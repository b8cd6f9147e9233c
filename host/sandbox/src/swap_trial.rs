//! Showing that a new component, or new settings, can take over from what serves.
//!
//! The danger is a provider that looks at another backend: it finds none of the node's workloads, so their pods are
//! reported lost while they run on. The trial therefore asks both generations about a sample of the workloads.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use davit_model::{PodDirectory, PodEntry, WorkloadId, WorkloadState};
use tokio::time::timeout;

use crate::fault::Fault;
use crate::generation::Generation;
use crate::pod_networks::missing_pod_networks_message;

/// How many workloads are sampled: this many that have started, and as many that have not.
const SAMPLE_SIZE: usize = 8;
/// How many of a backend's workloads are searched for one that runs.
const MAX_SEARCHED: usize = 1024;
/// After this long without an answer, the old generation counts as broken or its backend as away.
const OLD_TIMEOUT: Duration = Duration::from_secs(5);
const NEW_TIMEOUT: Duration = Duration::from_secs(20);

/// A workload that the swap must not lose.
pub(crate) struct Sampled {
    pub id: WorkloadId,
    /// Its pod's status shows that it exists in the backend, and the pod is not being deleted.
    pub has_started: bool,
}

/// What a trial that passed has learnt.
pub(crate) struct Evidence {
    /// The new generation found a workload that the old one made, so both use the same backend.
    pub same_backend: bool,
    /// The old generation answered every question, so its backend is working.
    pub old_answers: bool,
}

/// One generation's answer about one workload.
#[derive(Debug, Clone, PartialEq)]
enum Sighting {
    Live,
    Stopped,
    Absent,
    NoAnswer(String),
}

#[derive(Debug, PartialEq)]
enum Risk {
    None,
    /// The old generation has the workload, and the new one does not.
    Lost,
    /// The workload should exist, and neither generation can say where it is.
    Unknown,
}

/// Some of the node's unfinished pods. Those that have started are sampled apart, since only they prove anything.
pub(crate) fn sample_of(pods: &dyn PodDirectory) -> Vec<Sampled> {
    let (mut started, mut not_started) = (Vec::new(), Vec::new());
    for sampled in pods.all().filter_map(unfinished_workload) {
        let group = if sampled.has_started { &mut started } else { &mut not_started };
        if group.len() < SAMPLE_SIZE {
            group.push(sampled);
        }
        if started.len() == SAMPLE_SIZE {
            break;
        }
    }
    started.into_iter().chain(not_started).collect()
}

/// A sample for a replica that knows no pods, such as a standby. It would lose them all the same when it took over.
/// `may_move` says that the new generation may be looking at another backend.
pub(crate) async fn sample_from_backend(new: &Generation, old: &Generation, may_move: bool) -> Result<Vec<Sampled>> {
    let Some(listed) = list(old, OLD_TIMEOUT).await else {
        // Finding any workload with this node's marks shows that the new one has the right backend.
        let is_safe = !may_move || list(new, NEW_TIMEOUT).await.is_some_and(|listed| !listed.is_empty());
        ensure!(
            is_safe,
            "the swap waits until it can be shown safe: this replica does not serve the node's pods, and the backend \
             does not say which workloads it has. Mend the backend, or restart this replica"
        );
        return Ok(Vec::new());
    };
    // Finished pods' workloads are listed too, and prove nothing.
    let ids = &listed[..listed.len().min(MAX_SEARCHED)];
    for batch in ids.chunks(SAMPLE_SIZE) {
        let batch: Vec<_> = batch.iter().map(|id| Sampled { id: id.clone(), has_started: true }).collect();
        let Ok(sightings) = observe(old, &batch, OLD_TIMEOUT).await else { return Ok(batch) };
        let may_run = |seen: &Sighting| matches!(seen, Sighting::Live | Sighting::NoAnswer(_));
        let sample: Vec<_> =
            batch.into_iter().zip(sightings).filter(|(_, seen)| may_run(seen)).map(|(workload, _)| workload).collect();
        if !sample.is_empty() {
            return Ok(sample);
        }
    }
    Ok(Vec::new())
}

async fn list(generation: &Generation, limit: Duration) -> Option<Vec<WorkloadId>> {
    timeout(limit, generation.list()).await.ok()?.ok()?.ok()
}

fn unfinished_workload(entry: PodEntry) -> Option<Sampled> {
    let id = entry.workload?;
    let status = entry.pod.status.clone().unwrap_or_default();
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }
    // A pod in its init containers is still Pending.
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let any_ran = containers.any(|container| {
        let state = container.state.as_ref();
        container.restart_count > 0 || state.is_some_and(|state| state.running.is_some() || state.terminated.is_some())
    });
    let exists = any_ran || id.handle.is_some() || status.phase.as_deref() == Some("Running");
    Some(Sampled { id, has_started: exists && entry.pod.metadata.deletion_timestamp.is_none() })
}

/// The new generation may fail its check only as the old one does too: then the backend is away.
pub(crate) async fn try_check(new: &Generation, old: &Generation) -> Result<()> {
    let (excusable, problem) = match new.check().await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(mut error)) => {
            crate::validate::error(&mut error);
            (!error.is_permanent(), error.message)
        }
        Err(fault) => (matches!(fault, Fault::Timeout(_)), fault.to_string()),
    };
    let old_passes = async { matches!(timeout(OLD_TIMEOUT, old.check()).await, Ok(Ok(Ok(_)))) };
    ensure!(excusable && !old_passes.await, "provider {} failed its check: {problem}", new.scope.provider);
    Ok(())
}

/// Fails if probes that work now would stop, unless the operator took the grant away. Call it after `try_check`.
pub(crate) async fn try_pod_networks(new: &Generation, old: &Generation) -> Result<()> {
    let missing = new.missing_pod_networks.lock().clone();
    let was_revoked = !old.config.grants.pod_networks.is_empty() && new.config.grants.pod_networks.is_empty();
    if missing.is_empty() || was_revoked {
        return Ok(());
    }
    let old_lacks_nothing = old.config.trusted
        || matches!(timeout(OLD_TIMEOUT, old.check()).await, Ok(Ok(Ok(_))))
            && old.missing_pod_networks.lock().is_empty();
    ensure!(!old_lacks_nothing, missing_pod_networks_message(&new.scope.provider, &missing));
    Ok(())
}

/// Fails if the new generation lacks a volume that the old one has. It would call that volume deleted when asked to
/// delete it, and leave it behind. A component that makes no volumes is never asked, so it may take over.
pub(crate) async fn try_volumes(new: &Generation, old: &Generation) -> Result<()> {
    if !new.info.capabilities.volumes || !old.info.capabilities.volumes {
        return Ok(());
    }
    let list = async |generation: &Generation, limit| timeout(limit, generation.list_volumes()).await.ok()?.ok()?.ok();
    // A backend that is away must not keep the operator from mending the settings.
    let Some(before) = list(old, OLD_TIMEOUT).await.filter(|names| !names.is_empty()) else { return Ok(()) };
    let found: HashSet<_> = list(new, NEW_TIMEOUT).await.into_iter().flatten().collect();
    // Asked again, since a volume may have been made or deleted between the two answers.
    let after: HashSet<_> = list(old, OLD_TIMEOUT).await.unwrap_or_else(|| before.clone()).into_iter().collect();
    if let Some(name) = before.iter().find(|name| after.contains(*name) && !found.contains(*name)) {
        bail!(
            "provider {} cannot find volume {name}, whose data would be left behind; \
             check its settings, or delete the node's volumes first",
            new.scope.provider
        );
    }
    Ok(())
}

/// Fails if the new generation would lose a workload, or if that cannot be ruled out.
pub(crate) async fn try_workloads(new: &Generation, old: &Generation, mut sample: Vec<Sampled>) -> Result<Evidence> {
    let name = &new.scope.provider;
    let mut evidence = Evidence { same_backend: looks_at_the_same_things(new, old), old_answers: true };
    // Twice, since a workload may come or go between the two generations' answers.
    for _ in 0..2 {
        let seen_by_new = match observe(new, &sample, NEW_TIMEOUT).await {
            Ok(seen) => seen,
            Err(fault) => bail!("provider {name} failed to observe the node's pods: {fault}"),
        };
        evidence.same_backend |= seen_by_new.iter().any(Sighting::is_found);
        let (missed, seen_by_new): (Vec<_>, Vec<_>) =
            sample.into_iter().zip(seen_by_new).filter(|(_, seen)| !seen.is_found()).unzip();
        let seen_by_old = observe(old, &missed, OLD_TIMEOUT).await;
        let seen_by_old = seen_by_old.unwrap_or_else(|fault| vec![Sighting::NoAnswer(fault.to_string()); missed.len()]);

        sample = Vec::new();
        for ((workload, by_new), by_old) in missed.into_iter().zip(seen_by_new).zip(seen_by_old) {
            evidence.old_answers &= by_old.failure().is_none();
            match risk(workload.has_started, &by_old, evidence.same_backend) {
                Risk::None => {}
                Risk::Lost => sample.push(workload),
                Risk::Unknown => bail!(
                    "the swap waits until it can be shown safe: provider {name} does not find the workload of pod {}, \
                     and the backend does not say whether it still runs ({}). Mend the backend or the settings, or \
                     delete the pod",
                    pod_name(&workload.id),
                    by_new.failure().or(by_old.failure()).unwrap_or_default(),
                ),
            }
        }
    }
    if let Some(Sampled { id, .. }) = sample.first() {
        bail!(
            "provider {name} cannot find the workload of the running pod {}, which would be lost; \
             check its settings, or drain the node first",
            pod_name(id)
        );
    }
    Ok(evidence)
}

/// The risk to a workload that the new generation did not find.
fn risk(has_started: bool, seen_by_old: &Sighting, same_backend: bool) -> Risk {
    match seen_by_old {
        Sighting::Live => Risk::Lost,
        Sighting::Stopped if has_started => Risk::Lost,
        Sighting::NoAnswer(_) if has_started && !same_backend => Risk::Unknown,
        // A pod that never started holds nothing back, so the setting that kept it from starting can be mended.
        Sighting::Stopped | Sighting::Absent | Sighting::NoAnswer(_) => Risk::None,
    }
}

/// Whether the two differ in nothing that decides which backend is asked, or how: in limits, for example.
fn looks_at_the_same_things(new: &Generation, old: &Generation) -> bool {
    new.component.digest() == old.component.digest()
        && new.config.settings == old.config.settings
        && new.config.grants.endpoints == old.config.grants.endpoints
}

/// A sighting of each workload. A backend that fails or is silent is no fault of the component.
async fn observe(generation: &Generation, sample: &[Sampled], limit: Duration) -> Result<Vec<Sighting>, Fault> {
    let deadline = tokio::time::Instant::now() + limit;
    let ids: Vec<_> = sample.iter().map(|workload| workload.id.clone()).collect();
    let mut sightings = Vec::new();
    for batch in ids.chunks(generation.info.profile.polling.batch.max(1) as usize) {
        let failure = match tokio::time::timeout_at(deadline, generation.observe(batch)).await {
            Ok(Ok(Ok(answers))) => {
                sightings.extend(answers.into_iter().map(|answer| match answer {
                    Ok(Some(report)) if report.state == WorkloadState::Stopped => Sighting::Stopped,
                    Ok(Some(_)) => Sighting::Live,
                    Ok(None) => Sighting::Absent,
                    Err(error) => Sighting::NoAnswer(error.message),
                }));
                continue;
            }
            Ok(Ok(Err(mut error))) => {
                crate::validate::error(&mut error);
                error.message
            }
            Ok(Err(Fault::Timeout(_))) | Err(_) => "it gives no answer".to_owned(),
            Ok(Err(fault)) => return Err(fault),
        };
        sightings.resize(ids.len(), Sighting::NoAnswer(failure));
        break;
    }
    Ok(sightings)
}

fn pod_name(id: &WorkloadId) -> String {
    // A workload that was listed from the backend may carry its UID alone.
    if id.name.is_empty() { id.uid.clone() } else { format!("{}/{}", id.namespace, id.name) }
}

impl Sighting {
    fn is_found(&self) -> bool {
        matches!(self, Self::Live | Self::Stopped)
    }

    fn failure(&self) -> Option<&str> {
        match self {
            Self::NoAnswer(reason) => Some(reason),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn has_started(pod: Value) -> Option<bool> {
        let id = WorkloadId { uid: "u".into(), attempt: 0, namespace: "n".into(), name: "p".into(), handle: None };
        let pod = std::sync::Arc::new(serde_json::from_value(pod).unwrap());
        Some(unfinished_workload(PodEntry { pod, workload: Some(id), earlier_restarts: Vec::new() })?.has_started)
    }

    #[test]
    fn a_pod_counts_from_its_first_container_until_it_ends_or_is_deleted() {
        let initialising = |state: Value, restarts: u32| {
            let init = json!({
                "name": "i", "image": "", "imageID": "", "ready": false, "restartCount": restarts, "state": state,
            });
            json!({"status": {"phase": "Pending", "initContainerStatuses": [init]}})
        };
        assert_eq!(has_started(initialising(json!({"waiting": {}}), 0)), Some(false));
        assert_eq!(has_started(initialising(json!({"running": {}}), 0)), Some(true));
        assert_eq!(has_started(initialising(json!({"waiting": {}}), 2)), Some(true));
        let deleted = json!({"deletionTimestamp": "2024-01-01T00:00:00Z"});
        assert_eq!(has_started(json!({"metadata": deleted, "status": {"phase": "Running"}})), Some(false));
        assert_eq!(has_started(json!({"status": {"phase": "Succeeded"}})), None);
    }

    #[test]
    fn silence_holds_a_swap_only_for_started_work_on_an_unproven_backend() {
        let silent = Sighting::NoAnswer("stalled".into());
        assert_eq!(risk(true, &silent, false), Risk::Unknown);
        assert_eq!([risk(false, &silent, false), risk(true, &silent, true)], [Risk::None, Risk::None]);
        assert_eq!(
            [risk(false, &Sighting::Live, true), risk(true, &Sighting::Stopped, true)],
            [Risk::Lost, Risk::Lost]
        );
        assert_eq!(risk(true, &Sighting::Absent, false), Risk::None);
    }
}
