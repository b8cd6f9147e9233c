//! How a job says whose workload it is.

use std::collections::BTreeMap;

use davit_sdk::WorkloadId;
use davit_sdk::marks::{Mark, Scheme};

pub const PREFIX: &str = "davit-";
/// The UID and attempt are in the job's ID.
const META: Scheme = Scheme::new(&[
    (Mark::Cluster, "davit_cluster"),
    (Mark::Node, "davit_node"),
    (Mark::Namespace, "davit_namespace"),
    (Mark::Name, "davit_pod"),
]);

pub fn job_id(id: &WorkloadId) -> String {
    format!("{PREFIX}{}-{}", id.uid, id.attempt)
}

/// The UID and attempt in a job's ID.
pub fn parse_job_id(job_id: &str) -> Option<(&str, u32)> {
    let (uid, attempt) = job_id.strip_prefix(PREFIX)?.rsplit_once('-')?;
    Some((uid, attempt.parse().ok()?))
}

pub fn meta(id: &WorkloadId) -> BTreeMap<String, String> {
    META.write(id)
}

/// None for a job of any other cluster or node.
pub fn workload_of(job_id: &str, meta: &BTreeMap<String, String>) -> Option<WorkloadId> {
    let (uid, attempt) = parse_job_id(job_id)?;
    META.read_for(uid, attempt, |key| meta.get(key).map(String::as_str))
}
