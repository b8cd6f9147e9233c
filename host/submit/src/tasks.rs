//! Where each task of a run stands.

use std::fmt;

use serde::Serialize;

use crate::attempt::{Attempt, Outcome, State};

const BAR_WIDTH: usize = 20;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Waiting,
    Running,
    /// An attempt has ended, and the Job may make another.
    Between,
    Ended,
}

#[derive(Clone, Default)]
pub struct Task {
    /// The last round that has this task. What earlier ones say of it no longer counts.
    pub round: usize,
    pub phase: Phase,
    pub has_started: bool,
    /// Of the last attempt that ended, with its pod.
    pub outcome: Option<Outcome>,
    pub pod: Option<String>,
    attempt: u32,
}

impl Task {
    pub fn result(&self) -> Option<&Outcome> {
        self.outcome.as_ref().filter(|_| self.phase == Phase::Ended)
    }

    /// False if that is no news. Pods are listed in any order, and a task that has ended stays so.
    pub fn observe(&mut self, attempt: &Attempt, retries: u32) -> bool {
        let phase = match &attempt.state {
            State::Waiting(_) | State::Stuck(_) => Phase::Waiting,
            State::Running => Phase::Running,
            State::Ended(_) if attempt.is_last(retries) => Phase::Ended,
            State::Ended(_) => Phase::Between,
        };
        self.has_started |= attempt.has_log();
        let is_stale = phase != Phase::Ended && attempt.number < self.attempt;
        if self.phase == Phase::Ended || is_stale || (attempt.number, phase) == (self.attempt, self.phase) {
            return false;
        }
        (self.attempt, self.phase) = (attempt.number, phase);
        if let State::Ended(outcome) = &attempt.state {
            (self.outcome, self.pod) = (Some(outcome.clone()), Some(attempt.pod.clone()));
        }
        true
    }

    /// Takes the Job's word for a task whose last pod is deleted. False if that is no news.
    pub fn settle(&mut self, succeeded: bool) -> bool {
        if self.phase == Phase::Ended {
            return false;
        }
        if self.phase != Phase::Between || self.outcome.as_ref().is_none_or(|last| last.succeeded != succeeded) {
            let success = Outcome { succeeded, exit_code: Some(0), reason: None };
            self.outcome =
                Some(if succeeded { success } else { Outcome::lost("its pod went before its result was seen") });
            self.pod = None;
        }
        self.phase = Phase::Ended;
        true
    }

    pub fn in_round(round: usize) -> Self {
        Self { round, ..Self::default() }
    }
}

#[derive(Default, PartialEq, Serialize)]
pub struct Progress {
    total: usize,
    succeeded: usize,
    failed: usize,
    running: usize,
    waiting: usize,
}

impl Progress {
    pub fn of(tasks: &[Task]) -> Self {
        let mut progress = Self { total: tasks.len(), ..Self::default() };
        for task in tasks {
            *match task.result() {
                Some(outcome) if outcome.succeeded => &mut progress.succeeded,
                Some(_) => &mut progress.failed,
                None if task.phase == Phase::Running => &mut progress.running,
                None => &mut progress.waiting,
            } += 1;
        }
        progress
    }

    pub fn bar(&self) -> String {
        let done = "#".repeat((self.succeeded + self.failed) * BAR_WIDTH / self.total.max(1));
        format!("[{done:-<BAR_WIDTH$}] {self}")
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { total, succeeded, failed, running, waiting } = self;
        write!(out, "{succeeded}/{total} succeeded, {failed} failed, {running} running, {waiting} waiting")
    }
}
