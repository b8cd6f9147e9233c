//! The part of a pod that others can reach: its mailbox and its latest state.

use std::collections::HashMap;
use std::sync::Arc;

use davit_lifecycle::{PodExt, Share, Verdict};
use davit_model::PodEntry;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::sources::Listener;

/// News for a pod's worker. Later news replaces earlier, so a slow worker holds no queue.
#[derive(Default)]
pub(super) struct Mail {
    pub pod: Option<Arc<Pod>>,
    pub verdict: Option<Verdict>,
    pub gone: bool,
    pub node_changed: bool,
    pub workload_changed: bool,
    pub sources_changed: bool,
    pub listed: bool,
    /// Stop once nothing is under way.
    pub drain: bool,
    /// Stop now.
    pub abandon: bool,
}

pub(crate) struct Slot {
    mail: Mutex<Mail>,
    pub(super) arrived: Notify,
    pub(super) state: Mutex<SlotState>,
}

pub(super) struct SlotState {
    pub entry: PodEntry,
    /// The pod's part of the node's capacity, while it is active.
    pub share: Option<Share>,
    pub held: bool,
    pub gone: bool,
}

impl Slot {
    pub(super) fn new(entry: PodEntry, share: Option<Share>) -> Self {
        let state = SlotState { entry, share, held: false, gone: false };
        Self { mail: Mutex::default(), arrived: Notify::new(), state: Mutex::new(state) }
    }

    pub fn entry(&self) -> PodEntry {
        self.state.lock().entry.clone()
    }

    pub(super) fn post(&self, write: impl FnOnce(&mut Mail)) {
        write(&mut self.mail.lock());
        self.arrived.notify_one();
    }

    pub(super) fn collect(&self) -> Mail {
        std::mem::take(&mut self.mail.lock())
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.mail.lock().abandon
    }
}

impl Listener for Slot {
    fn source_changed(&self) {
        self.post(|mail| mail.sources_changed = true);
    }
}

#[derive(Default)]
pub(crate) struct Slots(RwLock<Index>);

#[derive(Default)]
struct Index {
    by_uid: HashMap<String, Arc<Slot>>,
    /// By `namespace/name`, the newest pod to bear it. An older one may still be being cleaned up.
    by_name: HashMap<String, Arc<Slot>>,
}

fn full_name(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

impl Slots {
    pub fn get(&self, uid: &str) -> Option<Arc<Slot>> {
        self.0.read().by_uid.get(uid).cloned()
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<Arc<Slot>> {
        self.0.read().by_name.get(&full_name(namespace, name)).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Slot>> {
        self.0.read().by_uid.values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.0.read().by_uid.len()
    }

    pub(super) fn insert(&self, pod: &Pod, slot: &Arc<Slot>) {
        let mut index = self.0.write();
        index.by_uid.insert(pod.pod_uid().into(), slot.clone());
        index.by_name.insert(full_name(pod.pod_namespace(), pod.pod_name()), slot.clone());
    }

    pub(super) fn remove(&self, pod: &Pod) {
        let mut index = self.0.write();
        let name = full_name(pod.pod_namespace(), pod.pod_name());
        let removed = index.by_uid.remove(pod.pod_uid());
        if removed.zip(index.by_name.get(&name)).is_some_and(|(removed, named)| Arc::ptr_eq(&removed, named)) {
            index.by_name.remove(&name);
        }
    }
}
