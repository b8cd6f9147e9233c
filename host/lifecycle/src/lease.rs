//! Who owns a node. Times are on one replica's own monotonic clock, so replicas' clocks need not agree.

use std::time::Duration;

pub const RENEW_EVERY: Duration = Duration::from_secs(10);
/// How long an owner may change things, from when it sent a renewal that succeeded.
pub const VALID_FOR: Duration = Duration::from_secs(15);
/// How long a standby must see a Lease unchanged. The gap to `VALID_FOR` lets requests under way land.
pub const TAKE_OVER_AFTER: Duration = Duration::from_secs(17);
/// How long a released Lease is left to the replica that asked for it.
const SUCCESSORS_HEAD_START: Duration = Duration::from_secs(2);

/// Names one process. The address alone would not, since a cloned machine has the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReplicaId {
    /// Where it serves the kubelet API.
    pub address: String,
    /// Different for each process. None in a Lease that release 0.1.0 wrote.
    pub process: Option<String>,
}

/// A node's Lease as it was read.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct LeaseView {
    /// None if the Lease is missing or was released.
    pub owner: Option<ReplicaId>,
    /// Differs after each renewal.
    pub renewal: String,
    /// The address of a standby that has asked for the node, or to which it was released.
    pub successor: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// Write this replica's ID, on condition that the Lease is still as it was read.
    Now,
    /// Ask again at this time, or when the Lease changes.
    NotBefore(Duration),
}

/// What a replica may do for a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Authority {
    /// Another replica may own the node, so nothing may be changed.
    None,
    /// The API server is away, and no other replica can reach the backend. Workloads that exist are kept running, but
    /// none is created or deleted, because the pods may have changed unseen.
    Offline,
    /// The Lease is valid.
    Full,
}

/// One replica's hold on one node's Lease.
#[derive(Debug)]
pub struct LeaseHolder {
    me: ReplicaId,
    /// The Lease as it was last read, and when it was first seen like that.
    seen: Option<(LeaseView, Duration)>,
    valid_until: Duration,
    failed_renewals: u32,
    offline_until: Duration,
}

impl LeaseHolder {
    pub fn new(me: ReplicaId) -> Self {
        Self { me, seen: None, valid_until: Duration::ZERO, failed_renewals: 0, offline_until: Duration::ZERO }
    }

    pub fn id(&self) -> &ReplicaId {
        &self.me
    }

    /// When a standby may take the Lease. `has_ended` must say yes only of a process that is proved to have ended.
    pub fn consider(&mut self, lease: &LeaseView, now: Duration, has_ended: impl FnOnce(&ReplicaId) -> bool) -> Claim {
        let unchanged_since = match &self.seen {
            Some((seen, since)) if seen.owner == lease.owner && seen.renewal == lease.renewal => *since,
            _ => now,
        };
        self.seen = Some((lease.clone(), unchanged_since));
        let wait = match (&lease.owner, &lease.successor) {
            (Some(owner), _) => {
                let is_my_predecessor = owner.address == self.me.address && (*owner == self.me || has_ended(owner));
                if is_my_predecessor { Duration::ZERO } else { TAKE_OVER_AFTER }
            }
            (None, Some(successor)) if *successor != self.me.address => SUCCESSORS_HEAD_START,
            (None, _) => Duration::ZERO,
        };
        let due = unchanged_since + wait;
        if now >= due { Claim::Now } else { Claim::NotBefore(due) }
    }

    /// The Lease could not be read. If the owner could not reach it either, its silence meanwhile proves nothing.
    pub fn read_failed(&mut self) {
        self.seen = None;
    }

    /// Counted from when the write was sent, since its reply may have been held up for any time.
    pub fn renewed(&mut self, sent: Duration) {
        self.give_up();
        self.valid_until = sent + VALID_FOR;
    }

    /// An owner's renewal, sent at `sent`, did not get through. It takes two to show that the API server is away: one
    /// also fails when the process wakes from a pause, and by then another replica may well own the node.
    pub fn renewal_failed(&mut self, sent: Duration) {
        self.failed_renewals = self.failed_renewals.saturating_add(1);
        if self.failed_renewals > 1 {
            self.offline_until = sent + VALID_FOR;
        }
    }

    pub fn give_up(&mut self) {
        self.valid_until = Duration::ZERO;
        self.offline_until = Duration::ZERO;
        self.failed_renewals = 0;
    }

    /// `sole_replica` says that no other replica can reach the backend.
    pub fn authority(&self, now: Duration, sole_replica: bool) -> Authority {
        if now < self.valid_until {
            Authority::Full
        } else if sole_replica && now < self.offline_until {
            Authority::Offline
        } else {
            Authority::None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(address: &str, process: &str) -> ReplicaId {
        ReplicaId { address: address.into(), process: Some(process.into()) }
    }

    fn lease(owner: Option<ReplicaId>, renewal: &str, successor: Option<&str>) -> LeaseView {
        LeaseView { owner, renewal: renewal.into(), successor: successor.map(Into::into) }
    }

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn a_standby_waits_from_the_last_renewal_that_it_saw() {
        let mut standby = LeaseHolder::new(id("b", "1"));
        let mut consider =
            |renewal, successor, now| standby.consider(&lease(Some(id("a", "2")), renewal, successor), now, |_| false);
        assert_eq!(consider("1", None, seconds(100)), Claim::NotBefore(seconds(117)));
        assert_eq!(consider("2", None, seconds(110)), Claim::NotBefore(seconds(127)));
        assert_eq!(consider("2", Some("c"), seconds(127)), Claim::Now);
    }

    #[test]
    fn an_outage_of_the_api_server_is_not_the_owners_silence() {
        let mut standby = LeaseHolder::new(id("b", "1"));
        let unchanged = lease(Some(id("a", "2")), "1", None);
        standby.consider(&unchanged, seconds(100), |_| false);
        standby.read_failed();
        assert_eq!(standby.consider(&unchanged, seconds(200), |_| false), Claim::NotBefore(seconds(217)));
    }

    #[test]
    fn a_released_or_own_lease_is_taken_at_once_unless_promised_to_another() {
        let consider = |lease| LeaseHolder::new(id("b", "1")).consider(&lease, seconds(5), |_| false);
        for free in [lease(None, "1", None), lease(Some(id("b", "1")), "1", None), lease(None, "1", Some("b"))] {
            assert_eq!(consider(free), Claim::Now);
        }
        assert_eq!(consider(lease(None, "1", Some("c"))), Claim::NotBefore(seconds(7)));
    }

    #[test]
    fn the_same_address_is_no_proof_that_the_owner_has_ended() {
        let twins = lease(Some(id("b", "2")), "1", None);
        let consider = |has_ended| LeaseHolder::new(id("b", "1")).consider(&twins, seconds(5), |_| has_ended);
        assert_eq!(consider(false), Claim::NotBefore(seconds(22)));
        assert_eq!(consider(true), Claim::Now);
    }

    #[test]
    fn an_owner_stops_before_a_standby_may_start() {
        let mut owner = LeaseHolder::new(id("a", "1"));
        assert_eq!(owner.authority(seconds(0), true), Authority::None);
        owner.renewed(seconds(100));
        assert_eq!(owner.authority(seconds(100) + RENEW_EVERY, true), Authority::Full);
        assert_eq!(owner.authority(seconds(99) + TAKE_OVER_AFTER, true), Authority::None);
    }

    #[test]
    fn only_a_sole_replica_that_keeps_failing_to_renew_carries_on() {
        let mut owner = LeaseHolder::new(id("a", "1"));
        owner.renewed(seconds(100));
        owner.renewal_failed(seconds(114));
        assert_eq!(owner.authority(seconds(120), true), Authority::None);
        owner.renewal_failed(seconds(118));
        assert_eq!(owner.authority(seconds(120), true), Authority::Offline);
        assert_eq!(owner.authority(seconds(120), false), Authority::None);
        assert_eq!(owner.authority(seconds(500), true), Authority::None, "after a pause, the evidence is stale");
    }
}
