//! How long to wait after a failure.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::time::Monotonic;

const LONGEST_REQUESTED_DELAY: Duration = Duration::from_secs(3600);
/// Both schedules have reached their longest delay by this many failures.
const LAST_STEP: u32 = 8;

fn nth_delay(first: Duration, longest: Duration, earlier_failures: u32) -> Duration {
    let schedule = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times();
    schedule.build().nth(earlier_failures.min(LAST_STEP) as usize).unwrap_or(longest)
}

/// The kubelet's back-off for crashes and pulls: nothing at first, then 10 s doubling to 300 s.
pub(crate) fn kubelet_backoff(failures: u32) -> Duration {
    match failures.checked_sub(1) {
        Some(earlier) => nth_delay(Duration::from_secs(10), Duration::from_secs(300), earlier),
        None => Duration::ZERO,
    }
}

/// Whole seconds, as Go prints a duration.
pub(crate) fn go_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match seconds / 60 {
        0 => format!("{seconds}s"),
        minutes => format!("{minutes}m{}s", seconds % 60),
    }
}

/// When to try a failed request again: after 0.5 s, doubling to 30 s.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Retry {
    pub failures: u32,
    pub at: Option<Monotonic>,
}

impl Retry {
    /// `requested_ms` is the delay that the backend asked for, which can only lengthen the wait.
    pub fn fail(&mut self, now: Monotonic, requested_ms: Option<u32>) {
        let backoff = nth_delay(Duration::from_millis(500), Duration::from_secs(30), self.failures);
        let requested = Duration::from_millis(requested_ms.unwrap_or(0).into());
        self.at = Some(now.plus(requested.clamp(backoff, LONGEST_REQUESTED_DELAY)));
        self.failures = self.failures.saturating_add(1);
    }

    /// For a call that went well and asked to be repeated. The floor keeps a provider from spinning the host.
    pub fn again(&mut self, now: Monotonic, millis: u32) {
        *self = Self { failures: 0, at: Some(now.plus_millis(millis.clamp(20, 300_000))) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_follows_the_kubelet() {
        let delays = [0, 1, 2, 3, 4, 5, 6, u32::MAX].map(|failures| go_duration(kubelet_backoff(failures)));
        assert_eq!(delays, ["0s", "10s", "20s", "40s", "1m20s", "2m40s", "5m0s", "5m0s"]);
    }
}
