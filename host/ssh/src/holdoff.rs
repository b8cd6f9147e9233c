//! How long to stay away from a server after a failure. Sites ban an address that keeps failing to sign in.

use std::time::Duration;

use davit_model::{Error, ErrorKind};
use tokio::time::Instant;

const SHORT: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(30));
/// Well under fail2ban's default of five failures in ten minutes.
const LONG: (Duration, Duration) = (Duration::from_secs(300), Duration::from_secs(4 * 3600));
/// Some servers refuse an account by hanging up, which looks like a broken connection until it keeps happening.
const HANG_UPS_AS_REFUSAL: u32 = 3;

/// Why there is no connection.
#[derive(Debug)]
pub(crate) enum Failure {
    /// A key file, the agent or the address is wrong, and no server was asked.
    Unusable(String),
    Unreachable(String),
    /// The connection ended during the sign-in.
    HungUp(String),
    /// The server refused our keys, or we refused its key.
    Refused(String),
}

/// `K` is whatever the operator changes in order to mend a failure.
pub(crate) struct Holdoff<K> {
    failures: u32,
    hang_ups: u32,
    refusals: u32,
    held: Option<(Instant, K, Error)>,
}

impl<K: PartialEq> Holdoff<K> {
    pub fn new() -> Self {
        Self { failures: 0, hang_ups: 0, refusals: 0, held: None }
    }

    /// The last failure, for as long as it is too soon to try again with these keys.
    pub fn holds(&self, keys: &K, now: Instant) -> Option<Error> {
        let (until, _, error) = self.held.as_ref().filter(|(until, then, _)| now < *until && then == keys)?;
        Some(Error { retry_after_ms: Some(milliseconds((*until - now).min(SHORT.1))), ..error.clone() })
    }

    pub fn fail(&mut self, failure: Failure, keys: K, now: Instant) -> Error {
        self.hang_ups = if matches!(failure, Failure::HungUp(_)) { self.hang_ups + 1 } else { 0 };
        let (pause, error) = match failure {
            Failure::Unusable(why) => (grow(&mut self.failures, SHORT), Error::new(ErrorKind::Denied, why)),
            Failure::Unreachable(why) => (grow(&mut self.failures, SHORT), Error::new(ErrorKind::Unavailable, why)),
            Failure::HungUp(why) if self.hang_ups < HANG_UPS_AS_REFUSAL => {
                (grow(&mut self.failures, SHORT), Error::new(ErrorKind::Unavailable, why))
            }
            Failure::HungUp(why) | Failure::Refused(why) => {
                let pause = grow(&mut self.refusals, LONG);
                let minutes = pause.as_secs() / 60;
                let message =
                    format!("{why}. Davit waits {minutes} minutes before it tries again, unless its keys change");
                (pause, Error::new(ErrorKind::Denied, message))
            }
        };
        self.held = Some((now + pause, keys, error.clone()));
        error
    }
}

fn grow(count: &mut u32, (first, longest): (Duration, Duration)) -> Duration {
    let pause = first.saturating_mul(2_u32.saturating_pow(*count)).min(longest);
    *count = count.saturating_add(1);
    pause
}

fn milliseconds(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a client that asks each second gets to try.
    fn attempts(failure: fn(String) -> Failure, seconds: u64) -> Vec<u64> {
        let (mut holdoff, start) = (Holdoff::new(), Instant::now());
        let mut tries = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            holdoff.holds(&(), now).is_none().then(|| holdoff.fail(failure(String::new()), (), now)).is_some()
        };
        (0..seconds).filter(|second| tries(second)).collect()
    }

    #[test]
    fn a_refused_sign_in_is_tried_eleven_times_in_a_day() {
        let attempts = attempts(Failure::Refused, 86_400);
        assert_eq!((&attempts[..4], attempts.len()), (&[0, 300, 900, 2100][..], 11));
    }

    #[test]
    fn an_outage_is_tried_twice_a_minute() {
        assert_eq!(attempts(Failure::Unreachable, 100), [0, 1, 2, 3, 5, 9, 17, 33, 63, 93]);
    }

    #[test]
    fn a_server_that_keeps_hanging_up_counts_as_refusing() {
        assert_eq!(attempts(Failure::HungUp, 400), [0, 1, 2, 302]);
    }

    #[test]
    fn new_keys_are_tried_at_once() {
        let (mut holdoff, now) = (Holdoff::new(), Instant::now());
        holdoff.fail(Failure::Refused("no".into()), "old", now);
        assert_eq!(holdoff.holds(&"old", now).unwrap().kind, ErrorKind::Denied);
        assert!(holdoff.holds(&"new", now).is_none());
    }
}
