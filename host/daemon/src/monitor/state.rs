//! The state of the process, as `davit status`, the probes and the metrics read it.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use davit_kubelet::Node;
use davit_sandbox::Provider;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::report::{Health, NodeReport, ProcessReport, RecentError, Report};
use crate::follower::Swap;

const RECENT_ERRORS: usize = 10;

pub struct NodeState {
    pub node: Arc<Node>,
    pub provider: Arc<Provider>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    swaps: u64,
    swaps_refused: u64,
    swap_error: Option<String>,
    unregistered: Option<String>,
    errors: VecDeque<RecentError>,
}

impl NodeState {
    pub fn note(&self, swap: Swap) {
        let mut history = self.history.lock();
        match swap {
            Swap::Done { changed } => {
                history.swaps += u64::from(changed);
                history.swap_error = None;
            }
            Swap::Refused(reason) if history.swap_error.as_ref() == Some(&reason) => {}
            Swap::Refused(reason) => {
                let message = format!("Provider swap refused, and the old one keeps serving: {reason}");
                // A standby would hold the event until it took the node over, when it would no longer be true.
                if self.node.snapshot().owned {
                    self.node.record_node_event(true, "ProviderSwapRefused", &message);
                }
                history.swaps_refused += 1;
                history.swap_error = Some(reason);
                history.errors.truncate(RECENT_ERRORS - 1);
                history.errors.push_front(RecentError { time: jiff::Timestamp::now(), message });
            }
        }
    }

    fn report(&self, name: &str) -> NodeReport {
        let (snapshot, info) = (self.node.snapshot(), self.provider.current());
        let mut history = self.history.lock();
        history.unregistered.take_if(|_| snapshot.owned);
        let health = match (snapshot.owned, snapshot.ready) {
            (true, true) => Health::Ready,
            (false, _) if history.unregistered.is_none() => Health::Standby,
            _ => Health::NotReady,
        };
        let of_pods =
            snapshot.recent_errors.into_iter().map(|error| RecentError { time: error.time, message: error.message });
        let mut recent_errors: Vec<_> = history.errors.iter().cloned().chain(of_pods).collect();
        recent_errors.sort_by_key(|error| error.time);
        NodeReport {
            name: name.to_owned(),
            pid: std::process::id(),
            provider: info.description.name.clone(),
            version: info.description.version.clone(),
            digest: info.digest.clone(),
            health,
            message: history.unregistered.clone().unwrap_or(snapshot.message),
            pods: snapshot.pods as u64,
            queued_events: snapshot.queued_events as u64,
            swaps: history.swaps,
            swaps_refused: history.swaps_refused,
            swap_error: history.swap_error.clone(),
            recent_errors,
        }
    }
}

pub struct ProcessState {
    process: Mutex<ProcessReport>,
    nodes: Mutex<BTreeMap<String, Arc<NodeState>>>,
    /// Set when the cluster has refused every node.
    hopeless: watch::Sender<Option<String>>,
}

impl ProcessState {
    pub fn new(config: Option<&Path>) -> Self {
        let process = ProcessReport {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            config: config.and_then(|path| std::path::absolute(path).ok()),
            ..ProcessReport::default()
        };
        Self { process: Mutex::new(process), nodes: Mutex::default(), hopeless: watch::Sender::default() }
    }

    pub fn add(&self, name: &str, node: Arc<Node>, provider: Arc<Provider>) -> Arc<NodeState> {
        let view = Arc::new(NodeState { node, provider, history: Mutex::default() });
        self.nodes.lock().insert(name.to_owned(), view.clone());
        view
    }

    pub fn remove(&self, name: &str) {
        self.nodes.lock().remove(name);
    }

    pub fn set_serving(&self, serving: bool) {
        self.process.lock().serving = serving;
    }

    pub fn note_reload(&self, refusal: Option<String>) {
        let mut process = self.process.lock();
        *(if refusal.is_some() { &mut process.reloads_refused } else { &mut process.reloads }) += 1;
        process.config_error = refusal;
    }

    /// Returns false if this ends the process, which then gives the reason itself.
    pub fn note_unregistered(&self, view: &NodeState, reason: &str) -> bool {
        view.history.lock().unregistered = Some(reason.to_owned());
        let all = self.nodes.lock().values().all(|view| view.history.lock().unregistered.is_some());
        !all || self.hopeless.send(Some(reason.to_owned())).is_err()
    }

    /// Resolves if the cluster refuses every node while this is waiting.
    pub async fn none_registered(&self) -> String {
        let mut hopeless = self.hopeless.subscribe();
        let reason = hopeless.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or_default()
    }

    pub fn report(&self) -> Report {
        let views = self.nodes.lock().clone();
        let nodes = views.iter().map(|(name, view)| view.report(name)).collect();
        Report { process: self.process.lock().clone(), nodes }
    }
}
