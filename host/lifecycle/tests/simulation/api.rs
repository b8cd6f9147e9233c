//! A model API server: pods with resource versions, a watch log, and one Lease.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_lifecycle::{LeaseView, PodExt, WriteError};
use davit_model::{RestartPolicy, Role};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::invariants::Broken;

#[derive(Clone)]
pub enum Change {
    Applied(Arc<Pod>),
    Deleted(String),
}

#[derive(Default)]
pub struct Api {
    pub pods: BTreeMap<String, Arc<Pod>>,
    /// A change's position is its resource version.
    pub log: Vec<Change>,
    /// Every status that was written, with its pod's UID.
    pub written: Vec<(String, PodStatus)>,
    pub lease: LeaseView,
    pub broken: Vec<Broken>,
}

impl Api {
    pub fn put(&mut self, mut pod: Pod) -> String {
        let version = (self.log.len() + 1).to_string();
        pod.metadata.resource_version = Some(version.clone());
        let pod = Arc::new(pod);
        self.pods.insert(pod.pod_uid().into(), pod.clone());
        self.log.push(Change::Applied(pod));
        version
    }

    pub fn edit(&mut self, uid: &str, edit: impl FnOnce(&mut Pod)) {
        if let Some(mut pod) = self.pods.get(uid).map(|pod| Pod::clone(pod)) {
            edit(&mut pod);
            self.put(pod);
        }
    }

    /// A user's delete. A terminal pod goes at once, as does any with no grace.
    pub fn delete(&mut self, uid: &str, grace_seconds: i64) {
        if grace_seconds == 0 || self.pods.get(uid).is_some_and(|pod| pod.is_terminal()) {
            let _ = self.remove(uid);
        }
        self.edit(uid, |pod| {
            pod.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
            pod.metadata.deletion_grace_period_seconds = Some(grace_seconds);
        });
    }

    pub fn remove(&mut self, uid: &str) -> Result<(), WriteError> {
        self.pods.remove(uid).ok_or(WriteError::Gone)?;
        self.log.push(Change::Deleted(uid.into()));
        Ok(())
    }

    /// With no `version` the write is unconditional.
    pub fn publish(&mut self, uid: &str, status: &PodStatus, version: Option<&str>) -> Result<String, WriteError> {
        let before = self.pods.get(uid).ok_or(WriteError::Gone)?.clone();
        if version.is_some_and(|version| before.metadata.resource_version.as_deref() != Some(version)) {
            return Err(WriteError::Conflict);
        }
        let after = Pod { status: Some(status.clone()), ..Pod::clone(&before) };
        if before.is_terminal() && before.pod_status().phase != status.phase {
            self.broken.push(Broken::TerminalPhaseChanged);
        }
        if revives_a_container(&before, &after) {
            self.broken.push(Broken::InvalidStatus);
        }
        self.written.push((uid.into(), status.clone()));
        Ok(self.put(after))
    }
}

/// What a real API server answers with 422.
fn revives_a_container(before: &Pod, after: &Pod) -> bool {
    let exit_code =
        |pod: &Pod, name: &str| Some(pod.container_status(name)?.state.as_ref()?.terminated.as_ref()?.exit_code);
    before.all_containers().any(|(role, container)| {
        match (exit_code(before, &container.name), before.restart_policy()) {
            _ if role == Role::Sidecar || after.container_status(&container.name).is_none() => false,
            (Some(_), RestartPolicy::Never) | (Some(0), RestartPolicy::OnFailure) => {
                exit_code(after, &container.name).is_none()
            }
            _ => false,
        }
    })
}
