//! How many requests on pods' behalf are under way at once. This bounds the load, and leaves the rate to the API server.
//!
//! Each node queues by itself, and brings only the head of its queue to the pool that the cluster's nodes share. So a
//! burst on one node is never ahead of another node's writes. Leases have a queue of their own.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

const CONCURRENT_REQUESTS: usize = 32;
/// Each request keeps the cluster busy for this long, so fifty a second keep it busy throughout.
const BUSY_PER_REQUEST: Duration = Duration::from_millis(20);
const BUSY_AT_MOST: Duration = Duration::from_millis(500);

/// What the nodes of one cluster share.
pub(crate) struct WritePool {
    places: Semaphore,
    busy_until: Mutex<Instant>,
}

impl WritePool {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { places: Semaphore::new(CONCURRENT_REQUESTS), busy_until: Mutex::new(Instant::now()) })
    }

    /// Until when events should give way to requests on pods' behalf.
    pub fn busy_until(&self) -> Instant {
        *self.busy_until.lock()
    }

    fn count_request(&self) {
        let now = Instant::now();
        let mut busy_until = self.busy_until.lock();
        *busy_until = (now.max(*busy_until) + BUSY_PER_REQUEST).min(now + BUSY_AT_MOST);
    }
}

/// One node's queue.
pub(crate) struct WriteQueue {
    pool: Arc<WritePool>,
    head: Semaphore,
    /// One place outside the pool, so that the node can write even while its neighbours' requests hang.
    reserved: Semaphore,
}

/// The right to make one request, until it is dropped.
pub(crate) struct Turn<'a> {
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl WriteQueue {
    pub fn new(pool: Arc<WritePool>) -> Self {
        Self { pool, head: Semaphore::new(CONCURRENT_REQUESTS), reserved: Semaphore::new(1) }
    }

    pub async fn turn(&self) -> Turn<'_> {
        // Acquiring fails only on a closed semaphore, and these are never closed.
        let at_head = self.head.acquire().await.ok();
        let place = tokio::select! {
            biased;
            place = self.reserved.acquire() => place.ok(),
            place = self.pool.places.acquire() => place.ok(),
        };
        self.pool.count_request();
        Turn { _permits: [at_head, place] }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_burst_on_one_node_is_not_ahead_of_another_nodes_writes() {
        let pool = WritePool::new();
        let (bursting, quiet) = (WriteQueue::new(pool.clone()), WriteQueue::new(pool));
        let under_way: Vec<_> = std::iter::from_fn(|| bursting.turn().now_or_never()).collect();
        assert_eq!(under_way.len(), CONCURRENT_REQUESTS);
        let mut backlog: Vec<_> = std::iter::repeat_with(|| Box::pin(bursting.turn())).take(1000).collect();
        for write in &mut backlog {
            assert!(poll!(write).is_pending());
        }

        let at_once: Vec<_> = std::iter::from_fn(|| quiet.turn().now_or_never()).collect();
        assert_eq!(at_once.len(), 2);
        let mut next = Box::pin(quiet.turn());
        assert!(poll!(&mut next).is_pending());
        drop(under_way);
        assert!(poll!(&mut next).is_ready());
    }
}
