//! The request rate of one account, shared by all nodes that use it.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::rate::RateLimiter;
use crate::request::Caller;

/// A request waits this long for its turn, so that a short delay does not fail a call half way.
const MAX_WAIT: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// Guests choose their paths, so past this many pauses a new one covers its whole method.
const MAX_PAUSES: usize = 64;
const LONGEST_ACTION: usize = 64;

/// The requests that one `Retry-After` holds back. Clouds throttle reads, writes and deletes apart, and a refused
/// create must not keep what is being billed from being stopped or deleted.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct RequestKind {
    method: Method,
    /// The last segment of a POST's path, which says what it does, such as `tasks` or `terminate`.
    action: Option<String>,
}

impl RequestKind {
    pub fn of(method: &Method, path: &str) -> Self {
        let action = path.rsplit('/').next().filter(|action| method == Method::POST && action.len() <= LONGEST_ACTION);
        let method = if method.is_safe() { Method::GET } else { method.clone() };
        Self { method, action: action.map(str::to_owned) }
    }

    fn whole_method(&self) -> Self {
        Self { method: self.method.clone(), action: None }
    }
}

#[derive(Default)]
pub(crate) struct RequestBudget {
    rate: RateLimiter,
    paused_until: Mutex<HashMap<RequestKind, Instant>>,
}

impl RequestBudget {
    /// The error is how long to stay away.
    pub async fn wait_for_turn(
        &self,
        kind: &RequestKind,
        per_minute: NonZeroU32,
        caller: &dyn Caller,
    ) -> Result<(), Duration> {
        let give_up = Instant::now() + MAX_WAIT;
        let mut booked = false;
        loop {
            let delay = match self.end_of_pause(kind) {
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

    fn end_of_pause(&self, kind: &RequestKind) -> Option<Instant> {
        let pauses = self.paused_until.lock();
        pauses.get(kind).max(pauses.get(&kind.whole_method())).copied().filter(|until| *until > Instant::now())
    }

    fn pause(&self, kind: RequestKind, length: Duration) {
        let (now, mut pauses) = (Instant::now(), self.paused_until.lock());
        pauses.retain(|_, until| *until > now);
        let kind = if pauses.len() < MAX_PAUSES { kind } else { kind.whole_method() };
        let until = pauses.entry(kind).or_insert(now);
        *until = (*until).max(now + length.min(MAX_PAUSE));
    }

    /// Pauses everybody's requests of this kind for as long as the backend asks.
    pub fn note_retry_after(&self, kind: RequestKind, status: StatusCode, headers: &HeaderMap, caller: &dyn Caller) {
        if status == StatusCode::TOO_MANY_REQUESTS {
            caller.throttled("backend");
        } else if status != StatusCode::SERVICE_UNAVAILABLE {
            return;
        }
        let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        if let Some(pause) = asked.and_then(|value| retry_after(value, Timestamp::now())) {
            self.pause(kind, pause);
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
    fn a_pause_holds_back_only_its_own_kind_of_request() {
        let kind = |request: &str| {
            let (method, path) = request.split_once(' ').unwrap();
            RequestKind::of(&method.parse().unwrap(), path)
        };
        for (refused, held, free) in [
            ("PUT /groups/a", "PUT /groups/b", &["GET /groups/a", "DELETE /groups/a", "POST /groups/a/stop"][..]),
            ("POST /jobs/a/tasks", "POST /jobs/b/tasks", &["POST /jobs/a/tasks/t/terminate"]),
            ("GET /groups", "HEAD /files/a", &["DELETE /groups/a"]),
        ] {
            let budget = RequestBudget::default();
            budget.pause(kind(refused), Duration::from_secs(300));
            assert!(budget.end_of_pause(&kind(held)).is_some(), "{held}");
            assert!(free.iter().all(|request| budget.end_of_pause(&kind(request)).is_none()), "{refused}");
        }

        let budget = RequestBudget::default();
        (0..1000).for_each(|number| budget.pause(kind(&format!("POST /{number}")), Duration::from_secs(300)));
        assert_eq!(budget.paused_until.lock().len(), MAX_PAUSES + 1);
        assert!(budget.end_of_pause(&kind("POST /any")).is_some());
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        assert_eq!(retry_after("17", now), Some(Duration::from_secs(17)));
        assert_eq!(retry_after("Thu, 01 Jan 2026 00:01:00 GMT", now), Some(Duration::from_secs(60)));
        assert_eq!(retry_after("Wed, 31 Dec 2025 00:00:00 GMT", now), None);
        assert_eq!(retry_after("soon", now), None);
    }
}
