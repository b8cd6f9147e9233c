//! A rate with bursts, kept as the time at which all that was allowed will have been paid for.

use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// This much of a minute's allowance may be used at once.
const BURST: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct RateLimiter(Mutex<Option<Instant>>);

impl RateLimiter {
    /// Books a turn and says how far off it is. One that is further off than `max_wait` is an error, and not booked.
    pub fn book(&self, per_minute: NonZeroU32, max_wait: Duration) -> Result<Duration, Duration> {
        let now = Instant::now();
        let mut paid_at = self.0.lock();
        let owed = paid_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        let delay = owed.saturating_sub(BURST);
        if delay > max_wait {
            return Err(delay);
        }
        *paid_at = Some(now + owed + Duration::from_secs(60) / per_minute.get());
        Ok(delay)
    }

    pub fn allow(&self, per_minute: NonZeroU32) -> bool {
        self.book(per_minute, Duration::ZERO).is_ok()
    }

    pub async fn wait(&self, per_minute: NonZeroU32) {
        let (Ok(delay) | Err(delay)) = self.book(per_minute, BURST);
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_later_turns_are_spaced() {
        let (rate, per_minute) = (RateLimiter::default(), NonZeroU32::new(4).unwrap());
        assert_eq!((0..100).filter(|_| rate.allow(per_minute)).count(), 2);
        let first = rate.book(per_minute, Duration::MAX).unwrap();
        let second = rate.book(per_minute, Duration::ZERO).unwrap_err();
        assert!(first <= BURST && second > BURST, "{first:?} {second:?}");
    }
}
