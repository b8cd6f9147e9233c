//! The part of a pod's worker that others can reach: its inbox and its latest state.

use std::sync::Arc;

use davit_lifecycle::{Inbox, Machine, PodExt, PodSummary, Reservation};
use davit_model::PodEntry;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::packed_pod::PackedPod;
use crate::events::Subject;
use crate::sources::Listener;

pub(crate) struct PodHandle {
    pub subject: Arc<Subject>,
    pub state: Mutex<SharedPodState>,
    inbox: Mutex<Inbox>,
    has_news: Notify,
}

pub(crate) struct SharedPodState {
    pub pod: StoredPod,
    pub summary: PodSummary,
    /// The pod's part of the node's capacity, while it is active.
    pub reservation: Option<Reservation>,
    /// The watch has said that the pod is gone, which its worker may not have heard yet.
    pub deleted: bool,
}

#[derive(Clone)]
pub(crate) enum StoredPod {
    Parsed(Arc<Pod>),
    Packed(PackedPod),
}

impl PodHandle {
    pub fn new(machine: &Machine, reservation: Option<Reservation>) -> Self {
        let pod = machine.pod();
        let subject = Subject {
            kind: "Pod",
            namespace: Some(pod.pod_namespace().into()),
            name: pod.pod_name().into(),
            uid: pod.pod_uid().into(),
        };
        let state = SharedPodState {
            pod: StoredPod::Parsed(pod.clone()),
            summary: machine.summary(),
            reservation,
            deleted: false,
        };
        Self { subject: Arc::new(subject), state: Mutex::new(state), inbox: Mutex::default(), has_news: Notify::new() }
    }

    pub fn entry(&self) -> PodEntry {
        // Unpacking takes a while, so it is done without the lock.
        let (stored, summary) = {
            let state = self.state.lock();
            (state.pod.clone(), state.summary.clone())
        };
        summary.into_entry(match stored {
            StoredPod::Parsed(pod) => pod,
            StoredPod::Packed(pod) => pod.unpack(),
        })
    }

    /// Leaves news for the worker, and wakes it.
    pub fn send(&self, write: impl FnOnce(&mut Inbox)) {
        write(&mut self.inbox.lock());
        self.has_news.notify_one();
    }

    pub async fn until_news(&self) {
        self.has_news.notified().await;
    }

    pub fn take_inbox(&self) -> Inbox {
        std::mem::take(&mut self.inbox.lock())
    }
}

impl Listener for PodHandle {
    fn source_changed(&self) {
        self.send(|inbox| inbox.sources_changed = true);
    }
}
