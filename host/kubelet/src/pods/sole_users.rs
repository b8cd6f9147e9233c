//! Keeps a `ReadWriteOncePod` volume to one of the node's pods. The scheduler does too, but a pod can go round it.

use std::collections::HashMap;

use davit_lifecycle::{PodExt, claim_name, has_begun};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;

use crate::context::{PodHandle, PodRegistry};

/// By namespace and claim, the UID of the pod that last took it. It has the claim for as long as it may be running.
#[derive(Default)]
pub(super) struct SoleUsers(Mutex<HashMap<(String, String), String>>);

impl SoleUsers {
    /// False if another pod has the claim. `pods` must be all of the node's.
    pub fn take(&self, pods: &PodRegistry, pod: &Pod, claim: &str) -> bool {
        let key = (pod.pod_namespace().to_owned(), claim.to_owned());
        let is_current = |uid: &str| pods.get(uid).is_some_and(|handle| may_be_running(&handle));
        if let Some(user) = self.0.lock().get(&key).filter(|uid| is_current(uid)) {
            return user == pod.pod_uid();
        }
        // An earlier owner of the node may have given it to a pod, which only that pod's status shows.
        if !has_begun(pod) && pods.all().iter().any(|other| has_begun_with(other, pod, claim)) {
            return false;
        }
        let mut users = self.0.lock();
        users.retain(|_, uid| is_current(uid));
        users.entry(key).or_insert_with(|| pod.pod_uid().into()) == pod.pod_uid()
    }
}

/// A pod that was deleted by force has given up its reservation, but runs until its worker ends.
fn may_be_running(handle: &PodHandle) -> bool {
    let state = handle.state.lock();
    state.reservation.is_some() || state.deleted
}

fn has_begun_with(other: &PodHandle, pod: &Pod, claim: &str) -> bool {
    let subject = &other.subject;
    let is_neighbour = subject.namespace.as_deref() == Some(pod.pod_namespace()) && *subject.uid != *pod.pod_uid();
    if !is_neighbour || !may_be_running(other) {
        return false;
    }
    let other = other.entry().pod;
    let mut volumes = other.pod_spec().volumes.iter().flatten();
    has_begun(&other) && volumes.any(|volume| claim_name(&other, volume).as_deref() == Some(claim))
}
