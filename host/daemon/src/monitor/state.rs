//! The state of the process, as `davit status`, the probes and the metrics read it.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use davit_config::cluster::Connection;
use davit_config::text::describe;
use davit_kubelet::{Node, NodeSnapshot};
use davit_sandbox::Provider;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::report::{Health, NodeReport, ProcessReport, RecentError, Report};
use crate::follower::SwapOutcome;

const RECENT_ERRORS: usize = 10;

/// A running node, and what has happened to it.
pub struct NodeState {
    pub name: String,
    pub node: Arc<Node>,
    pub provider: Arc<Provider>,
    connection: Arc<Connection>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    swaps: u64,
    swaps_refused: u64,
    panics: u64,
    /// Why the provider that the edited configuration names does not serve.
    edit_error: Option<String>,
    /// Why the present contents of the provider's file or tag do not serve.
    component_error: Option<String>,
    /// Why the cluster refuses the node.
    unregistered: Option<String>,
    errors: VecDeque<RecentError>,
}

impl History {
    fn add_error(&mut self, message: String) {
        self.errors.truncate(RECENT_ERRORS - 1);
        self.errors.push_front(RecentError { time: jiff::Timestamp::now(), message });
    }
}

impl NodeState {
    pub fn note_swap(&self, outcome: SwapOutcome) {
        let mut history = self.history.lock();
        history.swaps += u64::from(matches!(outcome, SwapOutcome::Swapped));
        let refusal = match outcome {
            SwapOutcome::Swapped | SwapOutcome::UpToDate => None,
            SwapOutcome::Refused(reason) => Some(reason),
        };
        if let Some(reason) = refusal.as_ref().filter(|_| refusal != history.component_error) {
            self.announce_refusal(&mut history, reason);
        }
        history.component_error = refusal;
    }

    /// Records why the provider in the configuration file was refused, or that it was not.
    pub fn note_edit(&self, refusal: Option<String>) {
        let mut history = self.history.lock();
        if let Some(reason) = refusal.as_ref().filter(|_| refusal != history.edit_error) {
            self.announce_refusal(&mut history, reason);
        }
        history.edit_error = refusal;
    }

    fn announce_refusal(&self, history: &mut History, reason: &str) {
        let message = format!("Provider swap refused, and the old one keeps serving: {reason}");
        // A standby would hold the event until it took the node over, when it would no longer be true.
        if self.node.snapshot().owned {
            self.node.record_node_event(true, "ProviderSwapRefused", &message);
        }
        history.swaps_refused += 1;
        history.add_error(message);
    }

    /// Records that one of the node's tasks ended in a panic.
    pub fn note_crash(&self, error: &anyhow::Error) {
        let message = describe(error);
        tracing::error!(node = self.name, "{message}");
        let mut history = self.history.lock();
        history.panics += 1;
        history.add_error(message);
    }

    fn report(&self) -> NodeReport {
        let (snapshot, info) = (self.node.snapshot(), self.provider.current());
        let mut history = self.history.lock();
        history.unregistered.take_if(|_| snapshot.owned);
        let (health, message) = match (self.connection.signed_out(), history.unregistered.clone()) {
            (Some(reason), _) => (Health::SignedOut, reason),
            (None, Some(reason)) => (Health::NotReady, reason),
            (None, None) => (health_of(&snapshot), snapshot.message),
        };
        let of_pods =
            snapshot.recent_errors.into_iter().map(|error| RecentError { time: error.time, message: error.message });
        let mut recent_errors: Vec<_> = history.errors.iter().cloned().chain(of_pods).collect();
        recent_errors.sort_by_key(|error| error.time);
        NodeReport {
            name: self.name.clone(),
            pid: std::process::id(),
            provider: info.description.name.clone(),
            version: info.description.version.clone(),
            digest: info.digest.clone(),
            health,
            message,
            pods: snapshot.pods as u64,
            refused_pods: snapshot.refused.into_iter().map(|(reason, count)| (reason, count as u64)).collect(),
            // A standby does not check the backend, so what it last saw as the owner is stale.
            backend_error: snapshot.backend_fault.filter(|_| snapshot.owned || snapshot.offline),
            tunnel: snapshot.tunnel,
            panics: history.panics + snapshot.worker_panics,
            queued_events: snapshot.queued_events as u64,
            swaps: history.swaps,
            swaps_refused: history.swaps_refused,
            swap_error: history.edit_error.clone().or_else(|| history.component_error.clone()),
            recent_errors,
        }
    }
}

fn health_of(snapshot: &NodeSnapshot) -> Health {
    match snapshot {
        NodeSnapshot { ready: true, .. } => Health::Ready,
        NodeSnapshot { closed: true, .. } => Health::Closed,
        NodeSnapshot { owned: true, .. } => Health::NotReady,
        NodeSnapshot { offline: true, .. } | NodeSnapshot { lease_error: Some(_), .. } => Health::Offline,
        NodeSnapshot { .. } => Health::Standby,
    }
}

/// A node of the configuration that has not been able to start.
pub struct UnstartedNode {
    pub name: String,
    pub provider: String,
    pub reason: String,
}

impl UnstartedNode {
    fn report(&self) -> NodeReport {
        NodeReport {
            name: self.name.clone(),
            pid: std::process::id(),
            provider: self.provider.clone(),
            health: Health::NotReady,
            message: self.reason.clone(),
            ..NodeReport::default()
        }
    }
}

pub struct ProcessState {
    process: Mutex<ProcessReport>,
    nodes: Mutex<BTreeMap<String, Arc<NodeState>>>,
    unstarted: Mutex<Vec<UnstartedNode>>,
    /// Set when the cluster has refused every node.
    all_refused: watch::Sender<Option<String>>,
}

impl ProcessState {
    pub fn new(config: Option<&Path>) -> Self {
        let process = ProcessReport {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            config: config.and_then(|path| std::path::absolute(path).ok()),
            ..ProcessReport::default()
        };
        Self {
            process: Mutex::new(process),
            nodes: Mutex::default(),
            unstarted: Mutex::default(),
            all_refused: watch::Sender::default(),
        }
    }

    pub fn add(
        &self,
        name: &str,
        node: Arc<Node>,
        provider: Arc<Provider>,
        connection: Arc<Connection>,
    ) -> Arc<NodeState> {
        let state =
            Arc::new(NodeState { name: name.to_owned(), node, provider, connection, history: Mutex::default() });
        self.nodes.lock().insert(name.to_owned(), state.clone());
        state
    }

    pub fn set_unstarted(&self, nodes: Vec<UnstartedNode>) {
        *self.unstarted.lock() = nodes;
    }

    pub fn remove(&self, name: &str) {
        self.nodes.lock().remove(name);
    }

    pub fn set_serving(&self, serving: bool) {
        self.process.lock().serving = serving;
    }

    pub fn set_config_error(&self, error: Option<String>) {
        self.process.lock().config_error = error;
    }

    pub fn count_reload(&self) {
        self.process.lock().reloads += 1;
    }

    pub fn count_refused_reload(&self) {
        self.process.lock().reloads_refused += 1;
    }

    /// Returns false if this ends the process, which then gives the reason itself.
    pub fn note_unregistered(&self, node: &NodeState, reason: &str) -> bool {
        node.history.lock().unregistered = Some(reason.to_owned());
        let all = self.nodes.lock().values().all(|node| node.history.lock().unregistered.is_some());
        !all || self.all_refused.send(Some(reason.to_owned())).is_err()
    }

    /// Resolves if the cluster refuses every node while this is waiting.
    pub async fn none_registered(&self) -> String {
        let mut all_refused = self.all_refused.subscribe();
        let reason = all_refused.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or_default()
    }

    pub fn report(&self) -> Report {
        let running = self.nodes.lock().clone();
        let mut nodes: Vec<_> = running.values().map(|node| node.report()).collect();
        nodes.extend(self.unstarted.lock().iter().map(UnstartedNode::report));
        Report { process: self.process.lock().clone(), nodes }
    }
}
