//! The states that a machine moves through. Each enum answers one question about the pod.

use std::sync::Arc;

use davit_model::{Waiting, WorkloadState};
use k8s_openapi::api::core::v1::{Pod, PodStatus};

use crate::admission::{Permit, Refusal};
use crate::spec::PodExt;
use crate::time::Monotonic;

/// How far the present attempt's workload has got. It moves down this list, and may skip steps. It moves back only for
/// a new attempt, or when a sweep finds a workload that was thought deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The provider has not heard of the pod, so the backend holds nothing of it.
    NotSubmitted,
    /// The workload is not known to have been made. `missing_since` is when a create that cannot be repeated was
    /// first found to have left nothing.
    Creating {
        request: CreateRequest,
        missing_since: Option<Monotonic>,
    },
    Created,
    /// The attempt can run nothing more.
    Ended {
        at: Monotonic,
    },
    /// The backend has stopped the workload, and keeps its logs and exit codes.
    Stopped,
    Deleted,
}

/// What has become of this owner's creates for the present attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CreateRequest {
    NotSent,
    Sent,
    /// One had an unknown outcome.
    InDoubt,
}

impl Progress {
    pub fn creating(request: CreateRequest) -> Self {
        Self::Creating { request, missing_since: None }
    }

    pub fn create_request(self) -> CreateRequest {
        match self {
            Self::Creating { request, .. } => request,
            _ => CreateRequest::NotSent,
        }
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Ended { .. } | Self::Stopped | Self::Deleted)
    }

    pub fn has_stopped(self) -> bool {
        matches!(self, Self::Stopped | Self::Deleted)
    }

    pub fn may_be_in_backend(self) -> bool {
        !matches!(self, Self::NotSubmitted | Self::Deleted)
    }
}

/// What the backend last said of the present attempt's workload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Observed {
    NotYet,
    Absent,
    Present(WorkloadState),
}

/// How badly the machine needs to observe the workload again.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Freshness {
    #[default]
    Current,
    /// The workload may have changed.
    Stale,
    /// A change may or may not have happened, so nothing may be decided before the next observation.
    Unreliable,
}

#[derive(Debug, Clone)]
pub(crate) enum Admission {
    Admitted(Permit),
    /// Allowed on the node, and refused for lack of room or by the provider.
    Refused(Permit, Refusal),
    Forbidden(Refusal),
}

impl Admission {
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Admitted(_) => None,
            Self::Refused(_, refusal) | Self::Forbidden(refusal) => Some(refusal),
        }
    }

    pub fn permit(&self) -> Option<&Permit> {
        match self {
            Self::Admitted(permit) | Self::Refused(permit, _) => Some(permit),
            Self::Forbidden(_) => None,
        }
    }
}

/// What has become of the Pod object in the API server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PodObject {
    Present,
    /// Another owner's record has turned up in it, so the machine starts over once nothing is under way.
    Superseded,
    /// The API server has accepted its removal. A finalizer may still keep it.
    RemovalAccepted,
    Gone,
}

/// A write to the API server that is under way.
#[derive(Debug, Clone)]
pub(crate) enum Write {
    Status(Arc<PodStatus>),
    Removal,
}

/// Why the workload as a whole has not started.
#[derive(Debug, Clone)]
pub(crate) enum CreateProblem {
    /// A ConfigMap, Secret or token could not be had. An event says which.
    MissingInput,
    Backend(Waiting),
}

/// The backend has interrupted the workload through no fault of the pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disruption {
    /// It waits to be run again.
    Requeued,
    /// The pod fails, whatever its restart policy.
    Final,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TerminalPhase {
    Succeeded,
    Failed,
    /// Deleted before all its containers had run. Its phase is Failed, with other conditions.
    Withdrawn,
}

impl TerminalPhase {
    pub fn of(pod: &Pod) -> Option<Self> {
        match pod.pod_status().phase.as_deref() {
            Some("Succeeded") => Some(Self::Succeeded),
            Some("Failed") => Some(Self::Failed),
            _ => None,
        }
    }
}
