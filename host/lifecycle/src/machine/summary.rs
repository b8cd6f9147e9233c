//! What the rest of the node may know of a machine.

use std::sync::{Arc, LazyLock};

use davit_model::{PodEntry, WorkloadId, WorkloadState};
use k8s_openapi::api::core::v1::{Pod, PodStatus};

use super::progress::{Admission, Observed, Progress, Write};
use super::state::Machine;
use crate::admission::{AdmittedPod, stored_refusal_reason};
use crate::container::TrackedContainer;
use crate::pressure::has_storage_limits;
use crate::protocol::{Pace, TunnelAddress};
use crate::sizes::with_sizes;
use crate::spec::PodExt;
use crate::sweep::Claimant;
use crate::time::Monotonic;

/// What a machine knows that its pod does not say.
#[derive(Debug, Clone)]
pub struct PodSummary {
    status_being_written: Option<Arc<PodStatus>>,
    /// None for a pod that was never handed to the provider.
    workload: Option<WorkloadId>,
    earlier_restarts: Vec<(String, u32)>,
    pub claimant: Claimant,
    /// The pod's `status.reason`, if it was refused.
    pub refused_for: Option<Box<str>>,
    /// The pod was refused and stays Pending, so it is judged again when the node changes.
    pub awaits_readmission: bool,
    pub can_be_evicted: bool,
    pub has_storage_limits: bool,
    /// The pod has been evicted, and has yet to give back what it used.
    pub is_being_evicted: bool,
}

impl PodSummary {
    pub fn into_entry(self, mut pod: Arc<Pod>) -> PodEntry {
        // A watcher can see a status, and ask for logs, before the reply to its write has come.
        if let Some(status) = self.status_being_written {
            Arc::make_mut(&mut pod).status = Some(Arc::unwrap_or_clone(status));
        }
        PodEntry { pod, workload: self.workload, earlier_restarts: self.earlier_restarts }
    }
}

/// A machine that has let go of its pod, so that the caller can keep the pod in less memory.
pub struct DormantMachine(Box<Machine>);

impl DormantMachine {
    pub fn new(mut machine: Box<Machine>) -> Self {
        static NO_POD: LazyLock<Arc<Pod>> = LazyLock::new(Arc::default);
        machine.pod = NO_POD.clone();
        Self(machine)
    }

    /// `pod` is the one that the machine had.
    pub fn wake(mut self, pod: Arc<Pod>) -> Box<Machine> {
        self.0.pod = pod;
        self.0
    }
}

impl Machine {
    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
    }

    /// None while the pod is refused. During a resize, its spec has the sizes that are in force.
    pub fn admitted_pod(&self) -> Option<AdmittedPod> {
        match &self.admission {
            Admission::Admitted(permit) => permit.admit(match &self.resize {
                Some(resize) => Arc::new(with_sizes(&self.pod, resize.in_force())),
                None => self.pod.clone(),
            }),
            Admission::Refused(..) | Admission::Forbidden(_) => None,
        }
    }

    pub fn workload_id(&self) -> WorkloadId {
        WorkloadId {
            uid: self.pod.pod_uid().into(),
            attempt: self.record.attempt,
            namespace: self.pod.pod_namespace().into(),
            name: self.pod.pod_name().into(),
            handle: self.record.handle.clone(),
        }
    }

    pub fn tunnel_address(&self) -> Option<TunnelAddress> {
        self.record.tunnel
    }

    pub fn summary(&self) -> PodSummary {
        // A pod that has ended keeps the reason that was stored, whatever the gate would say of it today.
        let refused_for = if self.pod.is_terminal() {
            stored_refusal_reason(&self.pod).map(Into::into)
        } else {
            self.admission.refusal().map(|refusal| refusal.reason.to_string().into())
        };
        PodSummary {
            status_being_written: match &self.writes.in_flight {
                Some(Write::Status(status)) => Some(status.clone()),
                Some(Write::Removal) | None => None,
            },
            workload: (self.progress != Progress::NotSubmitted).then(|| self.workload_id()),
            earlier_restarts: self.record.restarts.clone().into_iter().collect(),
            claimant: match self.admission {
                Admission::Forbidden(_) => Claimant::Forbidden,
                Admission::Admitted(_) | Admission::Refused(..) => Claimant::Attempt(self.record.attempt),
            },
            refused_for,
            awaits_readmission: self.awaits_readmission(),
            can_be_evicted: self.can_be_evicted(),
            has_storage_limits: has_storage_limits(&self.pod),
            is_being_evicted: self.is_being_evicted(),
        }
    }

    /// Whether the pod counts against the node's capacity.
    pub fn is_active(&self) -> bool {
        self.terminal.is_none() && self.admission.refusal().is_none() && !self.is_gone()
    }

    pub fn pace(&self) -> Pace {
        let is_settled = |container: &TrackedContainer| {
            container.ended().is_some() || container.is_running() && (container.ready || self.host_runs_probes())
        };
        let is_stopping = self.ending_by.is_some() || self.containers.iter().any(|it| it.stopping.is_some());
        match self.observed {
            _ if self.terminal.is_some() => Pace::Never,
            Observed::NotYet | Observed::Absent => Pace::Never,
            Observed::Present(_) if !is_stopping && self.is_queued() => Pace::Resting,
            Observed::Present(state) if is_stopping || state == WorkloadState::Pending => Pace::Changing,
            Observed::Present(_) if self.is_supervised() || self.containers.iter().all(is_settled) => Pace::Resting,
            Observed::Present(_) => Pace::Changing,
        }
    }

    pub(super) fn awaits_readmission(&self) -> bool {
        self.terminal.is_none() && self.admission.refusal().is_some()
    }

    /// When the machine is next to be polled, if nothing happens before.
    pub(crate) fn wake_at(&self) -> Option<Monotonic> {
        self.timers.next
    }

    /// Whether the pod has gone and left nothing.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_gone() && !self.progress.may_be_in_backend() && self.calls.in_flight.is_none()
    }

    /// Whether a call or a write is under way, which is worth finishing before a hand-over.
    pub(crate) fn is_changing_something(&self) -> bool {
        self.calls.in_flight.is_some() || self.writes.in_flight.is_some()
    }
}
