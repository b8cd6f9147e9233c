//! From the moment that a pod must end until nothing of it is left.

use davit_model::{RestartPolicy, Role, Waiting, WorkloadState};

use super::progress::{Disruption, Freshness, Observed, Progress, TerminalPhase};
use super::state::Machine;
use crate::backoff::Retry;
use crate::container::TrackedContainer;
use crate::pressure::EVICTED;
use crate::protocol::{Action, Call, Event, Notice};
use crate::spec::PodExt;

const DEADLINE_MESSAGE: &str = "Pod was active on the node longer than the specified deadline";
/// The kubelet's grace for a pod whose object has already gone.
const ORPHAN_GRACE_SECONDS: i64 = 1;
/// And for one that is evicted.
const EVICTION_GRACE_SECONDS: i64 = 1;
/// How far behind a backend's clock may be.
const CLOCK_SKEW_SECONDS: i64 = 5;
/// After this many failed observations, a pod that is overdue for deletion is stopped unseen.
const OBSERVATIONS_BEFORE_GIVING_UP: u32 = 5;

impl Machine {
    /// The earliest reason to end sets the time by which all must have stopped; later ones can only bring it forward.
    pub(super) fn notice_ending(&mut self) {
        if self.is_gone() {
            self.end_within(ORPHAN_GRACE_SECONDS);
        } else if self.is_deleting() {
            self.end_within(self.pod.metadata.deletion_grace_period_seconds.unwrap_or(self.pod.grace_seconds()));
        }
        if let Some(message) = self.due_eviction() {
            self.cause = Some(Waiting { reason: EVICTED.into(), message });
            self.end_within(EVICTION_GRACE_SECONDS);
        } else if self.is_hurried {
            self.end_within(EVICTION_GRACE_SECONDS);
        }
        if self.ending_by.is_some() || self.observed == Observed::NotYet {
            return;
        }
        if self.terminal.is_some() || self.has_finished() {
            self.end_within(self.pod.grace_seconds());
        } else if self.admission.refusal().is_none() && self.is_past_deadline() {
            self.pod_event(Event::normal("DeadlineExceeded", DEADLINE_MESSAGE));
            self.cause = Some(Waiting { reason: "DeadlineExceeded".into(), message: DEADLINE_MESSAGE.into() });
            self.end_within(self.pod.grace_seconds());
        }
    }

    fn is_past_deadline(&mut self) -> bool {
        let Some(seconds) = self.pod.pod_spec().active_deadline_seconds else { return false };
        let is_counting = self.record.dequeued.is_some() || !self.node.provider.queues();
        is_counting && self.timers.reached(self.started_at.plus_seconds(seconds))
    }

    /// Whether the deadline passed only because the backend could not be asked, and the pod had ended well before it.
    fn beat_the_deadline(&self) -> bool {
        let Some(seconds) = self.pod.pod_spec().active_deadline_seconds else { return false };
        let in_time = self.started_at.plus_seconds(seconds.saturating_sub(CLOCK_SKEW_SECONDS));
        let ended_in_time = |app: &TrackedContainer| {
            let finished = app.ended().and_then(|ended| ended.finished_at.as_ref());
            finished.is_some_and(|time| self.timers.now.locate(time.0) < in_time)
        };
        self.cause.as_ref().is_some_and(|cause| cause.message == DEADLINE_MESSAGE) && self.apps().all(ended_in_time)
    }

    fn end_within(&mut self, grace_seconds: i64) {
        let by = self.timers.in_seconds(grace_seconds);
        if self.ending_by.is_none() {
            // A create's back-off is no reason to delay the end.
            self.calls.change_retry = Retry::default();
        }
        self.ending_by = Some(self.ending_by.map_or(by, |earlier| earlier.min(by)));
    }

    fn has_finished(&self) -> bool {
        self.has_run_its_course()
            || self.disruption == Some(Disruption::Final)
            || self.progress.has_ended() && !self.can_try_again()
    }

    /// Whether no app container runs or will run.
    pub(super) fn has_run_its_course(&self) -> bool {
        let policy = self.pod.restart_policy();
        let init_failed =
            self.containers.iter().any(|it| it.role == Role::Init && it.ended().is_some() && !it.succeeded());
        let apps_are_done = self.apps().all(|app| app.ended().is_some() && !app.restarts(policy));
        apps_are_done || init_failed && policy == RestartPolicy::Never
    }

    /// Announces the refusal once, and fails the pod unless that would make its controller loop.
    pub(super) fn refuse(&mut self) {
        let Some(refusal) = self.admission.refusal().cloned() else { return };
        let reason = refusal.reason.to_string();
        let is_stored = self.pod.pod_status().reason.as_ref() == Some(&reason);
        if !is_stored && self.writes.announced.as_ref() != Some(&refusal.message) {
            self.pod_event(Event::warning(&reason, refusal.message.clone()));
            self.actions.push(Action::Notify(Notice::Refused(refusal.clone())));
        }
        if !refusal.leaves_pending(&self.pod) {
            self.terminal = Some(TerminalPhase::Failed);
        }
        self.writes.announced = Some(refusal.message);
    }

    /// Stops what runs, then fixes the terminal phase.
    pub(super) fn wind_down(&mut self) -> Option<Call> {
        let by = self.ending_by?;
        if !self.progress.has_stopped() {
            if self.is_supervised() && self.any_container_runs() {
                self.stop_all(by);
                return self.signal_containers();
            }
            // The backend may yet start a container of a pod that it runs whole.
            let is_live = matches!(self.observed, Observed::Present(state) if state != WorkloadState::Stopped);
            if !self.is_supervised() && is_live && (self.any_container_runs() || !self.has_run_its_course()) {
                self.stop_all(by);
                return self.after_backoff(self.stop_call());
            }
        }
        self.conclude();
        self.clean_up()
    }

    fn stop_call(&self) -> Call {
        // The host has already given supervised containers their grace.
        if self.is_supervised() && !self.any_container_runs() {
            return Call::Stop { grace_seconds: 0 };
        }
        let millis_left = self.ending_by.map_or(0, |by| by.since(self.now()).as_millis());
        Call::Stop { grace_seconds: u32::try_from(millis_left.div_ceil(1000)).unwrap_or(u32::MAX) }
    }

    fn conclude(&mut self) {
        self.end_attempt();
        let withdrawn = self.is_deleting() && !self.apps().all(TrackedContainer::has_run) && !self.has_run_its_course();
        self.end_containers_that_were_next();
        let cut_short = self.cause.as_ref().is_some_and(|cause| !cause.reason.is_empty()) && !self.beat_the_deadline();
        self.terminal = Some(if !cut_short && self.apps().all(TrackedContainer::succeeded) {
            self.cause = None;
            TerminalPhase::Succeeded
        } else if withdrawn {
            TerminalPhase::Withdrawn
        } else {
            TerminalPhase::Failed
        });
    }

    /// As with the kubelet, the containers that were never reached stay waiting.
    fn end_containers_that_were_next(&mut self) {
        let is_init = |container: &TrackedContainer| matches!(container.role, Role::Init | Role::Sidecar);
        let has_passed =
            |init: &TrackedContainer| if init.role == Role::Init { init.succeeded() } else { init.has_run() };
        let initialised = self.apps().any(TrackedContainer::has_run)
            || self.containers.iter().filter(|it| is_init(it)).all(has_passed);
        let first_init = self.containers.iter().position(is_init);
        for (index, container) in self.containers.iter_mut().enumerate() {
            let was_next = container.role == Role::App && initialised || Some(index) == first_init;
            if was_next && !container.has_run() {
                container.abandon(self.timers.now);
            }
        }
    }

    /// Nothing is taken from the backend until the terminal status is stored, so that a crash loses no result.
    pub(super) fn clean_up(&mut self) -> Option<Call> {
        let result_is_safe = self.is_gone() || self.pod.is_terminal();
        if !self.progress.may_be_in_backend() || !result_is_safe {
            return None;
        }
        // As on a kubelet, its files and logs go at once, since they may be what fills the disk.
        if self.was_evicted() {
            return self.after_backoff(Call::Delete);
        }
        // A workload that its backend gave up on, as when provisioning failed, may still start and be billed.
        let cut_short = !self.is_supervised() && self.pod.pod_status().reason.is_some();
        // A supervised one that stopped by itself, as in a reboot, still holds what a stop would free.
        let just_ended = self.is_supervised() && matches!(self.progress, Progress::Ended { .. });
        let is_live = matches!(self.observed, Observed::Present(state) if state != WorkloadState::Stopped || cut_short || just_ended);
        // Someone else, such as the pod garbage collector, may have ended the pod while it still ran.
        let delete_will_do = self.is_deleting() && !self.any_container_runs();
        if is_live && !self.progress.has_stopped() && !delete_will_do {
            self.after_backoff(self.stop_call())
        } else if self.is_deleting() {
            self.after_backoff(Call::Delete)
        } else {
            None
        }
    }

    /// A pod that is being deleted must not stay for ever because its workload cannot be observed.
    pub(super) fn give_up_observing(&mut self) -> Option<Call> {
        let overdue = self.is_deleting() && self.ending_by.is_some_and(|by| by <= self.now());
        if !overdue || self.calls.observe_retry.failures < OBSERVATIONS_BEFORE_GIVING_UP {
            return None;
        }
        if !self.progress.has_stopped() {
            return self.after_backoff(Call::Stop { grace_seconds: 0 });
        }
        self.calls.freshness = Freshness::Stale;
        if self.terminal.is_none() {
            self.conclude();
        }
        self.clean_up()
    }
}
