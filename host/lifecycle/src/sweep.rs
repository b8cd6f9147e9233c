//! Which of a backend's workloads no pod accounts for.

use davit_model::WorkloadId;

/// What a node knows of the pod whose UID a workload bears.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claimant {
    /// The pod is at this attempt.
    Attempt(u32),
    /// The pod is not allowed on the node, so it can have no workload.
    Forbidden,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Stray {
    /// Its pod has moved on to a later attempt, or is forbidden, so it can be deleted at once.
    Disowned,
    /// It can be deleted if a consistent pod list, taken after the backend's list, lacks its pod. The node's own view
    /// is not enough: its watch may be behind.
    Unclaimed,
}

/// `claimant_of` answers for each pod UID that the node knows.
pub fn strays(
    listed: &[WorkloadId],
    claimant_of: impl Fn(&str) -> Option<Claimant>,
) -> impl Iterator<Item = (&WorkloadId, Stray)> {
    listed.iter().filter_map(move |id| match claimant_of(&id.uid) {
        None => Some((id, Stray::Unclaimed)),
        Some(Claimant::Forbidden) => Some((id, Stray::Disowned)),
        Some(Claimant::Attempt(attempt)) if id.attempt < attempt => Some((id, Stray::Disowned)),
        Some(Claimant::Attempt(_)) => None,
    })
}
