//! The watches of StorageClasses, claims and PersistentVolumes, which all the nodes of one connection share.
//!
//! `watches` fills the `index`, which wakes only the node that a change concerns.

mod index;
mod table;
mod watches;

use std::sync::{Arc, OnceLock};

use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use self::index::{Index, Listener};
use crate::config::NodeConfig;

pub(crate) struct Storage {
    client: Client,
    pub index: Arc<Mutex<Index>>,
    watches: OnceLock<AbortOnDropHandle<()>>,
}

/// A node hears of its claims and volumes until this is dropped.
pub(crate) struct Subscription<'a> {
    storage: &'a Storage,
    node: String,
    pub changed: Arc<Notify>,
}

impl Storage {
    pub fn new(client: Client) -> Self {
        Self { client, index: Arc::default(), watches: OnceLock::new() }
    }

    pub fn subscribe(&self, config: watch::Receiver<Arc<NodeConfig>>) -> Subscription<'_> {
        let (node, changed) = (config.borrow().name.clone(), Arc::new(Notify::new()));
        self.index.lock().listen(node.clone(), Listener { config, changed: changed.clone() });
        let start = || AbortOnDropHandle::new(tokio::spawn(watches::run(self.client.clone(), self.index.clone())));
        self.watches.get_or_init(start);
        Subscription { storage: self, node, changed }
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        self.storage.index.lock().stop_listening(&self.node, &self.changed);
    }
}
