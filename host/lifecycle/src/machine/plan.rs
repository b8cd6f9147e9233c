//! Choosing the next call to the provider.

use davit_model::{RestartPolicy, Role, WorkloadState};

use super::progress::{CreateRequest, Freshness, Observed, Progress};
use super::state::{Calls, Machine, Updates};
use crate::admission::supports;
use crate::backoff::kubelet_backoff;
use crate::container::TrackedContainer;
use crate::lease::Authority;
use crate::protocol::{Action, Call, Event};
use crate::record::{Record, Stage};
use crate::spec::PodExt;
use crate::time::Monotonic;

impl Machine {
    pub(super) fn plan(&mut self, authority: Authority) {
        if self.calls.recheck_at.is_some_and(|at| self.timers.reached(at)) {
            self.calls.recheck_at = None;
            if self.terminal.is_none() {
                self.needs_observation(Freshness::Stale);
            }
        }
        self.notice_ending();
        self.ask_for_room();
        if self.observed != Observed::NotYet {
            self.run_checks();
        }
        if self.calls.in_flight.is_none()
            && let Some(call) = self.next_call(authority)
        {
            self.send(call);
        }
    }

    fn next_call(&mut self, authority: Authority) -> Option<Call> {
        let is_allowed = |call: &Call| authority == Authority::Full || !needs_the_api_server(call);
        if self.calls.freshness == Freshness::Unreliable {
            return self.observe().or_else(|| self.give_up_observing()).filter(is_allowed);
        }
        if let Some(call) = self.fetch_log_tail().or_else(|| self.fetch_user()) {
            return Some(call);
        }
        // Changes come first, so that a backend that reports without pause cannot starve them.
        self.next_change().filter(is_allowed).or_else(|| self.observe())
    }

    fn next_change(&mut self) -> Option<Call> {
        if self.terminal.is_some() {
            return self.clean_up();
        }
        if self.ending_by.is_some() {
            return self.wind_down();
        }
        if self.admission.refusal().is_some() {
            self.refuse();
            return None;
        }
        self.advance_resize();
        match self.progress {
            Progress::NotSubmitted | Progress::Creating { .. } => self.create(),
            Progress::Created => self.keep_running(),
            Progress::Ended { at } => self.delete_ended_attempt(at),
            // Only a pod that is ending is stopped.
            Progress::Stopped => None,
            Progress::Deleted => self.begin_next_attempt(),
        }
    }

    fn send(&mut self, call: Call) {
        match call {
            Call::Observe => self.calls.observing_because = std::mem::take(&mut self.calls.freshness),
            Call::Create if self.progress.create_request() == CreateRequest::NotSent => {
                self.progress = Progress::creating(CreateRequest::Sent);
            }
            Call::UpdateFiles => self.updates.files = false,
            Call::UpdateSpec => self.updates.spec = false,
            _ => {}
        }
        self.calls.in_flight = Some(call.clone());
        self.actions.push(Action::Call(call));
    }

    fn observe(&mut self) -> Option<Call> {
        let wanted = self.calls.freshness != Freshness::Current && self.progress.may_be_in_backend();
        (wanted && self.timers.is_due(self.calls.observe_retry.at)).then_some(Call::Observe)
    }

    fn fetch_log_tail(&mut self) -> Option<Call> {
        let container = self.containers.iter_mut().find(|container| container.wants_log_tail)?;
        container.wants_log_tail = false;
        let instance = self.record.instance(&container.name, container.restart_count);
        Some(Call::LogTail { container: container.name.clone(), instance })
    }

    fn fetch_user(&mut self) -> Option<Call> {
        let container = self.containers.iter_mut().find(|container| container.wants_user)?;
        container.wants_user = false;
        let instance = self.record.instance(&container.name, container.restart_count);
        Some(Call::User { container: container.name.clone(), instance })
    }

    /// `call`, unless the last change failed too recently.
    pub(super) fn after_backoff(&mut self, call: Call) -> Option<Call> {
        self.timers.is_due(self.calls.change_retry.at).then_some(call)
    }

    fn create(&mut self) -> Option<Call> {
        let needs_intent = !self.backend_deduplicates();
        if needs_intent && self.record.stage == Stage::Planned {
            return self.after_backoff(Call::Prepare);
        }
        // A later owner must know which attempt to look for, and whether it may already have been sent.
        let is_first_send = self.progress.create_request() == CreateRequest::NotSent;
        let must_be_stored = is_first_send && (needs_intent || self.record.attempt > 0 || self.record.tunnel.is_some());
        let is_stored =
            self.writes.in_flight.is_none() && Record::read(self.pod.pod_status()).as_ref() == Some(&self.record);
        self.after_backoff(Call::Create).filter(|_| is_stored || !must_be_stored)
    }

    fn keep_running(&mut self) -> Option<Call> {
        if self.is_supervised()
            && self.observed == Observed::Present(WorkloadState::Active)
            && let Some(call) = self.signal_containers().or_else(|| self.start_containers())
        {
            return Some(call);
        }
        if let Some(call) = self.resize_call() {
            return Some(call);
        }
        let update = self.pending_update()?;
        self.timers.is_due(self.updates.retry.at).then_some(update)
    }

    fn pending_update(&self) -> Option<Call> {
        let provider = &self.node.provider;
        let takes_edits = supports(provider, "image-edits") || supports(provider, "ephemeral-containers");
        let was_edited = self.pod.metadata.generation.is_some_and(|generation| generation > 1);
        let has_added_container = self.containers.iter().any(|container| container.role == Role::Ephemeral);
        // Files come first, because an edit can fail for ever, and tokens must still be renewed.
        if self.updates.files && provider.capabilities.update {
            Some(Call::UpdateFiles)
        } else if self.updates.spec && !self.is_supervised() && (takes_edits && was_edited || has_added_container) {
            Some(Call::UpdateSpec)
        } else {
            None
        }
    }

    /// Whether an attempt that has ended is to be followed by another.
    pub(super) fn can_try_again(&self) -> bool {
        let policy = self.pod.restart_policy();
        let backend_ended_it =
            matches!(self.observed, Observed::Present(_)) && self.node.provider.profile.backend_restarts;
        let would_rerun = policy == RestartPolicy::OnFailure && self.apps().any(TrackedContainer::succeeded);
        policy != RestartPolicy::Never && (self.is_supervised() || !backend_ended_it && !would_rerun)
    }

    /// Exit codes are published before their evidence is deleted, and the old attempt is gone before the next begins.
    fn delete_ended_attempt(&mut self, ended_at: Monotonic) -> Option<Call> {
        let is_due = self.is_supervised() || self.whole_pod_has_backed_off(ended_at);
        if is_due && self.is_published() { self.after_backoff(Call::Delete) } else { None }
    }

    fn whole_pod_has_backed_off(&mut self, ended_at: Monotonic) -> bool {
        let policy = self.pod.restart_policy();
        let restarting: Vec<_> =
            (0..self.containers.len()).filter(|at| self.containers[*at].restarts(policy)).collect();
        if restarting.is_empty() {
            // Nothing ran, so there is no crash to count; the attempts themselves must back off.
            return self.timers.reached(ended_at.plus(kubelet_backoff(self.record.attempt.saturating_add(1))));
        }
        // Every container is asked, so that each shows its back-off in its status.
        let mut all_have = true;
        for index in restarting {
            all_have &= self.has_backed_off(index);
        }
        all_have
    }

    fn begin_next_attempt(&mut self) -> Option<Call> {
        self.pod_event(Event::normal("SandboxChanged", "Pod sandbox changed, it will be killed and re-created."));
        let eviction = self.record.eviction.take();
        let counted_by_backend = self.containers.iter().filter(|_| !self.is_supervised());
        self.record = Record {
            attempt: self.record.attempt.saturating_add(1),
            restarts: counted_by_backend.map(|container| (container.name.clone(), container.next_instance())).collect(),
            eviction,
            dequeued: self.record.dequeued,
            ..Record::default()
        };
        self.progress = Progress::creating(CreateRequest::NotSent);
        self.cause = None;
        self.calls = Calls::default();
        self.updates = Updates::default();
        self.ips.clear();
        self.tunnel_is_up = false;
        for container in &mut self.containers {
            container.outdated = container.has_run();
        }
        self.create()
    }
}

/// Whether the call rests on a current view of the pod or of its ConfigMaps, Secrets and tokens.
fn needs_the_api_server(call: &Call) -> bool {
    matches!(call, Call::Prepare | Call::Create | Call::UpdateFiles | Call::UpdateSpec | Call::Delete)
}
