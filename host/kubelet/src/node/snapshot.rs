//! A node's state, for `davit status`, `/readyz` and the metrics.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use davit_lifecycle::Authority;
use davit_network::tunnel::TunnelCounts;
use serde::Serialize;

use crate::context::{NodeContext, Readiness, RecentError};

#[derive(Debug, Clone, Serialize)]
pub struct NodeSnapshot {
    /// Whether this replica holds the node's Lease.
    pub owned: bool,
    /// Whether the Node is Ready and open to new pods.
    pub ready: bool,
    /// The Node is Ready, and closed to new pods because of `backend_fault`.
    pub closed: bool,
    /// The API server is away, and this replica keeps the node's pods running without the Lease.
    pub offline: bool,
    pub message: String,
    pub backend_fault: Option<String>,
    /// Why the last try to read or write the Lease failed, if it did.
    pub lease_error: Option<String>,
    pub pods: usize,
    /// How many of those are refused, by reason.
    pub refused: BTreeMap<String, usize>,
    /// How many pods' workers have panicked, and been started again.
    pub worker_panics: u64,
    pub queued_events: usize,
    /// Since the tunnel was opened, if it is open.
    pub tunnel: Option<TunnelCounts>,
    pub recent_errors: Vec<RecentError>,
}

impl NodeSnapshot {
    pub(super) fn of(node: &NodeContext) -> Self {
        let (view, authority) = (node.view(), node.authority());
        let owned = authority == Authority::Full;
        let lease_error = node.lease_error.lock().clone();
        let message = match (authority, &view.readiness) {
            (Authority::None, _) => lease_error.clone().unwrap_or_else(|| "waiting for the node's Lease".into()),
            (Authority::Offline, _) => "the node's Lease cannot be renewed; its pods are kept running meanwhile".into(),
            (Authority::Full, Readiness::Closed(fault)) => format!("closed to new pods: {fault}"),
            (Authority::Full, readiness) => readiness.message().into(),
        };
        Self {
            owned,
            ready: owned && view.readiness == Readiness::Ready,
            closed: owned && matches!(view.readiness, Readiness::Closed(_)),
            offline: authority == Authority::Offline,
            message,
            backend_fault: view.readiness.backend_fault().map(Into::into),
            lease_error,
            pods: node.pods.count(),
            refused: node.pods.refusals(),
            worker_panics: node.worker_panics.load(Ordering::Relaxed),
            queued_events: node.events.backlog(),
            tunnel: node.network.borrow().tunnel().map(|tunnel| tunnel.counts()),
            recent_errors: node.errors.list(),
        }
    }
}
