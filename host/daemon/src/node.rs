//! One node: made ready without touching anything, then started, changed and stopped.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use davit_config::NodeSpec;
use davit_config::cluster::Connection;
use davit_config::text::describe;
use davit_kubelet::{Node, Replica};
use davit_model::PodDirectory;
use davit_registry::Loader;
use davit_sandbox::{Context, PreparedSwap, Provider};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::capacity;
use crate::follower::ProviderFollower;
use crate::monitor::{NodeState, ProcessState};
use crate::panics::{Panic, catch_panic};
use crate::retry::Retry;

/// A node's connection to its cluster, and the address at which the cluster reaches it.
#[derive(Clone)]
pub struct Binding {
    pub connection: Arc<Connection>,
    pub ip: IpAddr,
    /// Shared with the node that had this address before, so that a restart never finds its own port in use.
    pub listener: Arc<TcpListener>,
    pub address: SocketAddr,
}

impl Binding {
    pub fn cluster_id(&self, spec: &NodeSpec) -> String {
        spec.endpoint.cluster_id.as_ref().unwrap_or(&self.connection.id).clone()
    }
}

/// The node's HTTPS server, ready to serve.
struct KubeletApi {
    server: davit_api::Server,
    listener: tokio::net::TcpListener,
}

impl KubeletApi {
    fn new(spec: &NodeSpec, binding: &Binding) -> Result<Self> {
        let access = binding.connection.access(&spec.endpoint.client_ca)?;
        let server = davit_api::Server::new(access, &spec.name, binding.ip, spec.endpoint.certificate.clone())?;
        Ok(Self { server, listener: tokio::net::TcpListener::from_std(binding.listener.try_clone()?)? })
    }
}

/// A node that has passed its checks and holds its port, and has not yet contacted its backend.
pub struct PreparedNode {
    spec: NodeSpec,
    binding: Binding,
    node: Arc<Node>,
    provider: Arc<Provider>,
    api: KubeletApi,
    /// Kept across swaps, because a node's own identity may not change its taints.
    provider_name: String,
}

pub fn require_workloads(provider: &Provider) -> Result<()> {
    let info = provider.current();
    let name = &info.description.name;
    ensure!(
        info.capabilities.workloads,
        "provider {name} runs no pods; one with node groups is for `davit autoscaler`"
    );
    Ok(())
}

impl PreparedNode {
    pub async fn new(mut spec: NodeSpec, binding: Binding, loader: &Loader, replica: &Arc<Replica>) -> Result<Self> {
        let (component, _) = loader.load(&spec.provider).await?;
        let provider_name = spec.provider.source.name().unwrap_or(&component.description().name).to_owned();
        let Binding { connection, ip, .. } = &binding;
        let config = spec.kubelet(*ip, binding.address.port(), &provider_name);
        let node = Node::new(connection.cluster.clone(), replica.clone(), config);
        let context = Context {
            cluster: binding.cluster_id(&spec),
            node: spec.name.clone(),
            pods: Some(node.clone()),
            ..Context::default()
        };
        let provider = loader.open(&mut spec.provider, context).await?;
        let api = KubeletApi::new(&spec, &binding)?;
        Ok(Self { spec, binding, node, provider, api, provider_name })
    }

    /// Whether this will find the workloads of a node of the same name that it replaces.
    pub fn adopts(&self, old: &RunningNode) -> bool {
        self.binding.cluster_id(&self.spec) == old.binding.cluster_id(&old.spec)
    }

    pub fn start(self, loader: &Arc<Loader>, process: &Arc<ProcessState>, delay: Duration) -> RunningNode {
        let Self { spec, binding, node, provider, api, provider_name } = self;
        let span = tracing::info_span!("node", node = spec.name);
        let info = provider.current();
        let (name, version, address) = (&info.description.name, &info.description.version, binding.address);
        span.in_scope(|| tracing::info!(provider = name, version, sha256 = info.digest, %address, "starting"));

        warn_of_capacity(&spec, &provider);

        let state = process.add(&spec.name, node, provider.clone(), binding.connection.clone());
        let on_outcome = {
            let state = state.clone();
            move |outcome| state.note_swap(outcome)
        };
        let follower =
            span.in_scope(|| ProviderFollower::start(loader.clone(), provider, spec.provider.clone(), on_outcome));
        let stop = CancellationToken::new();
        let remake_api = {
            let (spec, binding) = (spec.clone(), binding.clone());
            move || KubeletApi::new(&spec, &binding)
        };
        let serving = tokio::spawn(keep_serving(api, remake_api, state.clone(), stop.clone()).instrument(span));
        let running = tokio::spawn(keep_running(state.clone(), process.clone(), delay, stop.clone()));
        RunningNode { spec, binding, state, follower, provider_name, stop, tasks: [serving, running] }
    }
}

fn warn_of_capacity(spec: &NodeSpec, provider: &Provider) {
    for mistake in capacity::mistakes(spec.capacity(), &provider.current()) {
        tracing::warn!(node = spec.name, "{mistake}");
    }
}

/// Serves the kubelet API until `stop`, and starts it again after a panic.
async fn keep_serving(
    api: KubeletApi,
    remake: impl Fn() -> Result<KubeletApi>,
    state: Arc<NodeState>,
    stop: CancellationToken,
) {
    let mut first = Some(api);
    let mut retry = Retry::for_node();
    loop {
        let serve = async {
            let KubeletApi { server, listener } = first.take().map_or_else(&remake, Ok)?;
            server.serve(listener, state.node.clone(), state.provider.clone(), stop.clone()).await;
            Ok(())
        };
        let Err(error) = catch_panic(Box::pin(serve)).await else { return };
        state.note_crash(&error.context("the kubelet API stopped, and is started again"));
        if stop.run_until_cancelled(retry.wait()).await.is_none() {
            return;
        }
    }
}

/// Runs the kubelet until `stop`. A node that the cluster refuses, or that panics, is tried again by itself.
async fn keep_running(state: Arc<NodeState>, process: Arc<ProcessState>, delay: Duration, stop: CancellationToken) {
    if stop.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
        return;
    }
    let mut retry = Retry::for_node();
    loop {
        // The tasks that a run has spawned must end with it, even if it panics.
        let this_run = stop.child_token();
        let outcome = catch_panic(Box::pin(state.node.clone().run(state.provider.clone(), this_run.clone()))).await;
        this_run.cancel();
        match outcome {
            Ok(()) => return,
            Err(error) if error.is::<Panic>() => {
                state.note_crash(&error.context("the node stopped, and is started again"));
            }
            Err(error) => {
                let reason = describe(&error);
                if process.note_unregistered(&state, &reason) && retry.is_new_reason(&reason) {
                    tracing::error!(node = state.name, "{reason}");
                }
            }
        }
        if stop.run_until_cancelled(retry.wait()).await.is_none() {
            return;
        }
    }
}

pub struct RunningNode {
    pub spec: NodeSpec,
    pub binding: Binding,
    pub state: Arc<NodeState>,
    follower: ProviderFollower,
    provider_name: String,
    stop: CancellationToken,
    tasks: [JoinHandle<()>; 2],
}

impl RunningNode {
    /// Tries the provider that `spec` names, and shows a refusal on the node.
    pub async fn prepare_swap(&self, spec: &NodeSpec) -> Result<Option<PreparedSwap>> {
        let prepared = self.follower.prepare(&spec.provider).await;
        self.state.note_edit(prepared.as_ref().err().map(describe));
        prepared
    }

    /// The endpoint must be the same, and `swap` what [`Self::prepare_swap`] gave.
    pub fn change(&mut self, spec: NodeSpec, swap: Option<PreparedSwap>) {
        if spec.provider != self.spec.provider {
            self.follower.switch(spec.provider.clone(), swap);
        }
        let (ip, port) = (self.binding.ip, self.binding.address.port());
        let config = spec.kubelet(ip, port, &self.provider_name);
        if config != self.spec.kubelet(ip, port, &self.provider_name) {
            tracing::info!(node = spec.name, "reconfigured");
            warn_of_capacity(&spec, &self.state.provider);
            self.state.node.reconfigure(config);
        }
        self.spec = spec;
    }

    /// Tries at once a swap that was refused.
    pub fn retry_swap(&self) {
        self.follower.retry_now();
    }

    /// Says what is left behind, since nothing else will look after it.
    pub fn announce_removal(&self) {
        const LISTED: usize = 20;
        let (name, node) = (&self.spec.name, &self.state.node);
        let unfinished = |phase: Option<&str>| !matches!(phase, Some("Succeeded" | "Failed"));
        let mut pods: Vec<_> = node
            .all()
            .filter(|entry| entry.workload.is_some())
            .filter(|entry| unfinished(entry.pod.status.as_ref().and_then(|status| status.phase.as_deref())))
            .map(|entry| {
                let about = &entry.pod.metadata;
                format!(
                    "{}/{}",
                    about.namespace.as_deref().unwrap_or_default(),
                    about.name.as_deref().unwrap_or_default()
                )
            })
            .collect();
        pods.sort();
        let count = pods.len();
        if count > LISTED {
            pods.splice(LISTED.., [format!("and {} more", count - LISTED)]);
        }
        let message = match count {
            0 => format!(
                "node {name} was removed from the configuration, and this process ran no pod on it. \
                 The Node object stays until `kubectl delete node {name}`"
            ),
            _ => format!(
                "node {name} was removed from the configuration, and {count} workload(s) are LEFT RUNNING in the \
                 backend with nothing to look after them: {}. To adopt them, put the node back; to end them, put it \
                 back and run `kubectl drain {name}` before removing it",
                pods.join(", ")
            ),
        };
        tracing::warn!(node = name, "{message}");
        if node.snapshot().owned {
            node.record_node_event(true, "NodeRemovedFromConfiguration", &message);
        }
    }

    /// Hands the Lease back, and leaves the workloads and the Node object as they are.
    pub async fn stop(self) {
        drop(self.follower);
        self.stop.cancel();
        futures::future::join_all(self.tasks).await;
    }
}
