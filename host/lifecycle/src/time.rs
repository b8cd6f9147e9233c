//! Time arithmetic that no pod or backend can overflow.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub(crate) fn after_seconds(from: Timestamp, seconds: impl Into<i64>) -> Timestamp {
    from.checked_add(SignedDuration::from_secs(seconds.into().max(0))).unwrap_or(Timestamp::MAX)
}

pub(crate) fn after_millis(from: Timestamp, millis: u32) -> Timestamp {
    from.checked_add(SignedDuration::from_millis(millis.into())).unwrap_or(Timestamp::MAX)
}

pub(crate) fn from_nanos(nanos: u64) -> Timestamp {
    Timestamp::from_nanosecond(nanos.into()).unwrap_or(Timestamp::MAX)
}

/// The API server keeps whole seconds, so anything finer would never compare equal to what it stored.
pub(crate) fn api_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// The kubelet's back-off for crashes and pulls: nothing at first, then 10 s doubling to 300 s.
pub(crate) fn kubelet_backoff_seconds(failures: u32) -> u32 {
    failures.checked_sub(1).map_or(0, |doublings| (10 << doublings.min(5)).min(300))
}

/// A number of seconds as Go prints a duration.
pub(crate) fn go_duration(seconds: u32) -> String {
    match seconds / 60 {
        0 => format!("{seconds}s"),
        minutes => format!("{minutes}m{}s", seconds % 60),
    }
}

/// When to try a failed request again: after 0.5 s, doubling to 30 s.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Retry {
    pub failures: u32,
    pub at: Option<Timestamp>,
}

impl Retry {
    pub fn fail(&mut self, now: Timestamp, asked_ms: Option<u32>) {
        const LONGEST_ASKED_MS: u32 = 3_600_000;
        let backoff = (500 << self.failures.min(6)).min(30_000);
        self.at = Some(after_millis(now, asked_ms.unwrap_or(0).clamp(backoff, LONGEST_ASKED_MS)));
        self.failures = self.failures.saturating_add(1);
    }

    /// For a call that went well and asked to be repeated. The floor keeps a provider from spinning the host.
    pub fn again(&mut self, now: Timestamp, millis: u32) {
        *self = Self { failures: 0, at: Some(after_millis(now, millis.clamp(20, 300_000))) };
    }
}

/// The present, and the earliest later moment that anything has waited for.
#[derive(Debug)]
pub(crate) struct Clock {
    pub now: Timestamp,
    pub wake: Option<Timestamp>,
}

impl Clock {
    /// Whether `time` has come. If not, the machine is polled again when it does.
    pub fn reached(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    pub fn allows(&mut self, retry: Retry) -> bool {
        retry.at.is_none_or(|at| self.reached(at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_follows_the_kubelet() {
        let delays = [0, 1, 2, 3, 4, 5, 6, u32::MAX].map(|failures| go_duration(kubelet_backoff_seconds(failures)));
        assert_eq!(delays, ["0s", "10s", "20s", "40s", "1m20s", "2m40s", "5m0s", "5m0s"]);
    }

    #[test]
    fn huge_periods_saturate() {
        assert_eq!(after_seconds(Timestamp::UNIX_EPOCH, i64::MAX), Timestamp::MAX);
    }
}
