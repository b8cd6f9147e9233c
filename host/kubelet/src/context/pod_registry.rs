//! A node's pods, by UID and by name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;

use super::pod_handle::PodHandle;

/// A provider chooses its own reasons, and each becomes a metric's label.
const MAX_REFUSAL_REASONS: usize = 32;

#[derive(Default)]
pub(crate) struct PodRegistry(RwLock<Index>);

#[derive(Default)]
struct Index {
    by_uid: HashMap<Arc<str>, Arc<PodHandle>>,
    /// By `namespace/name`, the newest pod to bear it. An older one may still be being cleaned up.
    by_name: HashMap<String, Arc<PodHandle>>,
}

fn full_name(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

fn name_of(handle: &PodHandle) -> String {
    full_name(handle.subject.namespace.as_deref().unwrap_or_default(), &handle.subject.name)
}

impl PodRegistry {
    pub fn get(&self, uid: &str) -> Option<Arc<PodHandle>> {
        self.0.read().by_uid.get(uid).cloned()
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<Arc<PodHandle>> {
        self.0.read().by_name.get(&full_name(namespace, name)).cloned()
    }

    pub fn all(&self) -> Vec<Arc<PodHandle>> {
        self.0.read().by_uid.values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.0.read().by_uid.len()
    }

    /// How many pods are refused, by reason.
    pub fn refusals(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for handle in self.all() {
            let Some(reason) = handle.state.lock().summary.refused_for.clone() else { continue };
            let has_room = counts.len() < MAX_REFUSAL_REASONS || counts.contains_key(&*reason);
            *counts.entry(if has_room { reason.into() } else { "Other".to_owned() }).or_default() += 1;
        }
        counts
    }

    pub fn insert(&self, handle: &Arc<PodHandle>) {
        let mut index = self.0.write();
        index.by_uid.insert(handle.subject.uid.clone(), handle.clone());
        index.by_name.insert(name_of(handle), handle.clone());
    }

    pub fn remove(&self, handle: &Arc<PodHandle>) {
        let name = name_of(handle);
        let mut index = self.0.write();
        index.by_uid.remove(&handle.subject.uid);
        if index.by_name.get(&name).is_some_and(|named| Arc::ptr_eq(handle, named)) {
            index.by_name.remove(&name);
        }
    }
}
