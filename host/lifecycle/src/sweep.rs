//! Which of a backend's workloads no pod accounts for.

use davit_model::WorkloadId;

#[derive(Debug, PartialEq, Eq)]
pub enum Stray {
    /// Its pod has moved on to a later attempt, so it can be deleted at once.
    Superseded,
    /// It can be deleted if a consistent pod list, taken after the backend's list, lacks its pod. The node's own view
    /// is not enough: its watch may be behind.
    Unclaimed,
}

/// `attempt_of` gives the present attempt of each pod that the node knows.
pub fn strays(
    listed: &[WorkloadId],
    attempt_of: impl Fn(&str) -> Option<u32>,
) -> impl Iterator<Item = (&WorkloadId, Stray)> {
    listed.iter().filter_map(move |id| match attempt_of(&id.uid) {
        None => Some((id, Stray::Unclaimed)),
        Some(attempt) if id.attempt < attempt => Some((id, Stray::Superseded)),
        Some(_) => None,
    })
}
