//! The node's pods, for the kubelet API and the sandbox.

use davit_lifecycle::{Authority, Event, PodExt, field_path};
use davit_model::{Error, ErrorKind, PodDirectory, PodEntry, PodNetwork};

use super::service::Node;
use crate::config::Network;

impl PodDirectory for Node {
    fn by_uid(&self, uid: &str) -> Option<PodEntry> {
        self.context.pods.get(uid).map(|handle| handle.entry())
    }

    fn by_name(&self, namespace: &str, name: &str) -> Option<PodEntry> {
        self.context.pods.named(namespace, name).map(|handle| handle.entry())
    }

    fn all(&self) -> Box<dyn Iterator<Item = PodEntry> + Send> {
        Box::new(self.context.pods.all().into_iter().map(|handle| handle.entry()))
    }

    fn is_complete(&self) -> bool {
        *self.context.has_listed_pods.borrow() && self.context.holds_lease()
    }

    fn may_change(&self) -> bool {
        self.context.authority() != Authority::None
    }

    fn network(&self) -> PodNetwork {
        self.context.view.borrow().network.clone()
    }

    fn pod_ranges(&self) -> Option<Vec<String>> {
        (self.context.config().network == Network::Bridge).then(|| self.context.view().pod_ranges.clone())
    }

    fn tunnel_address(&self) -> Option<String> {
        Some(self.context.config().tunnel.as_ref()?.address.to_string())
    }

    fn tunnel_ticket(&self, uid: &str) -> davit_model::Result<Option<(String, String)>> {
        let Some(seat) = self.context.roster.of_pod(uid) else { return Ok(None) };
        let tunnel = self.context.network.borrow().tunnel();
        let tunnel = tunnel.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the node's tunnel is closed"))?;
        Ok(Some((seat.address.to_string(), tunnel.ticket(&seat))))
    }

    fn record_event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str) {
        let Some(handle) = self.context.pods.get(uid) else { return };
        let entry = handle.entry();
        if entry.workload.is_some() {
            let about = entry.pod.all_containers().find(|(_, spec)| Some(spec.name.as_str()) == container);
            let field_path = about.map(|(role, spec)| field_path(role, &spec.name));
            let event = Event { warning, reason: reason.into(), message: message.into(), field_path };
            self.context.record(handle.subject.clone(), event);
        }
    }
}
