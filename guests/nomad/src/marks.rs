//! How a job says whose workload it is.

use std::collections::BTreeMap;

use davit_sdk::*;

use crate::api::Job;

pub const PREFIX: &str = "davit-";

pub fn job_id(id: &WorkloadId) -> String {
    format!("{PREFIX}{}-{}", id.uid, id.attempt)
}

/// The UID and attempt in a job's ID.
pub fn parse_job_id(job_id: &str) -> Option<(&str, u32)> {
    let (uid, attempt) = job_id.strip_prefix(PREFIX)?.rsplit_once('-')?;
    Some((uid, attempt.parse().ok()?))
}

pub fn meta(id: &WorkloadId) -> BTreeMap<&'static str, String> {
    let host::Owner { cluster, node } = host::identity();
    let (namespace, pod) = (id.namespace.clone(), id.name.clone());
    [("davit_cluster", cluster), ("davit_node", node), ("davit_namespace", namespace), ("davit_pod", pod)].into()
}

/// None for a job of any other cluster or node.
pub fn workload_of(job: &Job) -> Option<WorkloadId> {
    let mark = |name: &str| job.meta.as_ref()?.get(name).cloned();
    let (uid, attempt) = parse_job_id(&job.id)?;
    let owner = host::identity();
    (mark("davit_cluster")? == owner.cluster && mark("davit_node")? == owner.node).then(|| WorkloadId {
        uid: uid.into(),
        attempt,
        namespace: mark("davit_namespace").unwrap_or_default(),
        name: mark("davit_pod").unwrap_or_default(),
        handle: None,
    })
}
