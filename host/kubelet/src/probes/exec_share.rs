//! How many probes and hooks one pod, and one namespace, may run through a node's provider at once.
//!
//! A pod sets its own timeouts, so without these limits commands that hang could fill the node's places for probes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

const PER_POD: usize = 16;
const PER_NAMESPACE: usize = 128;
/// The sandbox runs 256 for a node, which leaves room for the namespaces' reserved places.
const PER_NODE: usize = 192;

/// A node's limits.
pub(crate) struct ExecShares {
    pool: Arc<Semaphore>,
    /// Each lasts for as long as a pod holds it.
    namespaces: Mutex<HashMap<String, Weak<NamespaceShare>>>,
}

struct NamespaceShare {
    limit: Semaphore,
    /// One place outside the pool, so that other namespaces cannot stop this one's probes.
    reserved: Semaphore,
    pool: Arc<Semaphore>,
}

/// One pod's limits.
pub(crate) struct ExecShare {
    limit: Semaphore,
    namespace: Arc<NamespaceShare>,
}

impl Default for ExecShares {
    fn default() -> Self {
        Self { pool: Arc::new(Semaphore::new(PER_NODE)), namespaces: Mutex::default() }
    }
}

impl ExecShares {
    pub fn for_pod(&self, namespace: &str) -> Arc<ExecShare> {
        let mut namespaces = self.namespaces.lock();
        let shared = namespaces.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (limit, reserved) = (Semaphore::new(PER_NAMESPACE), Semaphore::new(1));
            let shared = Arc::new(NamespaceShare { limit, reserved, pool: self.pool.clone() });
            namespaces.retain(|_, share| share.strong_count() > 0);
            namespaces.insert(namespace.to_owned(), Arc::downgrade(&shared));
            shared
        });
        Arc::new(ExecShare { limit: Semaphore::new(PER_POD), namespace: shared })
    }
}

impl ExecShare {
    pub(super) async fn place(&self) -> [Option<SemaphorePermit<'_>>; 3] {
        // Acquiring fails only on a closed semaphore, and these are never closed.
        let in_pod = self.limit.acquire().await.ok();
        let in_namespace = self.namespace.limit.acquire().await.ok();
        let on_node = tokio::select! {
            biased;
            place = self.namespace.reserved.acquire() => place.ok(),
            place = self.namespace.pool.acquire() => place.ok(),
        };
        [in_pod, in_namespace, on_node]
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn neither_a_pod_nor_several_namespaces_take_every_place() {
        let shares = ExecShares::default();
        let pods = ["a", "b"].map(|namespace| [(); 9].map(|()| shares.for_pod(namespace)));
        let taken: Vec<Vec<_>> =
            pods.iter().flatten().map(|pod| std::iter::from_fn(|| pod.place().now_or_never()).collect()).collect();
        let counts: Vec<_> = taken.iter().map(Vec::len).collect();
        assert_eq!(counts[..9], [16, 16, 16, 16, 16, 16, 16, 16, 0]);
        assert_eq!(counts[9..], [16, 16, 16, 16, 2, 0, 0, 0, 0]);
        assert!(shares.for_pod("c").place().now_or_never().is_some());
    }
}
