//! Who owns a node. Times are on one replica's own monotonic clock, so replicas' clocks need not agree.

use std::time::Duration;

pub const RENEW_EVERY: Duration = Duration::from_secs(10);
/// How long an owner may change things, from when it sent a renewal that succeeded.
pub const VALID_FOR: Duration = Duration::from_secs(15);
/// How long a standby must see a Lease unchanged. The gap to `VALID_FOR` lets requests under way land.
pub const TAKE_OVER_AFTER: Duration = Duration::from_secs(17);

/// A node's Lease as it was read.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct LeaseView {
    /// None if the Lease is missing or was released.
    pub owner: Option<String>,
    /// Differs after each renewal.
    pub renewal: String,
    /// A standby that has asked for the node, or to which it was released.
    pub successor: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// Write this replica's name, on condition that the Lease is still as it was read.
    Now,
    /// Ask again at this time, or when the Lease changes.
    NotBefore(Duration),
}

#[derive(Debug)]
pub struct Tenure {
    /// The address that this replica listens on. No two live processes can share it, so a Lease that bears it was
    /// left by one that has ended.
    replica: String,
    seen: Option<(LeaseView, Duration)>,
    valid_until: Duration,
}

impl Tenure {
    pub fn new(replica: String) -> Self {
        Self { replica, seen: None, valid_until: Duration::ZERO }
    }

    pub fn consider(&mut self, lease: &LeaseView, now: Duration) -> Claim {
        const SUCCESSORS_HEAD_START: Duration = Duration::from_secs(2);
        let since = match &self.seen {
            Some((seen, since)) if seen.owner == lease.owner && seen.renewal == lease.renewal => *since,
            _ => self.seen.insert((lease.clone(), now)).1,
        };
        let wait = match (&lease.owner, &lease.successor) {
            (Some(owner), _) if *owner != self.replica => TAKE_OVER_AFTER,
            (None, Some(successor)) if *successor != self.replica => SUCCESSORS_HEAD_START,
            _ => Duration::ZERO,
        };
        if now >= since + wait { Claim::Now } else { Claim::NotBefore(since + wait) }
    }

    /// Counted from when the write was sent, since its reply may have been held up for any time.
    pub fn renewed(&mut self, sent: Duration) {
        self.valid_until = sent + VALID_FOR;
    }

    pub fn give_up(&mut self) {
        self.valid_until = Duration::ZERO;
    }

    pub fn may_change(&self, now: Duration) -> bool {
        now < self.valid_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(owner: Option<&str>, renewal: &str, successor: Option<&str>) -> LeaseView {
        LeaseView { owner: owner.map(Into::into), renewal: renewal.into(), successor: successor.map(Into::into) }
    }

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn a_standby_waits_from_the_last_renewal_that_it_saw() {
        let mut standby = Tenure::new("b".into());
        assert_eq!(standby.consider(&lease(Some("a"), "1", None), seconds(100)), Claim::NotBefore(seconds(117)));
        assert_eq!(standby.consider(&lease(Some("a"), "2", None), seconds(110)), Claim::NotBefore(seconds(127)));
        assert_eq!(standby.consider(&lease(Some("a"), "2", Some("c")), seconds(127)), Claim::Now);
    }

    #[test]
    fn a_released_or_own_lease_is_taken_at_once_unless_promised_to_another() {
        for free in [lease(None, "1", None), lease(Some("b"), "1", None), lease(None, "1", Some("b"))] {
            assert_eq!(Tenure::new("b".into()).consider(&free, seconds(5)), Claim::Now);
        }
        let promised = lease(None, "1", Some("c"));
        assert_eq!(Tenure::new("b".into()).consider(&promised, seconds(5)), Claim::NotBefore(seconds(7)));
    }

    #[test]
    fn an_owner_stops_before_a_standby_may_start() {
        let mut owner = Tenure::new("a".into());
        assert!(!owner.may_change(seconds(0)));
        owner.renewed(seconds(100));
        assert!(owner.may_change(seconds(100) + RENEW_EVERY));
        assert!(!owner.may_change(seconds(100) + TAKE_OVER_AFTER - seconds(1)));
    }
}
