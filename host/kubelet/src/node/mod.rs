//! One node: its configuration, what is known of it, and the tasks that serve it while this replica owns it.
//!
//! Large futures that seldom run are boxed here and below, so that they take no room in a node at rest.

mod directory;
mod health;
mod lease;
mod object;
mod registration;
mod replica;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use davit_backend::Backend;
use davit_lifecycle::{Event, Gate, Tenure};
use davit_model::{PodNetwork, ProviderInfo};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use replica::Replica;

use crate::events::{Recorder, Subject};
use crate::pods::{self, Slots};
use crate::{Cluster, NodeConfig};

const RECENT_ERRORS: usize = 10;
const LAST_EVENTS_WITHIN: Duration = Duration::from_secs(1);

pub struct Node {
    pub(crate) name: String,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) config: watch::Sender<Arc<NodeConfig>>,
    pub(crate) view: watch::Sender<Arc<View>>,
    pub(crate) events: Recorder,
    pub(crate) slots: Slots,
    /// Asks for the backend's health to be checked soon.
    pub(crate) suspicion: Notify,
    replica: Arc<Replica>,
    /// Sends on each renewal, which wakes whatever waited for the Lease.
    tenure: watch::Sender<Tenure>,
    /// Where the tenure's clock starts.
    epoch: Instant,
    errors: Mutex<VecDeque<RecentError>>,
}

/// What the API server and the backend last said about the node.
#[derive(Debug, Default, Clone)]
pub(crate) struct View {
    /// None until the Node is registered.
    pub uid: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Until the backend has answered, only the operator's figures: a guess must not refuse a pod.
    pub allocatable: BTreeMap<String, u64>,
    pub network: PodNetwork,
    pub ready: bool,
    pub message: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct RecentError {
    pub time: Timestamp,
    pub message: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct NodeSnapshot {
    /// Whether this replica holds the node's Lease.
    pub owned: bool,
    pub ready: bool,
    pub message: String,
    pub pods: usize,
    pub queued_events: usize,
    pub recent_errors: Vec<RecentError>,
}

impl Node {
    pub fn new(cluster: Arc<Cluster>, replica: Arc<Replica>, config: NodeConfig) -> Arc<Self> {
        Arc::new(Self {
            name: config.name.clone(),
            cluster,
            tenure: watch::Sender::new(Tenure::new(config.address())),
            config: watch::Sender::new(Arc::new(config)),
            view: watch::Sender::new(Arc::new(View { message: "starting".into(), ..View::default() })),
            events: Recorder::default(),
            slots: Slots::default(),
            suspicion: Notify::new(),
            replica,
            epoch: Instant::now(),
            errors: Mutex::default(),
        })
    }

    /// Waits for the node's Lease and serves while it holds it, until `stop`. It then releases the Lease, and leaves
    /// the workloads and the Node as they are. Fails only if the API server refuses this node.
    pub async fn run(self: Arc<Self>, backend: Arc<dyn Backend>, stop: CancellationToken) -> anyhow::Result<()> {
        let span = tracing::error_span!("node", node = self.name);
        let terms = async {
            self.cluster.services.start();
            let mut first = true;
            while let Some(lease) = stop.run_until_cancelled(Box::pin(lease::acquire(&self, first))).await {
                let (ending, served) = (stop.child_token(), CancellationToken::new());
                let serve = async {
                    let _served = served.drop_guard_ref();
                    Box::pin(self.serve(&backend, &ending)).await
                };
                let (outcome, ()) = tokio::join!(serve, Box::pin(lease::hold(&self, lease?, &ending, &served)));
                outcome?;
                first = false;
            }
            Ok(())
        };
        let outcome = terms.instrument(span).await;
        self.replica.forget(&self.name);
        outcome
    }

    /// One term of ownership.
    async fn serve(self: &Arc<Self>, backend: &Arc<dyn Backend>, ending: &CancellationToken) -> anyhow::Result<()> {
        let (health, checked) = watch::channel(health::Checked::default());
        let outcome = tokio::select! {
            () = pods::run(self, backend, ending) => Ok(()),
            refused = registration::run(self, backend.info(), checked) => refused,
            () = health::run(self, backend.as_ref(), health) => Ok(()),
            () = self.events.deliver(&self.cluster, &self.name) => Ok(()),
        };
        // What is left is dropped: events are not worth holding up a hand-over for.
        let _ = tokio::time::timeout(LAST_EVENTS_WITHIN, self.events.flush(&self.cluster, &self.name)).await;
        self.view.send_replace(Arc::default());
        outcome
    }

    /// Takes effect at once. The name and the address cannot change.
    pub fn reconfigure(&self, config: NodeConfig) {
        let running = self.config();
        self.config.send_replace(Arc::new(NodeConfig {
            name: self.name.clone(),
            ip: running.ip,
            port: running.port,
            ..config
        }));
    }

    pub fn record_node_event(&self, warning: bool, reason: &str, message: &str) {
        // kubectl looks for a Node's events under its name, as the kubelet files them.
        let subject = Arc::new(Subject { namespace: None, name: self.name.clone(), uid: self.name.as_str().into() });
        self.record(subject, Event { warning, reason: reason.into(), message: message.into(), field_path: None });
    }

    pub fn snapshot(&self) -> NodeSnapshot {
        let (view, owned) = (self.view(), self.holds_lease());
        NodeSnapshot {
            owned,
            ready: owned && view.ready,
            message: if owned { view.message.clone() } else { "waiting for the node's Lease".into() },
            pods: self.slots.count(),
            queued_events: self.events.backlog(),
            recent_errors: self.errors.lock().iter().cloned().collect(),
        }
    }

    pub(crate) fn config(&self) -> Arc<NodeConfig> {
        self.config.borrow().clone()
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub(crate) fn holds_lease(&self) -> bool {
        self.tenure.borrow().may_change(self.epoch.elapsed())
    }

    pub(crate) async fn until_holds_lease(&self) {
        // The sender is a field of `self`, so the channel cannot close.
        let _ = self.tenure.subscribe().wait_for(|tenure| tenure.may_change(self.epoch.elapsed())).await;
    }

    pub(crate) fn record(&self, subject: Arc<Subject>, event: Event) {
        if event.warning || self.config.borrow().normal_events {
            self.events.record(subject, event);
        }
    }

    /// Logs a problem and keeps it for `davit status`, unless it repeats a recent one.
    pub(crate) fn note_error(&self, message: String) {
        let mut errors = self.errors.lock();
        let now = Timestamp::now();
        match errors.iter().position(|error| error.message == message).and_then(|index| errors.remove(index)) {
            Some(earlier) if now.duration_since(earlier.time).as_secs() < 60 => tracing::debug!("{message}"),
            _ => tracing::warn!("{message}"),
        }
        if errors.len() == RECENT_ERRORS {
            errors.pop_front();
        }
        errors.push_back(RecentError { time: now, message });
    }

    pub(crate) fn with_gate<T>(&self, provider: &ProviderInfo, decide: impl FnOnce(&Gate<'_>) -> T) -> T {
        let (config, view) = (self.config(), self.view());
        decide(&Gate {
            name: &self.name,
            os: config.os(provider),
            labels: &view.labels,
            taints: &view.taints,
            allocatable: &view.allocatable,
            namespaces: config.namespaces.as_deref(),
            allow: config.allow,
            tokens: config.gives_tokens(provider),
            provider,
        })
    }
}
