//! Noticing that Batch has put a running task back in its queue.
//!
//! Batch counts the requeues that a user causes, as by shrinking the pool. It also runs a task again when its VM fails,
//! whatever the task's constraints say, and counts that nowhere. So the handle remembers the run that was last seen.

use davit_sdk::Timestamp;
use davit_sdk::time::SECOND;
use serde::{Deserialize, Serialize};

/// A VM takes longer than this to recover. A smaller change is taken for a correction of the same run's start.
const LEAST_GAP: Timestamp = 30 * SECOND;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Runs {
    /// When the run that was last seen began. None once the task has been seen back in the queue.
    started: Option<Timestamp>,
    /// Batch's count, as it was last seen.
    requeues: u32,
    /// The instance number with which containers begin in this run. It is above all those of earlier runs.
    pub first_instance: u32,
    pub highest_instance: u32,
    /// Whether a run has been cut short since the task was made or adopted.
    pub interrupted: bool,
}

#[derive(Clone, Copy)]
pub enum Stage {
    Queued,
    Running(Option<Timestamp>),
    Completed,
}

impl Runs {
    /// For a task that is adopted as it is.
    pub fn after(requeues: u32) -> Self {
        Self { requeues, first_instance: requeues, highest_instance: requeues, ..Self::default() }
    }

    pub fn advance(self, stage: Stage, requeues: u32) -> Self {
        let (started, has_moved) = match (stage, self.started) {
            (Stage::Queued, before) => (None, before.is_some()),
            (Stage::Running(Some(now)), Some(before)) if now > before.saturating_add(LEAST_GAP) => (Some(now), true),
            (Stage::Running(now), _) if requeues > self.requeues => (now, false),
            (Stage::Running(now), before) => (before.or(now), false),
            (Stage::Completed, before) => (before, false),
        };
        let is_new = has_moved || requeues > self.requeues;
        let first_instance = if is_new { self.highest_instance.saturating_add(1) } else { self.first_instance };
        Self {
            started,
            requeues: requeues.max(self.requeues),
            first_instance,
            highest_instance: self.highest_instance.max(first_instance),
            interrupted: self.interrupted || is_new,
        }
    }
}
