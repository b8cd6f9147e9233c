//! Taking in news from the API server, the gate and the rest of the node.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use super::progress::{
    Admission, CreateProblem, CreateRequest, Freshness, Observed, PodObject, Progress, TerminalPhase,
};
use super::state::{Machine, spec_at};
use crate::admission::{Verdict, supports};
use crate::backoff::Retry;
use crate::container::{ImageStep, TrackedContainer};
use crate::protocol::{Action, Event, NodeFacts, Notice};
use crate::record::{Record, Stage};
use crate::spec::PodExt;
use crate::waiting::WaitingReason;

/// Whether the resource version `version` is known to be no later than `other`.
pub(super) fn is_no_later(version: Option<&String>, other: Option<&String>) -> bool {
    let number = |version: Option<&String>| version?.parse::<u128>().ok();
    version == other || number(version).zip(number(other)).is_some_and(|(version, other)| version <= other)
}

/// What to remember of a verdict, and what to say about it now. A refusal is announced later, once it is certain.
pub(super) fn read_verdict(verdict: Verdict) -> (Admission, Vec<Action>) {
    match verdict {
        Verdict::Admitted { permit, warnings } => {
            let events = warnings.into_iter().map(|warning| Action::Event(Event::warning("FieldIgnored", warning)));
            (Admission::Admitted(permit), events.collect())
        }
        Verdict::Adopted { permit, objection: None } => (Admission::Admitted(permit), Vec::new()),
        Verdict::Adopted { permit, objection: Some(refusal) } => {
            let message =
                format!("The pod had already started and is kept, but a new one would be refused: {}", refusal.message);
            let event = Action::Event(Event::warning("AdoptedDespitePolicy", message));
            (Admission::Admitted(permit), vec![event, Action::Notify(Notice::KeptDespite(refusal))])
        }
        Verdict::DoesNotFit { permit, refusal } => (Admission::Refused(permit, refusal), Vec::new()),
        Verdict::Forbidden(refusal) => (Admission::Forbidden(refusal), Vec::new()),
    }
}

impl Machine {
    pub(super) fn pod_changed(&mut self, pod: Arc<Pod>) {
        if is_no_later(pod.metadata.resource_version.as_ref(), self.pod.metadata.resource_version.as_ref()) {
            return;
        }
        let before = std::mem::replace(&mut self.pod, pod.clone());
        // A write that met a conflict was waiting for exactly this.
        self.writes.retry.at = None;
        self.terminal = TerminalPhase::of(&pod).or(self.terminal);
        if self.shows_another_owners_work(&before) && !self.is_gone() {
            self.pod_object = PodObject::Superseded;
        }
        if pod.metadata.generation != Some(1) {
            self.notice_resize(&before);
        }
        // The downward API puts these in files.
        self.updates.files |= pod.metadata.labels != before.metadata.labels;
        self.updates.files |= pod.metadata.annotations != before.metadata.annotations;
        for (index, (role, spec)) in pod.all_containers().enumerate() {
            if index >= self.containers.len() {
                self.containers.push(TrackedContainer::new(role, &spec, None, self.timers.now));
                self.updates.spec = true;
            } else if spec.image != spec_at(&before, index).image {
                self.image_edited(index);
            }
        }
    }

    /// An earlier owner's last write can land after this machine has read the pod.
    fn shows_another_owners_work(&self, before: &Pod) -> bool {
        let stored = Record::of(&self.pod);
        if stored == Record::of(before) {
            return false;
        }
        let foreign_intent = matches!(stored.stage, Stage::Intended(owner) if owner != self.node.owner_id);
        let begun_though_forbidden = self.admission.permit().is_none() && self.terminal.is_none();
        foreign_intent || begun_though_forbidden || stored.attempt > self.record.attempt
    }

    fn image_edited(&mut self, index: usize) {
        let container = &mut self.containers[index];
        container.image_step = ImageStep::Unchecked;
        container.pull_failures = 0;
        container.pull_at = None;
        container.retry_at = None;
        container.crashes = 0;
        self.updates.spec = true;
        if !supports(&self.node.provider, "image-edits") {
            let provider = &self.node.provider.description.name;
            let message = format!("provider {provider} cannot change a container's image; re-create the pod");
            self.container_event(index, Event::warning("FieldIgnored", message));
        }
    }

    /// A provider with new code or settings does not wait out the back-off of the old one.
    pub(super) fn node_changed(&mut self, node: Arc<NodeFacts>) {
        if !Arc::ptr_eq(&node.provider, &self.node.provider) {
            self.calls.observe_retry = Retry::default();
            self.calls.change_retry = Retry::default();
            self.updates.retry = Retry::default();
            self.retry_resize();
            for container in &mut self.containers {
                container.retry_at = None;
            }
        }
        self.node = node;
    }

    pub(super) fn judged_again(&mut self, verdict: Verdict) {
        if !self.awaits_readmission() {
            return;
        }
        let (admission, announcements) = read_verdict(verdict);
        self.admission = admission;
        self.actions.extend(announcements);
    }

    pub(super) fn sources_changed(&mut self) {
        self.updates.files = true;
        self.updates.retry = Retry::default();
        if matches!(self.problem, Some(CreateProblem::MissingInput)) {
            self.calls.change_retry.at = None;
        }
        for container in &mut self.containers {
            if container.is_blocked_by(&WaitingReason::CreateContainerConfigError) {
                container.retry_at = None;
            }
        }
    }

    pub(super) fn tunnel_changed(&mut self, is_up: bool) {
        if self.tunnel_is_up && !is_up && self.any_container_runs() && self.ending_by.is_none() {
            self.pod_event(Event::warning("TunnelDown", "The pod's agent has lost its connection to Davit"));
        }
        self.tunnel_is_up = is_up;
    }

    pub(super) fn workload_changed(&mut self) {
        self.check_on_resize();
        if self.progress != Progress::NotSubmitted {
            self.needs_observation(Freshness::Stale);
        }
    }

    /// A create whose reply was lost can land late, after the machine has concluded that nothing is there.
    pub(super) fn listed(&mut self) {
        // What a backend claims for a forbidden pod is the sweep's to delete.
        if self.admission.permit().is_none() || matches!(self.observed, Observed::Present(_)) {
            return;
        }
        self.progress = match self.progress {
            Progress::NotSubmitted => Progress::creating(CreateRequest::NotSent),
            Progress::Deleted => Progress::Ended { at: self.now() },
            other => other,
        };
        self.needs_observation(Freshness::Stale);
    }
}
