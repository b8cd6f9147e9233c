//! Keeps callers that have proved nothing from shutting out the rest.
//!
//! A new connection is never refused, since it may be the API server's. It starts as untrusted, and when the
//! process has too many of those, the oldest of the busiest source is closed. It makes no difference whether that one
//! is idle, slow to shake hands or slow to send its headers.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

const MAX_UNTRUSTED: u64 = 1024;
/// Past this many on one listener, an authorised connection is served but can be closed like an untrusted one.
pub(crate) const MAX_TRUSTED: usize = 4096;

/// A peer's address and the port that it called.
pub(crate) type Source = (IpAddr, u16);

/// For all listeners together, because they share the process's file descriptors.
static UNTRUSTED: LazyLock<Mutex<UntrustedConnections>> = LazyLock::new(|| {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Mutex::new(UntrustedConnections::new((descriptors / 4).clamp(1, MAX_UNTRUSTED) as usize))
});

struct UntrustedConnections {
    /// Each source's connections by number, which is the order of their arrival.
    open: HashMap<Source, BTreeMap<u64, CancellationToken>>,
    limit: usize,
    arrivals: u64,
}

impl UntrustedConnections {
    fn new(limit: usize) -> Self {
        Self { open: HashMap::new(), limit, arrivals: 0 }
    }

    /// Returns the connection's number.
    fn add(&mut self, source: Source, close: CancellationToken) -> u64 {
        if self.open.values().map(BTreeMap::len).sum::<usize>() >= self.limit {
            self.close_one();
        }
        self.arrivals += 1;
        self.open.entry(source).or_default().insert(self.arrivals, close);
        self.arrivals
    }

    fn close_one(&mut self) {
        let most = self.open.values().map(BTreeMap::len).max();
        let busiest = self.open.iter().filter(|(_, connections)| Some(connections.len()) == most);
        let oldest_of_each = busiest.filter_map(|(source, connections)| Some((*connections.keys().next()?, *source)));
        let Some((number, source)) = oldest_of_each.min() else { return };
        if let Some(close) = self.remove(source, number) {
            close.cancel();
        }
    }

    fn remove(&mut self, source: Source, number: u64) -> Option<CancellationToken> {
        let connections = self.open.get_mut(&source)?;
        let close = connections.remove(&number);
        if connections.is_empty() {
            self.open.remove(&source);
        }
        close
    }
}

/// Whoever is at the other end of one connection. Keep it for as long as the connection is served.
pub struct Caller {
    source: Source,
    number: u64,
    trusted_permits: Arc<Semaphore>,
    trusted: OnceLock<OwnedSemaphorePermit>,
}

impl Caller {
    /// `close` is cancelled if the connection must give way.
    pub(crate) fn arrive(source: Source, close: CancellationToken, trusted_permits: Arc<Semaphore>) -> Self {
        let number = UNTRUSTED.lock().add(source, close);
        Self { source, number, trusted_permits, trusted: OnceLock::new() }
    }

    /// Says that the caller is authorised, so that its connection does not give way to new ones.
    pub fn trust(&self) {
        if self.trusted.get().is_none()
            && let Ok(permit) = self.trusted_permits.clone().try_acquire_owned()
        {
            self.trusted.get_or_init(|| permit);
            UNTRUSTED.lock().remove(self.source, self.number);
        }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        UNTRUSTED.lock().remove(self.source, self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_displaces_only_its_own_oldest_connections() {
        let mut untrusted = UntrustedConnections::new(4);
        let mut arrive = |address: [u8; 4], port| {
            let close = CancellationToken::new();
            untrusted.add((address.into(), port), close.clone());
            close
        };
        let other_peer = arrive([192, 0, 2, 1], 10250);
        let other_node = arrive([192, 0, 2, 2], 10251);
        let flood: Vec<_> = (0..100).map(|_| arrive([192, 0, 2, 2], 10250)).collect();

        assert!(!other_peer.is_cancelled() && !other_node.is_cancelled());
        let open: Vec<_> = (0..100).filter(|index| !flood[*index].is_cancelled()).collect();
        assert_eq!(open, [98, 99]);
    }
}
