//! The node's pods, for the kubelet API and the sandbox.

use davit_lifecycle::{Event, PodExt, field_path};
use davit_model::{PodDirectory, PodEntry, PodNetwork};

use super::Node;

impl PodDirectory for Node {
    fn by_uid(&self, uid: &str) -> Option<PodEntry> {
        self.slots.get(uid).map(|slot| slot.entry())
    }

    fn by_name(&self, namespace: &str, name: &str) -> Option<PodEntry> {
        self.slots.named(namespace, name).map(|slot| slot.entry())
    }

    fn all(&self) -> Box<dyn Iterator<Item = PodEntry> + Send> {
        Box::new(self.slots.all().into_iter().map(|slot| slot.entry()))
    }

    fn may_change(&self) -> bool {
        self.holds_lease()
    }

    fn network(&self) -> PodNetwork {
        self.view.borrow().network.clone()
    }

    fn record_event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str) {
        let Some(slot) = self.slots.get(uid) else { return };
        let entry = slot.entry();
        if entry.workload.is_some() {
            let about = entry.pod.all_containers().find(|(_, spec)| Some(spec.name.as_str()) == container);
            let field_path = about.map(|(role, spec)| field_path(role, &spec.name));
            let event = Event { warning, reason: reason.into(), message: message.into(), field_path };
            self.record(slot.subject.clone(), event);
        }
    }
}
