//! The one value that each of a node's tasks holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use davit_lifecycle::pressure::Pressure;
use davit_lifecycle::{Authority, Event, Gate, LeaseHolder, ReplicaId};
use davit_model::ProviderInfo;
use davit_network::tunnel::Roster;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::errors::RecentErrors;
use super::network::NetworkState;
use super::pod_registry::PodRegistry;
use super::view::NodeView;
use crate::cluster::Cluster;
use crate::config::NodeConfig;
use crate::events::{Recorder, Subject};
use crate::write_queue::WriteQueue;

pub(crate) struct NodeContext {
    pub name: String,
    pub cluster: Arc<Cluster>,
    pub config: watch::Sender<Arc<NodeConfig>>,
    pub view: watch::Sender<Arc<NodeView>>,
    pub network: watch::Sender<NetworkState>,
    /// The addresses of the pods behind the tunnel.
    pub roster: Arc<Roster>,
    /// None until this owner has looked at the machine.
    pub pressure: watch::Sender<Option<Pressure>>,
    pub pods: PodRegistry,
    /// True from the first pod list until the node is given up.
    pub has_listed_pods: watch::Sender<bool>,
    pub writes: WriteQueue,
    pub events: Recorder,
    pub errors: RecentErrors,
    /// Asks for the backend's health to be checked soon.
    pub health_check_wanted: Notify,
    /// Sends after each try at a renewal, which wakes whatever waited for the Lease.
    pub lease: watch::Sender<LeaseHolder>,
    /// Why the last try to read or write the Lease failed, if it did.
    pub lease_error: Mutex<Option<String>>,
    /// Whether, as of the last renewal, no other replica could reach the backend.
    pub is_sole_replica: AtomicBool,
    /// How many pods' workers have panicked.
    pub worker_panics: AtomicU64,
    /// Where the node's monotonic clock starts.
    pub epoch: Instant,
}

impl NodeContext {
    pub fn new(cluster: Arc<Cluster>, config: NodeConfig, replica: ReplicaId) -> Self {
        Self {
            name: config.name.clone(),
            writes: WriteQueue::new(cluster.writes.clone()),
            cluster,
            config: watch::Sender::new(Arc::new(config)),
            view: watch::Sender::default(),
            network: watch::Sender::default(),
            roster: Arc::default(),
            pressure: watch::Sender::default(),
            pods: PodRegistry::default(),
            has_listed_pods: watch::Sender::new(false),
            events: Recorder::default(),
            errors: RecentErrors::default(),
            health_check_wanted: Notify::new(),
            lease: watch::Sender::new(LeaseHolder::new(replica)),
            lease_error: Mutex::default(),
            is_sole_replica: AtomicBool::new(false),
            worker_panics: AtomicU64::new(0),
            epoch: Instant::now(),
        }
    }

    pub fn config(&self) -> Arc<NodeConfig> {
        self.config.borrow().clone()
    }

    pub fn view(&self) -> Arc<NodeView> {
        self.view.borrow().clone()
    }

    pub fn authority(&self) -> Authority {
        self.authority_of(&self.lease.borrow())
    }

    fn authority_of(&self, holder: &LeaseHolder) -> Authority {
        holder.authority(self.epoch.elapsed(), self.is_sole_replica.load(Ordering::Relaxed))
    }

    pub fn holds_lease(&self) -> bool {
        self.authority() == Authority::Full
    }

    pub async fn until_authority_exceeds(&self, present: Authority) {
        // The sender is a field of `self`, so the channel cannot close.
        let _ = self.lease.subscribe().wait_for(|holder| self.authority_of(holder) > present).await;
    }

    pub async fn until_holds_lease(&self) {
        self.until_authority_exceeds(Authority::Offline).await;
    }

    pub fn record(&self, subject: Arc<Subject>, event: Event) {
        if event.warning || self.config.borrow().normal_events {
            self.events.record(subject, event);
        }
    }

    pub fn record_node_event(&self, event: Event) {
        // kubectl looks for a Node's events under its name, as the kubelet files them.
        let subject =
            Subject { kind: "Node", namespace: None, name: self.name.clone(), uid: self.name.as_str().into() };
        self.record(Arc::new(subject), event);
    }

    /// The gate for pods of one namespace.
    pub fn with_gate<T>(&self, provider: &ProviderInfo, namespace: &str, decide: impl FnOnce(&Gate<'_>) -> T) -> T {
        let (config, view) = (self.config(), self.view());
        let pressure = self.pressure.borrow().unwrap_or(view.pressure);
        decide(&Gate {
            name: &self.name,
            os: config.os(provider),
            labels: &view.labels,
            taints: &view.taints,
            allocatable: &view.allocatable,
            advertised: &view.advertised,
            namespaces: config.namespaces.as_deref(),
            allow: config.allow.of(namespace),
            tokens: config.gives_tokens(provider),
            pressure,
            provider,
        })
    }
}
