//! Starts the tasks that serve a node, whenever this replica owns it.

use std::sync::Arc;
use std::time::Duration;

use davit_backend::Backend;
use davit_lifecycle::Event;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::health::{self, BackendHealth};
use super::lease::LeaseClient;
use super::replica::Replica;
use super::snapshot::NodeSnapshot;
use super::{network, registration, tunnel_relay};
use crate::cluster::Cluster;
use crate::config::NodeConfig;
use crate::context::{NetworkState, NodeContext};
use crate::{pods, pressure, provisioning};

const LAST_EVENTS_WITHIN: Duration = Duration::from_secs(1);

pub struct Node {
    pub(super) context: Arc<NodeContext>,
    replica: Arc<Replica>,
}

impl Node {
    pub fn new(cluster: Arc<Cluster>, replica: Arc<Replica>, config: NodeConfig) -> Arc<Self> {
        let id = replica.id_at(config.address());
        Arc::new(Self { context: Arc::new(NodeContext::new(cluster, config, id)), replica })
    }

    /// Waits for the node's Lease and serves while it holds it, until `stop`. It then releases the Lease, and leaves
    /// the workloads and the Node as they are. Fails only if the API server refuses this node.
    pub async fn run(self: Arc<Self>, backend: Arc<dyn Backend>, stop: CancellationToken) -> anyhow::Result<()> {
        let span = tracing::error_span!("node", node = self.context.name);
        let outcome = self.serve_whenever_owner(&backend, &stop).instrument(span).await;
        self.replica.note_owner(&self.context.name, None);
        outcome
    }

    async fn serve_whenever_owner(&self, backend: &Arc<dyn Backend>, stop: &CancellationToken) -> anyhow::Result<()> {
        self.context.cluster.services.start();
        let leases = LeaseClient::new(&self.context, &self.replica, backend.info());
        let mut is_first_try = true;
        while let Some(lease) = stop.run_until_cancelled(Box::pin(leases.acquire(is_first_try))).await {
            let (ending, served) = (stop.child_token(), CancellationToken::new());
            let serve = async {
                let _served = served.drop_guard_ref();
                Box::pin(self.serve(backend, &ending)).await
            };
            let (outcome, ()) = tokio::join!(serve, Box::pin(leases.hold(lease?, &ending, &served)));
            outcome?;
            is_first_try = false;
        }
        Ok(())
    }

    /// Returns after `ending`, or if the Node cannot be registered.
    async fn serve(&self, backend: &Arc<dyn Backend>, ending: &CancellationToken) -> anyhow::Result<()> {
        let node = &self.context;
        let (health_sender, health) = watch::channel(BackendHealth::default());
        let outcome = tokio::select! {
            () = pods::run(node, backend, ending) => Ok(()),
            refused = registration::run(node, backend.info(), health) => refused,
            () = health::run(node, backend.as_ref(), health_sender) => Ok(()),
            () = network::run(node, backend.info()) => Ok(()),
            () = tunnel_relay::run(node, backend.as_ref()) => Ok(()),
            () = pressure::run(node, backend.as_ref()) => Ok(()),
            () = provisioning::run(node, backend.as_ref()) => Ok(()),
            () = node.events.deliver(&node.cluster, &node.name) => Ok(()),
        };
        // What is left is dropped: events are not worth holding up a hand-over for.
        let _ = tokio::time::timeout(LAST_EVENTS_WITHIN, node.events.flush(&node.cluster, &node.name)).await;
        node.view.send_replace(Arc::default());
        node.network.send_replace(NetworkState::Starting);
        node.pressure.send_replace(None);
        outcome
    }

    /// Takes effect at once. The name and the address cannot change.
    pub fn reconfigure(&self, config: NodeConfig) {
        let running = self.context.config();
        let config = NodeConfig { name: running.name.clone(), ip: running.ip, port: running.port, ..config };
        self.context.config.send_replace(Arc::new(config));
    }

    pub fn record_node_event(&self, warning: bool, reason: &str, message: &str) {
        self.context.record_node_event(Event { warning, ..Event::normal(reason, message) });
    }

    pub fn snapshot(&self) -> NodeSnapshot {
        NodeSnapshot::of(&self.context)
    }
}
