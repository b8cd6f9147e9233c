//! When each pod is polled, within the provider's budget.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use davit_lifecycle::Pace;
use davit_model::Polling;
use tokio::time::Instant;

use super::Term;

/// The budget's split, in percent, between pods that are changing and pods at rest.
const SHARES: [u64; 2] = [30, 70];

pub(super) struct Pacing {
    /// How many pods are changing, and how many resting.
    counts: [AtomicU64; 2],
    epoch: Instant,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { counts: Default::default(), epoch: Instant::now() }
    }
}

/// One pod's place in the schedule.
#[derive(Default)]
pub(super) struct Poller {
    /// An index into the counts; none if the pod is not polled.
    class: Option<usize>,
    due: Option<Instant>,
}

impl Poller {
    pub fn set_pace(&mut self, term: &Term, pace: Pace) {
        let class = [Pace::Changing, Pace::Resting].iter().position(|known| *known == pace);
        let counts = &term.pacing.counts;
        if class != self.class {
            self.class.map(|old| counts[old].fetch_sub(1, Relaxed));
            class.map(|new| counts[new].fetch_add(1, Relaxed));
            (self.class, self.due) = (class, None);
        }
        if let (Some(class), None) = (class, self.due) {
            let polling = term.provider().profile.polling;
            // After a restart, the pods that have yet to be observed will soon be resting too.
            let all = u64::try_from(term.node.slots.count()).unwrap_or(u64::MAX);
            let interval =
                interval_ms(&polling, class, if pace == Pace::Resting { all } else { counts[class].load(Relaxed) });
            self.due = (interval > 0).then(|| term.pacing.next(interval, polling.batch > 1));
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn take_due(&mut self) -> bool {
        self.due.take_if(|due| *due <= Instant::now()).is_some()
    }
}

impl Pacing {
    /// Polls that can share a call fall on one grid; others are spread out.
    fn next(&self, interval_ms: u64, aligned: bool) -> Instant {
        if !aligned {
            return Instant::now() + Duration::from_millis(interval_ms + fastrand::u64(..=interval_ms / 5));
        }
        let elapsed = u64::try_from(self.epoch.elapsed().as_millis()).unwrap_or(0);
        self.epoch + Duration::from_millis((elapsed / interval_ms + 1) * interval_ms)
    }
}

/// Zero for never.
fn interval_ms(polling: &Polling, class: usize, pods: u64) -> u64 {
    const SHORTEST_MS: u64 = 100;
    let asked = u64::from([polling.changing_ms, polling.resting_ms][class]);
    let within_budget = (pods * 60_000 * 100).checked_div(u64::from(polling.per_minute) * SHARES[class]);
    if asked == 0 { 0 } else { asked.max(SHORTEST_MS).max(within_budget.unwrap_or(0)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_pods_stays_inside_the_budget() {
        let polling = Polling { changing_ms: 2000, resting_ms: 30_000, batch: 1, per_minute: 150 };
        for pods in [[1, 1], [500, 0], [0, 500], [250, 250], [5000, 5000]] {
            let per_minute: f64 = (0..2)
                .map(|class| pods[class] as f64 * 60_000.0 / interval_ms(&polling, class, pods[class]) as f64)
                .sum();
            assert!(per_minute <= 150.1, "{pods:?} gives {per_minute}");
        }
        assert_eq!(interval_ms(&polling, 0, 1), 2000);
        assert_eq!(interval_ms(&Polling { resting_ms: 0, ..polling }, 1, 500), 0);
    }
}
