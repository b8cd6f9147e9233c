//! The request rate of one account, shared by all nodes that use it.

use std::num::NonZeroU32;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::rate::RateLimiter;
use crate::request::Caller;

/// A request waits this long for its turn, so that a short delay does not fail a call half way.
const MAX_WAIT: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct RequestBudget {
    rate: RateLimiter,
    paused_until: Mutex<Option<Instant>>,
}

impl RequestBudget {
    /// The error is how long to stay away.
    pub async fn wait_for_turn(&self, per_minute: NonZeroU32, caller: &dyn Caller) -> Result<(), Duration> {
        let give_up = Instant::now() + MAX_WAIT;
        let mut booked = false;
        loop {
            let paused_until = self.paused_until.lock().filter(|until| *until > Instant::now());
            let delay = match paused_until {
                Some(until) if until > give_up => Err(until - Instant::now()),
                Some(until) => Ok(until - Instant::now()),
                None if booked => return Ok(()),
                None => {
                    booked = true;
                    self.rate.book(per_minute, MAX_WAIT)
                }
            };
            if delay != Ok(Duration::ZERO) {
                caller.throttled("budget");
                tokio::time::sleep(delay?).await;
            }
        }
    }

    /// Pauses everybody for as long as the backend asks.
    pub fn note_retry_after(&self, status: StatusCode, headers: &HeaderMap, caller: &dyn Caller) {
        if status == StatusCode::TOO_MANY_REQUESTS {
            caller.throttled("backend");
        } else if status != StatusCode::SERVICE_UNAVAILABLE {
            return;
        }
        let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        if let Some(pause) = asked.and_then(|value| retry_after(value, Timestamp::now())) {
            let mut paused_until = self.paused_until.lock();
            *paused_until = (*paused_until).max(Some(Instant::now() + pause.min(MAX_PAUSE)));
        }
    }
}

fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    match value.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => DateTimeParser::new().parse_timestamp(value).ok()?.duration_since(now).try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        assert_eq!(retry_after("17", now), Some(Duration::from_secs(17)));
        assert_eq!(retry_after("Thu, 01 Jan 2026 00:01:00 GMT", now), Some(Duration::from_secs(60)));
        assert_eq!(retry_after("Wed, 31 Dec 2025 00:00:00 GMT", now), None);
        assert_eq!(retry_after("soon", now), None);
    }
}
