//! A node's latest problems, for the log and for `davit status`.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::Serialize;

const KEPT: usize = 10;
/// A problem that comes again within this time is not logged again.
const REPEATS_WITHIN: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Clone, Serialize)]
pub struct RecentError {
    pub time: Timestamp,
    pub message: String,
}

#[derive(Default)]
pub(crate) struct RecentErrors(Mutex<VecDeque<RecentError>>);

impl RecentErrors {
    pub fn note(&self, message: String) {
        let mut errors = self.0.lock();
        let now = Timestamp::now();
        let earlier = errors.iter().position(|error| error.message == message).and_then(|index| errors.remove(index));
        if earlier.is_some_and(|earlier| now.duration_since(earlier.time) < REPEATS_WITHIN) {
            tracing::debug!("{message}");
        } else {
            tracing::warn!("{message}");
        }
        if errors.len() == KEPT {
            errors.pop_front();
        }
        errors.push_back(RecentError { time: now, message });
    }

    pub fn list(&self) -> Vec<RecentError> {
        self.0.lock().iter().cloned().collect()
    }
}
