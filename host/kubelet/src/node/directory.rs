//! The node's pods, for the kubelet API and the sandbox.

use davit_lifecycle::Event;
use davit_model::{PodDirectory, PodEntry, PodNetwork};

use super::Node;
use crate::pods::subject_of;

impl PodDirectory for Node {
    fn by_uid(&self, uid: &str) -> Option<PodEntry> {
        self.slots.get(uid).map(|slot| slot.entry())
    }

    fn by_name(&self, namespace: &str, name: &str) -> Option<PodEntry> {
        self.slots.named(namespace, name).map(|slot| slot.entry())
    }

    fn all(&self) -> Vec<PodEntry> {
        self.slots.all().iter().map(|slot| slot.entry()).collect()
    }

    fn may_change(&self) -> bool {
        self.holds_lease()
    }

    fn network(&self) -> PodNetwork {
        self.view.borrow().network.clone()
    }

    fn record_event(&self, uid: &str, warning: bool, reason: &str, message: &str) {
        if let Some(entry) = self.by_uid(uid).filter(|entry| entry.workload.is_some()) {
            self.record(
                subject_of(&entry.pod),
                Event { warning, reason: reason.into(), message: message.into(), field_path: None },
            );
        }
    }
}
