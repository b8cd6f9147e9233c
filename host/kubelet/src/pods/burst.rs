//! In a burst, pods move in groups, which takes less CPU time than waking for each.

use std::time::Duration;

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::task_tracker::{TaskTracker, TaskTrackerToken};

/// Pods that come one after another are no burst, however fast, since there would be nothing to gather.
const OVERLAPPING_WRITES: usize = 4;
const LASTS: Duration = Duration::from_millis(250);
const LULL: Duration = Duration::from_millis(1);
/// A longer pause saves little more.
const GATHER_FOR: Duration = Duration::from_millis(60);

/// Each node has its own, so that one node's burst delays no other.
#[derive(Default)]
pub(super) struct Burst {
    writes: TaskTracker,
    last_overlap: Mutex<Option<Instant>>,
}

impl Burst {
    /// The write is under way until the token is dropped.
    pub fn begin_write(&self) -> TaskTrackerToken {
        let token = self.writes.token();
        if self.writes.len() >= OVERLAPPING_WRITES {
            *self.last_overlap.lock() = Some(Instant::now());
        }
        token
    }

    /// In a burst, pauses after each lull.
    pub async fn next<S: Stream + Unpin>(&self, events: &mut S) -> Option<S::Item> {
        if self.last_overlap.lock().is_some_and(|at| at.elapsed() < LASTS) {
            match timeout(LULL, events.next()).await {
                Ok(event) => return event,
                Err(_) => sleep(GATHER_FOR).await,
            }
        }
        events.next().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writes_that_overlap_make_a_burst() {
        let burst = Burst::default();
        for _ in 0..100 {
            let _under_way = burst.begin_write();
        }
        assert!(burst.last_overlap.lock().is_none());
        let _under_way = [(); OVERLAPPING_WRITES].map(|()| burst.begin_write());
        assert!(burst.last_overlap.lock().is_some());
    }
}
