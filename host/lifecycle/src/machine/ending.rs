//! From the moment that a pod must end until nothing of it is left.

use davit_model::{RestartPolicy, Role, Waiting, WorkloadState};

use super::{Call, Known, Machine, Phase};
use crate::PodExt;
use crate::time::{Retry, after_seconds};
use crate::track::{Track, unknown_end};

const DEADLINE_MESSAGE: &str = "Pod was active on the node longer than the specified deadline";
/// The kubelet's grace for a pod whose object has already gone.
const ORPHAN_GRACE_SECONDS: i64 = 1;

impl Machine {
    /// The earliest reason to end sets the time by which all must have stopped; later ones can only bring it forward.
    pub(super) fn notice_ending(&mut self) {
        if self.gone {
            self.end_within(ORPHAN_GRACE_SECONDS);
        } else if self.is_deleting() {
            self.end_within(self.pod.metadata.deletion_grace_period_seconds.unwrap_or(self.pod.grace_seconds()));
        }
        if self.ending_by.is_some() || self.known == Known::Unasked {
            return;
        }
        if self.terminal.is_some() || self.has_finished() {
            self.end_within(self.pod.grace_seconds());
        } else if self.refusal.is_none() && self.deadline().is_some_and(|deadline| self.clock.reached(deadline)) {
            self.pod_event(false, "DeadlineExceeded", DEADLINE_MESSAGE.into());
            self.cause = Some(Waiting { reason: "DeadlineExceeded".into(), message: DEADLINE_MESSAGE.into() });
            self.end_within(self.pod.grace_seconds());
        }
    }

    fn end_within(&mut self, grace_seconds: i64) {
        let by = after_seconds(self.clock.now, grace_seconds);
        if self.ending_by.is_none() {
            // A create's back-off is no reason to delay the end.
            self.calls.change_retry = Retry::default();
        }
        self.ending_by = Some(self.ending_by.map_or(by, |earlier| earlier.min(by)));
    }

    fn has_finished(&self) -> bool {
        self.has_run_its_course() || self.spent && !self.can_try_again()
    }

    /// Whether no app container runs or will run.
    fn has_run_its_course(&self) -> bool {
        let policy = self.pod.restart_policy();
        let init_failed = |track: &Track| track.role == Role::Init && track.ended().is_some() && !track.succeeded();
        policy == RestartPolicy::Never && self.tracks.iter().any(init_failed)
            || self.apps().all(|track| track.ended().is_some() && !track.restarts(policy))
    }

    pub(super) fn refuse(&mut self) -> Option<Call> {
        let refusal = self.refusal.clone()?;
        if self.writes.announced.as_ref() != Some(&refusal.message)
            && self.pod.pod_status().reason.as_ref() != Some(&refusal.reason)
        {
            self.pod_event(true, &refusal.reason, refusal.message.clone());
        }
        if !refusal.holds(&self.pod) {
            self.terminal = Some(Phase::Failed);
        }
        self.writes.announced = Some(refusal.message);
        None
    }

    /// Stops what runs, then fixes the terminal phase.
    pub(super) fn wind_down(&mut self) -> Option<Call> {
        let by = self.ending_by?;
        let exists = matches!(self.known, Known::Present(state) if state != WorkloadState::Stopped);
        let runs = self.tracks.iter().any(Track::is_running);
        if self.supervised() && runs && !self.calls.stopped {
            self.stop_all(by);
            return self.signal_containers();
        }
        // The backend may yet start a container of a pod that it runs whole.
        if !self.supervised() && exists && !self.calls.stopped && (runs || !self.has_run_its_course()) {
            self.stop_all(by);
            return self.change(self.stop_call());
        }
        self.conclude();
        self.clean_up()
    }

    fn stop_call(&self) -> Call {
        let left = self.ending_by.map_or(0, |by| by.duration_since(self.clock.now).as_millis().max(0).unsigned_abs());
        let grace_seconds = u32::try_from(left.div_ceil(1000)).unwrap_or(u32::MAX);
        // The host has already given supervised containers their grace.
        let spent = self.supervised() && !self.tracks.iter().any(Track::is_running);
        Call::Stop { grace_seconds: if spent { 0 } else { grace_seconds } }
    }

    fn conclude(&mut self) {
        let now = self.clock.now;
        self.spend();
        self.withdrawn = self.is_deleting() && !self.apps().all(Track::has_run) && !self.has_run_its_course();
        let is_init = |track: &&Track| matches!(track.role, Role::Init | Role::Sidecar);
        let passed = |track: &Track| if track.role == Role::Init { track.succeeded() } else { track.has_run() };
        let initialised = self.apps().any(Track::has_run) || self.tracks.iter().filter(is_init).all(passed);
        let first_init = self.tracks.iter().position(|track| is_init(&track));
        // As with the kubelet, containers that were never reached stay waiting.
        for (index, track) in self.tracks.iter_mut().enumerate() {
            if !track.has_run() && (track.role == Role::App && initialised || Some(index) == first_init) {
                track.end(&unknown_end(), now);
            }
        }
        let cut_short = self.cause.as_ref().is_some_and(|cause| !cause.reason.is_empty());
        let succeeded = !cut_short && self.apps().all(Track::succeeded);
        if succeeded {
            self.cause = None;
        }
        self.terminal = Some(if succeeded { Phase::Succeeded } else { Phase::Failed });
    }

    /// Nothing is taken from the backend until the terminal status is stored, so that a crash loses no result.
    pub(super) fn clean_up(&mut self) -> Option<Call> {
        if self.is_cleaned_up() || !self.gone && !self.pod.is_terminal() {
            return None;
        }
        // A workload that its backend gave up on, as when provisioning failed, may still start and be billed.
        let cut_short = !self.supervised() && self.pod.pod_status().reason.is_some();
        let exists = matches!(self.known, Known::Present(state) if state != WorkloadState::Stopped || cut_short);
        // Someone else, such as the pod garbage collector, may have ended the pod while it still ran.
        let runs = self.tracks.iter().any(Track::is_running);
        if exists && !self.calls.stopped && (runs || !self.is_deleting()) {
            self.change(self.stop_call())
        } else if self.is_deleting() {
            self.change(Call::Delete)
        } else {
            None
        }
    }

    /// A pod that is being deleted must not stay for ever because its workload cannot be observed.
    pub(super) fn give_up_observing(&mut self) -> Option<Call> {
        let overdue = self.ending_by.is_some_and(|by| by <= self.clock.now);
        if !self.is_deleting() || !overdue || self.calls.observe_retry.failures < 5 {
            return None;
        }
        if !self.calls.stopped {
            return self.change(Call::Stop { grace_seconds: 0 });
        }
        self.calls.unsure = false;
        if self.terminal.is_none() {
            self.conclude();
        }
        self.clean_up()
    }
}
