//! What a machine holds, and the small questions and steps that all its parts share.

use std::borrow::Cow;
use std::sync::Arc;

use davit_model::{Role, Waiting};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};

use super::progress::{
    Admission, CreateProblem, Disruption, Freshness, Observed, PodObject, Progress, TerminalPhase, Write,
};
use crate::backoff::Retry;
use crate::container::TrackedContainer;
use crate::protocol::{Action, Call, Event, NodeFacts, Notice};
use crate::record::Record;
use crate::resize::Resize;
use crate::spec::{PodExt, field_path};
use crate::time::{Monotonic, Timers};

/// One pod's state machine.
#[derive(Debug)]
pub struct Machine {
    pub(crate) pod: Arc<Pod>,
    pub(crate) node: Arc<NodeFacts>,
    pub(super) pod_object: PodObject,
    pub(crate) admission: Admission,
    pub(crate) start_time: Timestamp,
    /// When the pod's deadline began to count: at `start_time`, or when it left its backend's queue.
    pub(super) started_at: Monotonic,
    pub(crate) record: Record,
    pub(crate) progress: Progress,
    pub(crate) observed: Observed,
    pub(crate) ips: Vec<String>,
    /// Matters only if the record has a tunnel.
    pub(crate) tunnel_is_up: bool,
    /// In the order of `all_containers`.
    pub(crate) containers: Vec<TrackedContainer>,
    /// None while the containers have what the spec asks for.
    pub(crate) resize: Option<Box<Resize>>,
    pub(crate) problem: Option<CreateProblem>,
    /// Why the pod was cut short.
    pub(crate) cause: Option<Waiting>,
    pub(crate) disruption: Option<Disruption>,
    /// Once set, nothing starts any more, and what runs is killed at this time.
    pub(crate) ending_by: Option<Monotonic>,
    /// The pod was chosen for eviction when its work was over, so it keeps its result and only loses its grace.
    pub(super) is_hurried: bool,
    pub(crate) terminal: Option<TerminalPhase>,
    pub(super) calls: Calls,
    pub(super) updates: Updates,
    pub(super) writes: Writes,
    pub(super) timers: Timers,
    pub(super) actions: Vec<Action>,
}

/// The machine's requests to the provider.
#[derive(Debug, Default)]
pub(super) struct Calls {
    pub in_flight: Option<Call>,
    pub freshness: Freshness,
    /// The need that the observation under way is meeting, which comes back if it fails.
    pub observing_because: Freshness,
    /// When the provider asked to be observed again.
    pub recheck_at: Option<Monotonic>,
    pub observe_retry: Retry,
    pub change_retry: Retry,
}

/// Edits that the backend has yet to be given. Neither depends on the other.
#[derive(Debug, Default)]
pub(super) struct Updates {
    pub files: bool,
    pub spec: bool,
    pub retry: Retry,
}

/// The machine's requests to the API server.
#[derive(Debug, Default)]
pub(super) struct Writes {
    pub in_flight: Option<Write>,
    pub retry: Retry,
    /// When a status began to wait for work under way.
    pub delayed_since: Option<Monotonic>,
    /// The message of the refusal that has been announced.
    pub announced: Option<String>,
    /// When an eviction goes ahead even if it has not been stored.
    pub eviction_due: Option<Monotonic>,
}

impl Machine {
    /// Whether the host starts and stops each container, as against the backend running the pod whole.
    pub(crate) fn is_supervised(&self) -> bool {
        self.node.provider.capabilities.containers
    }

    pub(super) fn host_runs_probes(&self) -> bool {
        self.is_supervised() && !self.node.provider.profile.backend_probes
    }

    pub(super) fn backend_deduplicates(&self) -> bool {
        self.node.provider.profile.deduplicates
    }

    pub(super) fn is_gone(&self) -> bool {
        self.pod_object == PodObject::Gone
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.is_gone() || self.pod.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn now(&self) -> Monotonic {
        self.timers.now.monotonic
    }

    pub(super) fn needs_observation(&mut self, freshness: Freshness) {
        self.calls.freshness = self.calls.freshness.max(freshness);
    }

    pub(super) fn index_of(&self, name: &str) -> Option<usize> {
        self.containers.iter().position(|container| container.name == name)
    }

    pub(super) fn apps(&self) -> impl Iterator<Item = &TrackedContainer> {
        self.containers.iter().filter(|container| container.role == Role::App)
    }

    pub(super) fn any_container_runs(&self) -> bool {
        self.containers.iter().any(TrackedContainer::is_running)
    }

    pub(super) fn pod_event(&mut self, event: Event) {
        self.actions.push(Action::Event(event));
    }

    pub(super) fn container_event(&mut self, index: usize, event: Event) {
        let container = &self.containers[index];
        self.pod_event(Event { field_path: Some(field_path(container.role, &container.name)), ..event });
    }

    /// A warning that the node's operator needs as much as the pod's owner.
    pub(super) fn report_fault(&mut self, reason: &str, message: String) {
        self.actions.push(Action::Notify(Notice::Fault(message.clone())));
        self.pod_event(Event::warning(reason, message));
    }
}

/// The spec of the container at an index of `Machine::containers`. Containers are only ever appended, so indexes last.
pub(super) fn spec_at(pod: &Pod, index: usize) -> Cow<'_, Container> {
    pod.container_at(index).unwrap_or_default()
}
