//! What following ConfigMaps and Secrets may cost: each namespace has limits of its own, inside the cluster's.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const WATCHES_PER_CLUSTER: usize = 1024;
const WATCHES_PER_NAMESPACE: usize = 256;
const READS_PER_CLUSTER: usize = 32;
const READS_PER_NAMESPACE: usize = 4;
pub(super) const MEBIBYTES_PER_NAMESPACE: usize = 64;
/// A namespace's objects are read again at no more than ten a second.
const BETWEEN_REREADS: Duration = Duration::from_millis(100);

pub(super) struct Budget {
    watches: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    namespaces: Mutex<HashMap<String, Weak<NamespaceBudget>>>,
}

pub(super) struct NamespaceBudget {
    watches: NestedLimit,
    reads: NestedLimit,
    cached_bytes: Arc<Semaphore>,
    /// Held for the pause between two rereads.
    reread_queue: tokio::sync::Mutex<()>,
}

/// A namespace's limit, and the cluster's that it counts against.
struct NestedLimit {
    namespace: Arc<Semaphore>,
    cluster: Arc<Semaphore>,
}

/// Gives its room back when it is dropped.
pub(super) struct Permit {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

/// One cached object's part of its namespace's bytes, which it gives back when it is dropped.
#[derive(Default)]
pub(super) struct CacheRoom(Option<OwnedSemaphorePermit>);

impl Default for Budget {
    fn default() -> Self {
        Self {
            watches: Arc::new(Semaphore::new(WATCHES_PER_CLUSTER)),
            reads: Arc::new(Semaphore::new(READS_PER_CLUSTER)),
            namespaces: Mutex::default(),
        }
    }
}

impl Budget {
    /// A namespace's budget lasts for as long as one of its objects is followed.
    pub fn of(&self, namespace: &str) -> Arc<NamespaceBudget> {
        let mut namespaces = self.namespaces.lock();
        if let Some(budget) = namespaces.get(namespace).and_then(Weak::upgrade) {
            return budget;
        }
        let within = |cluster: &Arc<Semaphore>, limit| NestedLimit {
            namespace: Arc::new(Semaphore::new(limit)),
            cluster: cluster.clone(),
        };
        let budget = Arc::new(NamespaceBudget {
            watches: within(&self.watches, WATCHES_PER_NAMESPACE),
            reads: within(&self.reads, READS_PER_NAMESPACE),
            cached_bytes: Arc::new(Semaphore::new(MEBIBYTES_PER_NAMESPACE << 20)),
            reread_queue: tokio::sync::Mutex::default(),
        });
        namespaces.retain(|_, budget| budget.strong_count() > 0);
        namespaces.insert(namespace.to_owned(), Arc::downgrade(&budget));
        budget
    }
}

impl NamespaceBudget {
    pub async fn room_to_watch(&self) -> Permit {
        self.watches.acquire().await
    }

    pub async fn room_to_read(&self) -> Permit {
        self.reads.acquire().await
    }

    /// Makes `room` as large as an object of `bytes`. False, and no change, if the namespace has no more.
    pub fn resize(&self, room: &mut CacheRoom, bytes: usize) -> bool {
        let Some(permit) = &mut room.0 else {
            room.0 = self.try_take(bytes);
            return room.0.is_some();
        };
        match bytes.checked_sub(permit.num_permits()) {
            Some(growth) => self.try_take(growth).map(|more| permit.merge(more)).is_some(),
            None => permit.split(permit.num_permits() - bytes).is_some(),
        }
    }

    fn try_take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.cached_bytes.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    pub async fn turn_to_reread(&self) {
        let _first_in_line = self.reread_queue.lock().await;
        tokio::time::sleep(BETWEEN_REREADS).await;
    }
}

impl NestedLimit {
    /// The namespace's own limit comes first, so that it cannot fill the cluster's queue.
    async fn acquire(&self) -> Permit {
        // Acquiring fails only on a closed semaphore, and these are never closed.
        let namespace = self.namespace.clone().acquire_owned().await.ok();
        Permit { _permits: [namespace, self.cluster.clone().acquire_owned().await.ok()] }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn take_all_watches(budget: &NamespaceBudget) -> Vec<Permit> {
        std::iter::from_fn(|| budget.room_to_watch().now_or_never()).collect()
    }

    #[test]
    fn a_namespace_leaves_room_for_others_and_all_together_stay_within_the_clusters_limit() {
        let cluster = Budget::default();
        let namespaces = ["a", "b", "c", "d", "e"].map(|name| cluster.of(name));
        let mut taken = namespaces.each_ref().map(|budget| take_all_watches(budget));
        assert_eq!(taken.each_ref().map(Vec::len), [256, 256, 256, 256, 0]);
        taken[1].truncate(250);
        assert_eq!(take_all_watches(&cluster.of("a")).len(), 0);
        assert_eq!(take_all_watches(&cluster.of("e")).len(), 6);
    }

    #[test]
    fn a_namespaces_cached_objects_stay_within_its_bytes() {
        let cluster = Budget::default();
        let (budget, limit) = (cluster.of("a"), MEBIBYTES_PER_NAMESPACE << 20);
        let (mut first, mut second) = (CacheRoom::default(), CacheRoom::default());
        assert!(budget.resize(&mut first, limit - 10));
        assert!(!budget.resize(&mut second, 11) && budget.resize(&mut second, 10));
        assert!(!budget.resize(&mut first, limit - 9) && budget.resize(&mut first, 5));
        assert!(budget.resize(&mut second, limit - 5));
        assert!(cluster.of("b").resize(&mut CacheRoom::default(), limit));
    }
}
