//! When each pod is polled, within the provider's budget.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use davit_lifecycle::Pace;
use davit_model::Polling;
use tokio::time::Instant;

/// The budget's split between pods that are changing and pods at rest.
const CHANGING_PERCENT: u64 = 30;
const RESTING_PERCENT: u64 = 70;
const SHORTEST_INTERVAL_MS: u64 = 100;

/// One node's schedule.
pub(super) struct Pacing {
    changing_pods: AtomicU64,
    epoch: Instant,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { changing_pods: AtomicU64::new(0), epoch: Instant::now() }
    }
}

impl Pacing {
    /// Polls that can share a call fall on one grid; others are spread out.
    fn next_poll(&self, interval_ms: u64, can_share_a_call: bool) -> Instant {
        if !can_share_a_call {
            return Instant::now() + Duration::from_millis(interval_ms + fastrand::u64(..=interval_ms / 5));
        }
        let elapsed = u64::try_from(self.epoch.elapsed().as_millis()).unwrap_or(0);
        self.epoch + Duration::from_millis((elapsed / interval_ms + 1) * interval_ms)
    }
}

/// One pod's place in the schedule.
pub(super) struct Poller {
    pace: Pace,
    due: Option<Instant>,
}

impl Default for Poller {
    fn default() -> Self {
        Self { pace: Pace::Never, due: None }
    }
}

impl Poller {
    pub fn set_pace(&mut self, pacing: &Pacing, pace: Pace) {
        if pace == self.pace {
            return;
        }
        if self.pace == Pace::Changing {
            pacing.changing_pods.fetch_sub(1, Relaxed);
        } else if pace == Pace::Changing {
            pacing.changing_pods.fetch_add(1, Relaxed);
        }
        *self = Self { pace, due: None };
    }

    /// Sets the time of the next poll, unless one is set.
    pub fn schedule(&mut self, pacing: &Pacing, polling: &Polling, pods_on_node: usize) {
        if self.due.is_some() {
            return;
        }
        // All count as resting: after a restart, the pods that have yet to be observed soon will be.
        let peers = if self.pace == Pace::Changing { pacing.changing_pods.load(Relaxed) } else { pods_on_node as u64 };
        self.due = interval_ms(polling, self.pace, peers).map(|interval| pacing.next_poll(interval, polling.batch > 1));
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn take_due(&mut self) -> bool {
        self.due.take_if(|due| *due <= Instant::now()).is_some()
    }
}

/// How often each of `pods` at this pace is polled. None for never.
fn interval_ms(polling: &Polling, pace: Pace, pods: u64) -> Option<u64> {
    let (asked_ms, percent) = match pace {
        Pace::Changing => (polling.changing_ms, CHANGING_PERCENT),
        Pace::Resting => (polling.resting_ms, RESTING_PERCENT),
        Pace::Never => return None,
    };
    let within_budget = (pods * 60_000 * 100).checked_div(u64::from(polling.per_minute) * percent).unwrap_or(0);
    (asked_ms > 0).then(|| u64::from(asked_ms).max(SHORTEST_INTERVAL_MS).max(within_budget))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_pods_stays_inside_the_budget() {
        let polling = Polling { changing_ms: 2000, resting_ms: 30_000, batch: 1, per_minute: 150 };
        let polls_per_minute = |pace, pods| pods as f64 * 60_000.0 / interval_ms(&polling, pace, pods).unwrap() as f64;
        for (changing, resting) in [(1, 1), (500, 0), (0, 500), (250, 250), (5000, 5000)] {
            let total = polls_per_minute(Pace::Changing, changing) + polls_per_minute(Pace::Resting, resting);
            assert!(total <= 150.1, "{changing} and {resting} give {total}");
        }
        assert_eq!(interval_ms(&polling, Pace::Changing, 1), Some(2000));
        assert_eq!(interval_ms(&Polling { resting_ms: 0, ..polling }, Pace::Resting, 500), None);
    }
}
