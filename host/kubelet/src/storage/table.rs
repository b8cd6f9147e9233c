//! Objects by UID, each filed under a node.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub(crate) struct Table<T> {
    by_node: HashMap<String, BTreeMap<String, Arc<T>>>,
    node_by_uid: HashMap<String, String>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { by_node: HashMap::new(), node_by_uid: HashMap::new() }
    }
}

impl<T> Table<T> {
    pub fn of(&self, node: &str) -> impl Iterator<Item = &Arc<T>> {
        self.by_node.get(node).into_iter().flat_map(BTreeMap::values)
    }

    /// Returns the node that it was filed under.
    pub fn remove(&mut self, uid: &str) -> Option<String> {
        let node = self.node_by_uid.remove(uid)?;
        let objects = self.by_node.get_mut(&node)?;
        objects.remove(uid);
        if objects.is_empty() {
            self.by_node.remove(&node);
        }
        Some(node)
    }

    pub fn insert(&mut self, uid: &str, node: &str, object: Arc<T>) {
        self.remove(uid);
        self.node_by_uid.insert(uid.into(), node.into());
        self.by_node.entry(node.into()).or_default().insert(uid.into(), object);
    }
}
