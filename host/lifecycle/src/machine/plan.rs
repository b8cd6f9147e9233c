//! Choosing the next call to the provider.

use davit_model::{RestartPolicy, Role, WorkloadState};

use super::{Action, Call, Calls, Known, Machine};
use crate::record::{Record, Stage};
use crate::time::{after_seconds, kubelet_backoff_seconds};
use crate::track::Track;
use crate::{PodExt, supports};

impl Machine {
    pub(super) fn plan(&mut self) {
        if self.calls.recheck_at.is_some_and(|at| self.clock.reached(at)) {
            (self.calls.recheck_at, self.calls.stale) = (None, self.terminal.is_none());
        }
        self.notice_ending();
        if self.known != Known::Unasked {
            self.run_checks();
        }
        if self.calls.in_flight.is_none()
            && let Some(call) = self.next_call()
        {
            self.touched |= call != Call::Prepare;
            match call {
                Call::Observe => self.calls.stale = false,
                Call::Create => self.calls.create_sent = true,
                Call::UpdateFiles => self.calls.files_stale = false,
                Call::UpdateSpec => self.calls.spec_stale = false,
                _ => {}
            }
            self.calls.in_flight = Some(call.clone());
            self.actions.push(Action::Call(call));
        }
    }

    fn next_call(&mut self) -> Option<Call> {
        if self.calls.unsure {
            return self.observe().or_else(|| self.give_up_observing());
        }
        if let Some(call) = self.fetch_log_tail() {
            return Some(call);
        }
        // Changes come first, so that a backend that reports without pause cannot starve them.
        let change = if self.terminal.is_some() {
            self.clean_up()
        } else if self.ending_by.is_some() {
            self.wind_down()
        } else if self.refusal.is_some() {
            self.refuse()
        } else if self.spent {
            self.replace_attempt()
        } else if self.record.stage != Stage::Created {
            self.create()
        } else {
            self.keep_running()
        };
        change.or_else(|| self.observe())
    }

    fn observe(&mut self) -> Option<Call> {
        let wanted = (self.calls.stale || self.calls.unsure) && !self.calls.deleted;
        (wanted && self.clock.allows(self.calls.observe_retry)).then_some(Call::Observe)
    }

    fn fetch_log_tail(&mut self) -> Option<Call> {
        let track = self.tracks.iter_mut().find(|track| track.wants_log_tail)?;
        track.wants_log_tail = false;
        let earlier = self.record.restarts.get(&track.name).copied().unwrap_or(0);
        Some(Call::LogTail { container: track.name.clone(), instance: track.count.saturating_sub(earlier) })
    }

    /// `call`, unless the last change failed too recently.
    pub(super) fn change(&mut self, call: Call) -> Option<Call> {
        self.clock.allows(self.calls.change_retry).then_some(call)
    }

    fn create(&mut self) -> Option<Call> {
        if !self.clock.allows(self.calls.change_retry) {
            return None;
        }
        let needs_intent = !self.node.provider.profile.deduplicates;
        if needs_intent && self.record.stage == Stage::Planned {
            if !self.calls.prepared {
                return Some(Call::Prepare);
            }
            self.record.stage = Stage::Intended(self.node.term);
        }
        // A later owner must know which attempt to look for, and whether it may already have been sent.
        let must_be_stored = (needs_intent || self.record.attempt > 0) && !self.calls.create_sent;
        let stored = Record::read(self.pod.pod_status()).as_ref() == Some(&self.record) && !self.writes.is_busy();
        (stored || !must_be_stored).then_some(Call::Create)
    }

    fn keep_running(&mut self) -> Option<Call> {
        if self.supervised()
            && self.known == Known::Present(WorkloadState::Active)
            && let Some(call) = self.signal_containers().or_else(|| self.start_containers())
        {
            return Some(call);
        }
        let provider = &self.node.provider;
        let edits = supports(provider, "image-edits") || supports(provider, "ephemeral-containers");
        let added = self.tracks.iter().any(|track| track.role == Role::Ephemeral);
        let edited = self.pod.metadata.generation.is_some_and(|generation| generation > 1);
        let update = if self.calls.spec_stale && !self.supervised() && (edits && edited || added) {
            Call::UpdateSpec
        } else if self.calls.files_stale && provider.capabilities.update {
            Call::UpdateFiles
        } else {
            return None;
        };
        self.clock.allows(self.calls.update_retry).then_some(update)
    }

    /// Whether a spent attempt is to be followed by another.
    pub(super) fn can_try_again(&self) -> bool {
        let policy = self.pod.restart_policy();
        let backend_ended_it = matches!(self.known, Known::Present(_)) && self.node.provider.profile.backend_restarts;
        let would_rerun = policy == RestartPolicy::OnFailure && self.apps().any(Track::succeeded);
        policy != RestartPolicy::Never && (self.supervised() || !backend_ended_it && !would_rerun)
    }

    /// Exit codes are published before their evidence is deleted, and the old attempt is gone before the next begins.
    fn replace_attempt(&mut self) -> Option<Call> {
        if !self.calls.deleted {
            let due = self.supervised() || self.whole_pod_is_due();
            return (due && self.is_published()).then(|| self.change(Call::Delete)).flatten();
        }
        self.pod_event(false, "SandboxChanged", "Pod sandbox changed, it will be killed and re-created.".into());
        let restarts = self.tracks.iter().filter(|_| !self.supervised());
        self.record = Record {
            attempt: self.record.attempt.saturating_add(1),
            restarts: restarts.map(|track| (track.name.clone(), track.next_instance())).collect(),
            ..Record::default()
        };
        (self.spent, self.cause, self.calls) = (false, None, Calls::default());
        self.ips.clear();
        for track in &mut self.tracks {
            track.outdated = track.has_run();
        }
        self.create()
    }

    fn whole_pod_is_due(&mut self) -> bool {
        let ended: Vec<_> =
            (0..self.tracks.len()).filter(|index| self.tracks[*index].restarts(self.pod.restart_policy())).collect();
        if ended.is_empty() {
            // Nothing ran, so there is no crash to count; the attempts themselves must back off.
            let delay = kubelet_backoff_seconds(self.record.attempt.saturating_add(1));
            let since = *self.calls.spent_at.get_or_insert(self.clock.now);
            return self.clock.reached(after_seconds(since, delay));
        }
        ended.into_iter().filter(|index| !self.has_backed_off(*index)).count() == 0
    }
}
