//! How many exec probes and hooks one pod, and one namespace, may run on a node at once.
//!
//! A pod sets its own timeouts, so without these limits commands that hang could fill the node's places for probes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

const PER_POD: usize = 16;
/// Half of the default `limits.streams`.
const PER_NAMESPACE: usize = 128;

/// A node's limits, by namespace. Each lasts for as long as a pod holds it.
#[derive(Default)]
pub(crate) struct ExecShares(Mutex<HashMap<String, Weak<Semaphore>>>);

/// One pod's limits.
pub(crate) struct ExecShare {
    pod: Semaphore,
    namespace: Arc<Semaphore>,
}

impl ExecShares {
    pub fn for_pod(&self, namespace: &str) -> Arc<ExecShare> {
        let mut namespaces = self.0.lock();
        let shared = namespaces.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let shared = Arc::new(Semaphore::new(PER_NAMESPACE));
            namespaces.retain(|_, limit| limit.strong_count() > 0);
            namespaces.insert(namespace.to_owned(), Arc::downgrade(&shared));
            shared
        });
        Arc::new(ExecShare { pod: Semaphore::new(PER_POD), namespace: shared })
    }
}

impl ExecShare {
    pub(super) async fn place(&self) -> [Option<SemaphorePermit<'_>>; 2] {
        // Acquiring fails only on a closed semaphore, and these are never closed.
        [self.pod.acquire().await.ok(), self.namespace.acquire().await.ok()]
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn neither_a_pod_nor_a_namespace_takes_every_place() {
        let shares = ExecShares::default();
        let greedy: Vec<_> = std::iter::repeat_with(|| shares.for_pod("greedy")).take(9).collect();
        let taken: Vec<Vec<_>> =
            greedy.iter().map(|pod| std::iter::from_fn(|| pod.place().now_or_never()).collect()).collect();
        assert_eq!(taken.iter().map(Vec::len).collect::<Vec<_>>(), [16, 16, 16, 16, 16, 16, 16, 16, 0]);
        assert!(shares.for_pod("other").place().now_or_never().is_some());
    }
}
