//! One pod, from its arrival to its removal.
//!
//! Inputs only record what happened. [`Machine::poll`] then works out, from the state alone, what should happen next,
//! which is why a machine rebuilt from a published status and one report carries on where another stopped.

mod ending;
mod facts;
mod plan;
mod probes;
mod protocol;
mod publish;
mod replies;
mod starting;
mod stopping;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use davit_model::{Role, Waiting, WorkloadId, WorkloadState};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};

pub use protocol::*;

use crate::record::{Record, Stage};
use crate::spec::field_path;
use crate::time::{Clock, Retry};
use crate::track::Track;
use crate::{PodExt, Refusal, Verdict};

/// What the backend last said of the present attempt's workload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Known {
    Unasked,
    Absent,
    Present(WorkloadState),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Succeeded,
    Failed,
}

#[derive(Debug)]
pub struct Machine {
    pub(crate) pod: Arc<Pod>,
    pub(crate) node: Arc<NodeFacts>,
    pub(crate) start_time: Timestamp,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) record: Record,
    pub(crate) known: Known,
    pub(crate) ips: Vec<String>,
    /// In the order of `all_containers`.
    pub(crate) tracks: Vec<Track>,
    /// Why the workload as a whole has not started.
    pub(crate) problem: Option<Waiting>,
    /// Why the pod was cut short.
    pub(crate) cause: Option<Waiting>,
    pub(crate) terminal: Option<Phase>,
    /// Deleted before all its containers had run.
    pub(crate) withdrawn: bool,
    /// Once set, nothing starts any more, and what runs is killed at this time.
    pub(crate) ending_by: Option<Timestamp>,
    /// The present attempt can run nothing more.
    pub(crate) spent: bool,
    /// The backend may hold something of this pod.
    touched: bool,
    gone: bool,
    calls: Calls,
    writes: publish::Writes,
    clock: Clock,
    actions: Vec<Action>,
}

/// Where the machine stands with the provider.
#[derive(Debug, Default)]
struct Calls {
    in_flight: Option<Call>,
    /// The workload may have changed since it was last observed.
    stale: bool,
    /// A change may or may not have happened, so nothing may be decided before the next observation.
    unsure: bool,
    recheck_at: Option<Timestamp>,
    spent_at: Option<Timestamp>,
    missing_since: Option<Timestamp>,
    observe_retry: Retry,
    change_retry: Retry,
    update_retry: Retry,
    prepared: bool,
    create_sent: bool,
    /// A create had an unknown outcome.
    in_doubt: bool,
    stopped: bool,
    deleted: bool,
    files_stale: bool,
    spec_stale: bool,
    /// Another owner's record has turned up, so start over from the pod once nothing is under way.
    superseded: bool,
}

impl Machine {
    pub fn new(pod: Arc<Pod>, node: Arc<NodeFacts>, arrival: Arrival, verdict: Verdict, now: Timestamp) -> Self {
        let status = pod.pod_status();
        let mut tracks: Vec<_> = pod
            .all_containers()
            .map(|(role, container)| Track::new(role, &container, pod.container_status(&container.name), now))
            .collect();
        tracks.shrink_to_fit();
        let mut conditions = status.conditions.iter().flatten();
        let had_network = conditions.any(|held| held.type_ == "PodReadyToStartContainers" && held.status == "True");
        let record = Record::read(status).unwrap_or_else(|| {
            let created = had_network || tracks.iter().any(Track::has_run);
            Record { stage: if created { Stage::Created } else { Stage::Planned }, ..Record::default() }
        });
        // Adoption comes before admission: a pod that has begun is never refused.
        let begun = record != Record::default();
        let private = verdict.as_ref().is_err_and(|refusal| refusal.private);
        let touched = begun || arrival == Arrival::Found && !private;
        let mut machine = Self {
            start_time: status.start_time.as_ref().map_or(now, |time| time.0),
            ips: status.pod_ips.iter().flatten().map(|address| address.ip.clone()).collect(),
            terminal: Phase::of(&pod),
            pod,
            node,
            refusal: None,
            record,
            known: if touched { Known::Unasked } else { Known::Absent },
            tracks,
            problem: None,
            cause: None,
            withdrawn: false,
            ending_by: None,
            spent: false,
            touched,
            gone: false,
            calls: Calls { unsure: touched, files_stale: touched, spec_stale: touched, ..Calls::default() },
            writes: publish::Writes::default(),
            clock: Clock { now, wake: None },
            actions: Vec::new(),
        };
        if !begun && machine.terminal.is_none() {
            machine.judge(verdict);
        }
        machine
    }

    pub fn handle(&mut self, input: Input, now: Timestamp) {
        self.clock.now = now;
        match input {
            Input::Pod(pod) => self.pod_changed(pod),
            Input::PodGone => self.gone = true,
            Input::Node(node) => self.node_changed(node),
            Input::Verdict(verdict) if self.is_held() => self.judge(verdict),
            Input::Verdict(_) => {}
            Input::Changed => self.calls.stale = self.touched,
            Input::Listed => self.listed(),
            Input::SourcesChanged => self.sources_changed(),
            Input::Replied(reply) => self.replied(reply),
            Input::Image { container, image, pulled, result } => {
                self.image_answered(&container, &image, pulled, result)
            }
            Input::Probed { container, instance, kind, result } => self.probed(&container, instance, kind, result),
            Input::Hooked { container, instance, kind, result } => self.hooked(&container, instance, kind, result),
            Input::Published(result) => self.published(result),
            Input::Removed(result) => self.removed(result),
        }
    }

    /// What to do now. Call it after every batch of inputs, and at [`Self::wake_at`].
    pub fn poll(&mut self, now: Timestamp) -> Vec<Action> {
        self.clock = Clock { now, wake: None };
        if self.calls.superseded && self.calls.in_flight.is_none() && !self.writes.is_busy() && !self.gone {
            *self = Self::new(self.pod.clone(), self.node.clone(), Arrival::Found, Ok(Vec::new()), now);
        }
        if !self.calls.superseded || self.gone {
            self.plan();
            self.publish();
        }
        std::mem::take(&mut self.actions)
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.clock.wake
    }

    /// Whether the pod has gone and left nothing.
    pub fn is_finished(&self) -> bool {
        self.gone && self.is_cleaned_up() && self.calls.in_flight.is_none()
    }

    /// Whether the pod counts against the node's capacity.
    pub fn is_active(&self) -> bool {
        self.terminal.is_none() && self.refusal.is_none() && !self.gone
    }

    /// Whether the pod was refused and waits, Pending, for the node to change.
    pub fn is_held(&self) -> bool {
        self.terminal.is_none() && self.refusal.is_some()
    }

    pub fn pace(&self) -> Pace {
        let settled =
            |track: &Track| track.is_running() && (track.ready || self.host_probes()) || track.ended().is_some();
        let unsettled = self.ending_by.is_some() || self.tracks.iter().any(|track| track.stopping.is_some());
        match self.known {
            _ if self.terminal.is_some() => Pace::Never,
            Known::Unasked | Known::Absent => Pace::Never,
            Known::Present(state) if unsettled || state == WorkloadState::Pending => Pace::Changing,
            Known::Present(_) if self.supervised() || self.tracks.iter().all(settled) => Pace::Resting,
            Known::Present(_) => Pace::Changing,
        }
    }

    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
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

    pub fn standing(&self) -> Standing {
        Standing {
            sending: self.writes.sending.clone(),
            workload: self.touched.then(|| self.workload_id()),
            earlier_restarts: self.record.restarts.clone().into_iter().collect(),
        }
    }

    /// Lets go of the pod, so that the caller can keep it in less memory. Call nothing else until [`Self::take_back`].
    pub fn set_pod_aside(&mut self) {
        static NONE: LazyLock<Arc<Pod>> = LazyLock::new(Arc::default);
        self.pod = NONE.clone();
    }

    pub fn take_back(&mut self, pod: Arc<Pod>) {
        self.pod = pod;
    }

    /// Whether the host starts and stops each container, as against the backend running the pod whole.
    pub(crate) fn supervised(&self) -> bool {
        self.node.provider.capabilities.containers
    }

    fn host_probes(&self) -> bool {
        self.supervised() && !self.node.provider.profile.backend_probes
    }

    fn is_deleting(&self) -> bool {
        self.gone || self.pod.metadata.deletion_timestamp.is_some()
    }

    fn is_cleaned_up(&self) -> bool {
        !self.touched || self.calls.deleted
    }

    fn judge(&mut self, verdict: Verdict) {
        for warning in verdict.iter().flatten() {
            self.pod_event(true, "FieldIgnored", warning.clone());
        }
        self.refusal = verdict.err();
    }

    fn track_named(&self, name: &str) -> Option<usize> {
        self.tracks.iter().position(|track| track.name == name)
    }

    fn pod_event(&mut self, warning: bool, reason: &str, message: String) {
        self.actions.push(Action::Event(Event { warning, reason: reason.into(), message, field_path: None }));
    }

    fn container_event(&mut self, index: usize, warning: bool, reason: &str, message: String) {
        let field_path = Some(field_path(self.tracks[index].role, &self.tracks[index].name));
        self.actions.push(Action::Event(Event { warning, reason: reason.into(), message, field_path }));
    }

    fn apps(&self) -> impl Iterator<Item = &Track> {
        self.tracks.iter().filter(|track| track.role == Role::App)
    }
}

/// The spec of the container that a track follows. Containers are only ever appended, so the index holds.
fn spec_at(pod: &Pod, index: usize) -> Cow<'_, Container> {
    pod.all_containers().nth(index).map(|(_, container)| container).unwrap_or_default()
}

impl Phase {
    fn of(pod: &Pod) -> Option<Self> {
        match pod.pod_status().phase.as_deref() {
            Some("Succeeded") => Some(Self::Succeeded),
            Some("Failed") => Some(Self::Failed),
            _ => None,
        }
    }
}
