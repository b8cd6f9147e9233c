//! Pods with `hostUsers: false`.
//!
//! Root in such a pod has power only over namespaces that its user namespace owns, and inside a pod Podman maps IDs
//! only for an infra container of its own. That one therefore takes the reaper's place and makes the namespaces. The
//! provider's infra container joins them but keeps the machine's users. Files thus keep their plain owners on disk, and
//! each container mounts them with the IDs mapped, as on a kubelet.

use davit_sdk::*;
use serde_json::Value;

use crate::api::{self, Inspected};
use crate::names::Names;
use crate::networks;
use crate::translate::pod as translate;

pub fn is_wanted(id: &WorkloadId) -> bool {
    pods::own_users(&id.uid) == Some(true)
}

pub fn pod_spec(workload: &Workload) -> Result<Value> {
    // The runc that comes with Podman 4 would leave the IDs in volumes unmapped, without a word.
    if api::major_version(&api::get("/version").call()?) < 5 {
        return Err(Error::unsupported("hostUsers: false needs Podman 5 or later"));
    }
    Ok(translate::pod_with_own_users(workload, networks::prepare()?.as_deref()))
}

/// Adds the fix to Podman's refusal of such a pod.
pub fn explain(error: Error) -> Error {
    if !error.message.contains("unused IDs") {
        return error;
    }
    error.context("each pod with hostUsers: false takes 65536 IDs of user `containers` in /etc/subuid and /etc/subgid")
}

/// The container that holds the pod's namespaces, if it runs.
pub fn holder(names: &Names) -> Result<Option<Inspected>> {
    Ok(api::inspect(&names.reaper())?.filter(Inspected::is_alive))
}

/// Returns the fields with which another container joins the namespaces.
pub fn start_holder(names: &Names) -> Result<Value> {
    api::change(&api::container("POST", &names.reaper(), "/start"))?;
    Ok(translate::namespaces_of(&names.reaper()))
}
