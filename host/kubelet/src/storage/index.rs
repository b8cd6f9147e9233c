//! The waiting claims and the volumes of each node, and who is to hear of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_lifecycle::provisioning::{Claim, Provisioned};
use tokio::sync::{Notify, watch};

use super::table::Table;
use crate::config::NodeConfig;

/// Where a claim that names no node is filed while no node here serves its namespace.
const NOBODY: &str = "";

pub(super) struct Listener {
    pub config: watch::Receiver<Arc<NodeConfig>>,
    pub changed: Arc<Notify>,
}

#[derive(Default)]
pub(crate) struct Index {
    pub claims: Table<Claim>,
    /// None until they have been listed.
    pub volumes: Option<Table<Provisioned>>,
    /// Whether a StorageClass names Davit. None until the classes, and their claims, have been listed.
    pub has_class: Option<bool>,
    listeners: BTreeMap<String, Listener>,
}

impl Index {
    pub(super) fn listen(&mut self, node: String, listener: Listener) {
        self.listeners.insert(node, listener);
        self.file_again(NOBODY);
    }

    /// A node that was restarted may have listened again already.
    pub(super) fn stop_listening(&mut self, node: &str, changed: &Arc<Notify>) {
        if self.listeners.get(node).is_some_and(|listener| Arc::ptr_eq(&listener.changed, changed)) {
            self.listeners.remove(node);
            self.file_again(node);
        }
    }

    fn file_again(&mut self, node: &str) {
        for claim in self.claims.of(node).filter(|claim| claim.node.is_none()).cloned().collect::<Vec<_>>() {
            self.set_claim(&claim.uid, Some(claim.clone()));
        }
    }

    /// A claim that names no node goes to one that serves its namespace, so that it is refused once and not by all.
    fn node_for<'a>(&'a self, claim: &'a Claim) -> &'a str {
        let serves = |listener: &Listener| {
            listener.config.borrow().namespaces.as_ref().is_none_or(|served| served.contains(&claim.namespace))
        };
        let first_to_serve = || Some(self.listeners.iter().find(|(_, listener)| serves(listener))?.0.as_str());
        claim.node.as_deref().or_else(first_to_serve).unwrap_or(NOBODY)
    }

    pub(super) fn set_claim(&mut self, uid: &str, claim: Option<Arc<Claim>>) {
        let before = self.claims.remove(uid);
        self.wake(before.as_deref());
        if let Some(claim) = claim {
            let node = self.node_for(&claim).to_owned();
            self.claims.insert(uid, &node, claim);
            self.wake(Some(&node));
        }
    }

    pub(super) fn set_volume(&mut self, uid: &str, volume: Option<Arc<Provisioned>>) {
        let Some(volumes) = &mut self.volumes else { return };
        let before = volumes.remove(uid);
        if let Some(volume) = &volume {
            volumes.insert(uid, &volume.node, volume.clone());
        }
        self.wake(volume.as_ref().map(|volume| volume.node.as_str()).or(before.as_deref()));
    }

    pub(super) fn replace_claims(&mut self, claims: Vec<Arc<Claim>>, has_class: bool) {
        (self.claims, self.has_class) = (Table::default(), Some(has_class));
        for claim in claims {
            self.set_claim(&claim.uid, Some(claim.clone()));
        }
        self.wake_all();
    }

    pub(super) fn replace_volumes(&mut self, listed: Vec<Arc<Provisioned>>) {
        let volumes = self.volumes.insert(Table::default());
        for volume in listed {
            volumes.insert(&volume.uid, &volume.node, volume.clone());
        }
        self.wake_all();
    }

    fn wake(&self, node: Option<&str>) {
        if let Some(listener) = node.and_then(|node| self.listeners.get(node)) {
            listener.changed.notify_one();
        }
    }

    fn wake_all(&self) {
        self.listeners.values().for_each(|listener| listener.changed.notify_one());
    }
}
