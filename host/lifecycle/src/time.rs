//! The two clocks, and time arithmetic that no pod or backend can overflow.
//!
//! Every timer runs on the monotonic clock, so that setting the machine's clock neither fires nor stalls one. The wall
//! clock only dates what goes into a status.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// A reading of the monotonic clock, counted from any fixed point.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Monotonic(SignedDuration);

impl Monotonic {
    pub fn from_elapsed(elapsed: Duration) -> Self {
        Self(elapsed.try_into().unwrap_or(SignedDuration::MAX))
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0).try_into().unwrap_or_default()
    }

    pub(crate) fn plus(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(Self::from_elapsed(delay).0))
    }

    pub(crate) fn plus_seconds(self, seconds: impl Into<i64>) -> Self {
        Self(self.0.saturating_add(SignedDuration::from_secs(seconds.into().max(0))))
    }

    pub(crate) fn plus_millis(self, millis: u32) -> Self {
        self.plus(Duration::from_millis(millis.into()))
    }
}

/// The present on both clocks.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub monotonic: Monotonic,
    pub wall: Timestamp,
}

impl Now {
    /// Where a past date falls on the monotonic clock. A date from a clock that runs ahead counts as now.
    pub(crate) fn locate(self, date: Timestamp) -> Monotonic {
        let age = self.wall.duration_since(date).max(SignedDuration::ZERO);
        Monotonic(self.monotonic.0.saturating_sub(age))
    }
}

pub(crate) fn from_nanos(nanos: u64) -> Timestamp {
    Timestamp::from_nanosecond(nanos.into()).unwrap_or(Timestamp::MAX)
}

/// The API server keeps whole seconds, so anything finer would never compare equal to what it stored.
pub(crate) fn api_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// The present, and the earliest later time that anything is waiting for.
#[derive(Debug)]
pub(crate) struct Timers {
    pub now: Now,
    pub next: Option<Monotonic>,
}

impl Timers {
    pub fn at(now: Now) -> Self {
        Self { now, next: None }
    }

    pub fn in_seconds(&self, seconds: impl Into<i64>) -> Monotonic {
        self.now.monotonic.plus_seconds(seconds)
    }

    /// Asks for the machine to be polled again at `time`.
    pub fn wake_at(&mut self, time: Monotonic) {
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
    }

    /// Whether `time` has come. If not, the machine is polled again when it does.
    pub fn reached(&mut self, time: Monotonic) -> bool {
        let reached = time <= self.now.monotonic;
        if !reached {
            self.wake_at(time);
        }
        reached
    }

    /// As `reached`, where none means that there is nothing to wait for.
    pub fn is_due(&mut self, time: Option<Monotonic>) -> bool {
        time.is_none_or(|time| self.reached(time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn huge_periods_saturate() {
        let start = Monotonic::from_elapsed(Duration::from_secs(5));
        assert_eq!(start.plus_seconds(i64::MAX), Monotonic(SignedDuration::MAX));
        assert_eq!(start.plus(Duration::MAX), Monotonic(SignedDuration::MAX));
    }
}
