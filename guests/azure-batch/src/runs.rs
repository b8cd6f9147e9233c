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
    /// The requeues that Batch did not count.
    recoveries: u32,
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
        Self { requeues, ..Self::default() }
    }

    pub fn advance(self, stage: Stage, requeues: u32) -> Self {
        let (started, has_moved) = match (stage, self.started) {
            (Stage::Queued, before) => (None, before.is_some()),
            (Stage::Running(Some(now)), Some(before)) if now > before.saturating_add(LEAST_GAP) => (Some(now), true),
            (Stage::Running(now), _) if requeues > self.requeues => (now, false),
            (Stage::Running(now), before) => (before.or(now), false),
            (Stage::Completed, before) => (before, false),
        };
        let is_counted = requeues > self.requeues;
        Self {
            started,
            requeues: requeues.max(self.requeues),
            recoveries: self.recoveries.saturating_add((has_moved && !is_counted).into()),
            interrupted: self.interrupted || has_moved || is_counted,
        }
    }

    /// How many runs came before the present one.
    pub fn earlier(self) -> u32 {
        self.requeues.saturating_add(self.recoveries)
    }
}
