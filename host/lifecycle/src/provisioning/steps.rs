//! The steps of each task. They do their I/O through [`VolumeHost`], so the kubelet crate and the simulation run the
//! same steps. A crash may come between any two.

use davit_model::{Error, Result, VolumeOutcome, VolumeRequest};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::agenda::{MOST_VOLUMES, Progress, Task};
use super::claim::{Claim, bound_volume, is_waiting};
use super::names::FINALIZER;
use super::volume::{self, Fate, Provisioned};
use crate::protocol::Event;

/// Everything around a node's volumes. Reads are consistent, and a change fails unless the node's Lease is held.
pub trait VolumeHost {
    fn node(&self) -> &str;
    /// The Node's `kubernetes.io/hostname` label.
    fn hostname(&self) -> String;
    fn record(&self, task: &Task, event: Event);

    fn get_claim(&self, namespace: &str, name: &str) -> impl Future<Output = Result<Option<PersistentVolumeClaim>>>;
    fn get_pv(&self, name: &str) -> impl Future<Output = Result<Option<PersistentVolume>>>;
    fn create_pv(&self, object: &PersistentVolume) -> impl Future<Output = Result<()>>;
    /// Fails if the object has changed since it was read.
    fn set_pv_finalizers(&self, object: &PersistentVolume, finalizers: Vec<String>)
    -> impl Future<Output = Result<()>>;
    /// Leaves a later object of the same name alone.
    fn delete_pv(&self, object: &PersistentVolume) -> impl Future<Output = Result<()>>;

    fn create_volume(&self, request: &VolumeRequest) -> impl Future<Output = Result<VolumeOutcome>>;
    fn delete_volume(&self, name: &str) -> impl Future<Output = Result<VolumeOutcome>>;
    fn list_volumes(&self) -> impl Future<Output = Result<Vec<String>>>;
}

/// The reasons of the events are those of Kubernetes' own provisioners.
pub async fn perform(host: &impl VolumeHost, task: &Task) -> Progress {
    let refused = |why: &String| Err(Error::new(davit_model::ErrorKind::Unsupported, why));
    let (result, reason) = match task {
        Task::Make(claim) => (make(host, task, claim).await, "ProvisioningFailed"),
        Task::Refuse(_, why) => (refused(why), "ProvisioningFailed"),
        Task::Reclaim(volume) => (reclaim(host, volume).await, "VolumeFailedDelete"),
        Task::Spare(_, why) => (refused(why), "VolumeFailedDelete"),
    };
    result.unwrap_or_else(|error| {
        host.record(task, Event::warning(reason, &error.message));
        if error.is_permanent() { Progress::Refused } else { Progress::Failed { retry_after_ms: error.retry_after_ms } }
    })
}

async fn make(host: &impl VolumeHost, task: &Task, claim: &Claim) -> Result<Progress> {
    let request = &claim.request;
    // Once there has been a PersistentVolume there may have been data, and an empty volume must never take its place.
    if host.get_pv(&request.name).await?.is_some() {
        return Ok(Progress::Done);
    }
    let stored = host.get_claim(&claim.namespace, &claim.name).await?;
    if !stored.is_some_and(|stored| stored.metadata.uid.as_ref() == Some(&claim.uid) && is_waiting(&stored)) {
        return Ok(Progress::Done);
    }
    let made = host.create_volume(request).await?;
    if let Some(millis) = made.again_ms {
        return Ok(Progress::Again(millis));
    }
    // If the claim has gone meanwhile, this is Released at once, and the class's policy applies.
    let bytes = made.bytes.unwrap_or_default().max(request.bytes);
    host.create_pv(&volume::describe(claim, bytes, host.node(), &host.hostname())).await?;
    let message = format!("Successfully provisioned volume {}", request.name);
    host.record(task, Event::normal("ProvisioningSucceeded", message));
    Ok(Progress::Done)
}

/// The PersistentVolume goes last, so that after a crash it is still there to ask for the rest.
async fn reclaim(host: &impl VolumeHost, seen: &Provisioned) -> Result<Progress> {
    let stored = host.get_pv(&seen.name).await?;
    let Some(stored) = stored.filter(|stored| Provisioned::of(stored).as_ref() == Some(seen)) else {
        return Ok(Progress::Done);
    };
    if seen.fate == Fate::Delete {
        if is_claimed(host, &stored).await? {
            return Ok(Progress::Done);
        }
        if let Some(millis) = host.delete_volume(&seen.handle).await?.again_ms {
            return Ok(Progress::Again(millis));
        }
    }
    let finalizers = stored.metadata.finalizers.clone().unwrap_or_default();
    if finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
        host.set_pv_finalizers(&stored, finalizers.into_iter().filter(|it| it != FINALIZER).collect()).await?;
    }
    if stored.metadata.deletion_timestamp.is_none() {
        host.delete_pv(&stored).await?;
    }
    Ok(Progress::Done)
}

/// The phase says Released for a moment after an administrator has given the volume to another claim.
async fn is_claimed(host: &impl VolumeHost, stored: &PersistentVolume) -> Result<bool> {
    let Some(reference) = volume::claim_ref(stored) else { return Ok(false) };
    let (Some(namespace), Some(name)) = (&reference.namespace, &reference.name) else { return Ok(false) };
    Ok(host.get_claim(namespace, name).await?.is_some_and(|claim| {
        let wants_it = bound_volume(&claim).is_none_or(|bound| Some(bound) == stored.metadata.name.as_deref());
        claim.metadata.uid == reference.uid && wants_it
    }))
}

/// The provider's volumes that have no PersistentVolume and will get none. They are only ever reported: one may hold
/// data whose PersistentVolume an administrator deleted.
///
/// `is_known` says whether a volume is on the agenda, or the watch shows a PersistentVolume for it.
pub async fn orphans(host: &impl VolumeHost, is_known: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let mut unknown = host.list_volumes().await?;
    unknown.retain(|name| !is_known(name));
    let mut orphans = Vec::new();
    for name in unknown.into_iter().take(MOST_VOLUMES) {
        if host.get_pv(&name).await?.is_none() {
            orphans.push(name);
        }
    }
    if !orphans.is_empty() {
        // A volume and its PersistentVolume may both have been deleted since the first listing.
        let remaining = host.list_volumes().await?;
        orphans.retain(|name| remaining.contains(name));
    }
    orphans.sort_unstable();
    Ok(orphans)
}
