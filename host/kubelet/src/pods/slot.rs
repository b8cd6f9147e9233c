//! The part of a pod that others can reach: its mailbox and its latest state.

use std::collections::HashMap;
use std::sync::Arc;

use davit_lifecycle::{Machine, PodExt, Share, Standing, Verdict};
use davit_model::PodEntry;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::packed::PackedPod;
use crate::events::Subject;
use crate::sources::Listener;

/// News for a pod's worker. Later news replaces earlier, so a slow worker holds no queue.
#[derive(Default)]
pub(super) struct Mail {
    pub pod: Option<Arc<Pod>>,
    pub verdict: Option<Box<Verdict>>,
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
    pub subject: Arc<Subject>,
    mail: Mutex<Mail>,
    pub(super) arrived: Notify,
    pub(super) state: Mutex<SlotState>,
}

pub(super) struct SlotState {
    pub pod: Kept,
    pub standing: Standing,
    /// The pod's part of the node's capacity, while it is active.
    pub share: Option<Share>,
    pub held: bool,
    pub gone: bool,
}

#[derive(Clone)]
pub(super) enum Kept {
    Open(Arc<Pod>),
    Packed(PackedPod),
}

impl Slot {
    pub(super) fn new(machine: &Machine, share: Option<Share>) -> Self {
        let pod = machine.pod();
        let (namespace, name, uid) = (Some(pod.pod_namespace().into()), pod.pod_name().into(), pod.pod_uid().into());
        let (pod, standing) = (Kept::Open(pod.clone()), machine.standing());
        Self {
            subject: Arc::new(Subject { namespace, name, uid }),
            mail: Mutex::default(),
            arrived: Notify::new(),
            state: Mutex::new(SlotState { pod, standing, share, held: false, gone: false }),
        }
    }

    pub fn entry(&self) -> PodEntry {
        let (kept, standing) = {
            let state = self.state.lock();
            (state.pod.clone(), state.standing.clone())
        };
        standing.into_entry(match kept {
            Kept::Open(pod) => pod,
            Kept::Packed(pod) => pod.unpack(),
        })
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
    by_uid: HashMap<Arc<str>, Arc<Slot>>,
    /// By `namespace/name`, the newest pod to bear it. An older one may still be being cleaned up.
    by_name: HashMap<String, Arc<Slot>>,
}

fn full_name(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

fn name_of(slot: &Slot) -> String {
    full_name(slot.subject.namespace.as_deref().unwrap_or_default(), &slot.subject.name)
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

    pub(super) fn insert(&self, slot: &Arc<Slot>) {
        let mut index = self.0.write();
        index.by_uid.insert(slot.subject.uid.clone(), slot.clone());
        index.by_name.insert(name_of(slot), slot.clone());
    }

    pub(super) fn remove(&self, slot: &Arc<Slot>) {
        let (mut index, name) = (self.0.write(), name_of(slot));
        index.by_uid.remove(&slot.subject.uid);
        if index.by_name.get(&name).is_some_and(|named| Arc::ptr_eq(slot, named)) {
            index.by_name.remove(&name);
        }
    }
}
