//! Which pod has which address. It is rebuilt from the pods' statuses by each owner of the node.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ipnet::Ipv4Net;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// One attempt's right to an address.
pub struct Seat {
    pub uid: String,
    pub attempt: u32,
    pub address: Ipv4Addr,
    pub(super) is_connected: watch::Sender<bool>,
    /// Notified when the agent answers a heartbeat.
    pub(super) answered: Notify,
    is_revoked: AtomicBool,
}

#[derive(Default)]
pub struct Roster(Mutex<Seats>);

#[derive(Default)]
struct Seats {
    by_uid: HashMap<String, Arc<Seat>>,
    by_address: HashMap<Ipv4Addr, Arc<Seat>>,
    /// Where the search for a free address goes on, so that one that was just given up rests for as long as it can.
    cursor: Option<u32>,
}

impl Seat {
    pub fn connection(&self) -> watch::Receiver<bool> {
        self.is_connected.subscribe()
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Ordering::Relaxed)
    }
}

impl Roster {
    /// The pod's seat for this attempt, at the address that it has or else at a free one. None if the range is full.
    pub fn assign(&self, uid: &str, attempt: u32, range: Ipv4Net) -> Option<Arc<Seat>> {
        let mut seats = self.0.lock();
        let present = seats.by_uid.get(uid).map(|seat| seat.address).filter(|address| range.contains(address));
        let address = present.or_else(|| seats.free_address(range))?;
        seats.seat(uid, attempt, address)
    }

    /// The seat that a pod's status records. None if another pod has the address.
    pub fn restore(&self, uid: &str, attempt: u32, address: Ipv4Addr) -> Option<Arc<Seat>> {
        self.0.lock().seat(uid, attempt, address)
    }

    /// The pod's token is worthless from now on, and its connection is closed.
    pub fn release(&self, uid: &str) {
        self.0.lock().release(uid);
    }

    pub fn of_pod(&self, uid: &str) -> Option<Arc<Seat>> {
        self.0.lock().by_uid.get(uid).cloned()
    }

    pub(super) fn at(&self, address: Ipv4Addr) -> Option<Arc<Seat>> {
        self.0.lock().by_address.get(&address).cloned()
    }
}

impl Seats {
    fn seat(&mut self, uid: &str, attempt: u32, address: Ipv4Addr) -> Option<Arc<Seat>> {
        match self.by_address.get(&address) {
            Some(seat) if seat.uid != uid => return None,
            Some(seat) if seat.attempt == attempt => return Some(seat.clone()),
            _ => self.release(uid),
        }
        let (is_connected, answered, is_revoked) = Default::default();
        let seat = Arc::new(Seat { uid: uid.into(), attempt, address, is_connected, answered, is_revoked });
        self.by_uid.insert(uid.into(), seat.clone());
        self.by_address.insert(address, seat.clone());
        Some(seat)
    }

    fn release(&mut self, uid: &str) {
        if let Some(seat) = self.by_uid.remove(uid) {
            self.by_address.remove(&seat.address);
            seat.is_revoked.store(true, Ordering::Relaxed);
        }
    }

    /// Two addresses at each end are left out: the range's own two, this machine's, and a remote cluster's gateway.
    fn free_address(&mut self, range: Ipv4Net) -> Option<Ipv4Addr> {
        let (first, count) = (range.network().to_bits() + 2, range.hostmask().to_bits().checked_sub(3)?);
        let start = self.cursor.unwrap_or_else(|| fastrand::u32(..count.max(1)));
        let mut offsets = (start..start + count).map(|offset| offset % count);
        let free = offsets.find(|offset| !self.by_address.contains_key(&(first + offset).into()))?;
        self.cursor = Some(free + 1);
        Some((first + free).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_one_pod_and_a_full_range_refuses() {
        let (roster, range) = (Roster::default(), "10.0.0.0/29".parse().unwrap());
        let adopted = roster.restore("adopted", 0, [10, 0, 0, 3].into()).unwrap();
        assert!(roster.restore("claimant", 0, adopted.address).is_none());
        let mut given = ["a", "b", "c"].map(|uid| roster.assign(uid, 0, range).unwrap().address.octets()[3]);
        given.sort();
        assert_eq!(given, [2, 4, 5]);
        assert!(roster.assign("d", 0, range).is_none());

        roster.release("adopted");
        assert!(adopted.is_revoked());
        assert_eq!(roster.assign("d", 0, range).unwrap().address, adopted.address);
    }

    #[test]
    fn a_new_attempt_keeps_the_address_and_revokes_the_old_seat() {
        let (roster, range) = (Roster::default(), "10.0.0.0/24".parse().unwrap());
        let first = roster.assign("uid", 0, range).unwrap();
        assert!(Arc::ptr_eq(&first, &roster.assign("uid", 0, range).unwrap()));
        let second = roster.assign("uid", 1, range).unwrap();
        assert!(first.is_revoked() && !second.is_revoked() && second.address == first.address);
    }
}
