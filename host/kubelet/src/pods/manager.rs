//! What a node's pods share for as long as this replica owns the node.

use std::sync::Arc;

use davit_backend::Backend;
use davit_lifecycle::{Monotonic, NodeFacts, Now, Reservation, Usage};
use davit_model::ProviderInfo;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::observer::Observer;
use super::pacing::Pacing;
use super::resizes::Resizes;
use super::sole_users::SoleUsers;
use crate::context::{NodeContext, Packer};
use crate::probes::ExecShares;

/// How many pods may have large inputs in memory at once.
const LARGE_INPUTS_AT_ONCE: usize = 4;

pub(super) struct PodManager {
    pub node: Arc<NodeContext>,
    pub backend: Arc<dyn Backend>,
    pub facts: Mutex<Arc<NodeFacts>>,
    pub usage: Mutex<Usage>,
    pub resizes: Resizes,
    pub sole_users: SoleUsers,
    pub observer: Observer,
    pub pacing: Pacing,
    pub packer: Packer,
    pub large_inputs: Semaphore,
    pub exec_shares: ExecShares,
    pub workers: TaskTracker,
    pub worker_panicked: Notify,
}

impl PodManager {
    pub fn new(node: Arc<NodeContext>, backend: Arc<dyn Backend>, observer: Observer) -> Self {
        let provider = backend.info().borrow().clone();
        let facts = NodeFacts { ip: node.config().ip.to_string(), provider, owner_id: fastrand::u32(..) };
        Self {
            node,
            backend,
            facts: Mutex::new(Arc::new(facts)),
            usage: Mutex::default(),
            resizes: Resizes::default(),
            sole_users: SoleUsers::default(),
            observer,
            pacing: Pacing::default(),
            packer: Packer::default(),
            large_inputs: Semaphore::new(LARGE_INPUTS_AT_ONCE),
            exec_shares: ExecShares::default(),
            workers: TaskTracker::new(),
            worker_panicked: Notify::new(),
        }
    }

    pub fn provider(&self) -> Arc<ProviderInfo> {
        self.facts.lock().provider.clone()
    }

    /// Hands back a pod's room, which a resize may be waiting for.
    pub fn release(&self, reservation: Reservation) {
        self.usage.lock().release(reservation);
        self.resizes.room_freed();
    }

    pub fn now(&self) -> Now {
        Now { monotonic: Monotonic::from_elapsed(self.node.epoch.elapsed()), wall: Timestamp::now() }
    }

    /// None for a time so far off that it will never come.
    pub fn instant_of(&self, time: Monotonic) -> Option<Instant> {
        self.node.epoch.checked_add(time.since(Monotonic::from_elapsed(std::time::Duration::ZERO)))
    }
}
