//! One node: made ready without touching anything, then started, changed and stopped.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use davit_config::NodeSpec;
use davit_config::cluster::Connection;
use davit_kubelet::{Node, Replica};
use davit_model::PodDirectory;
use davit_registry::Loader;
use davit_sandbox::{Context, Provider};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::follower::ProviderFollower;
use crate::monitor::{NodeState, ProcessState};
use crate::retry::Retry;

/// Who is at the node's address.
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

pub struct PreparedNode {
    spec: NodeSpec,
    binding: Binding,
    node: Arc<Node>,
    provider: Arc<Provider>,
    server: davit_api::Server,
    listener: tokio::net::TcpListener,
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
            script: None,
        };
        let provider = loader.open(&mut spec.provider, context).await?;
        let access = connection.access(&spec.endpoint.client_ca)?;
        let server = davit_api::Server::new(access, &spec.name, *ip, spec.endpoint.certificate.clone())?;
        let listener = tokio::net::TcpListener::from_std(binding.listener.try_clone()?)?;
        Ok(Self { spec, binding, node, provider, server, listener, provider_name })
    }

    /// Whether this will find the workloads of a node of the same name that it replaces.
    pub fn adopts(&self, old: &RunningNode) -> bool {
        self.binding.cluster_id(&self.spec) == old.binding.cluster_id(&old.spec)
    }

    pub fn start(self, loader: &Arc<Loader>, state: &Arc<ProcessState>, delay: Duration) -> RunningNode {
        let Self { spec, binding, node, provider, server, listener, provider_name } = self;
        let span = tracing::info_span!("node", node = spec.name);
        let info = provider.current();
        let (name, version, address) = (&info.description.name, &info.description.version, binding.address);
        span.in_scope(|| tracing::info!(provider = name, version, sha256 = info.digest, %address, "starting"));

        let view = state.add(&spec.name, node.clone(), provider.clone());
        let told = view.clone();
        let follow = || {
            ProviderFollower::start(loader.clone(), provider.clone(), spec.provider.clone(), move |swap| {
                told.note(swap)
            })
        };
        let follower = span.in_scope(follow);
        let stop = CancellationToken::new();
        let serving = tokio::spawn(server.serve(listener, node, provider, stop.clone()).instrument(span));
        let running = tokio::spawn(keep_running(spec.name.clone(), view.clone(), state.clone(), delay, stop.clone()));
        RunningNode { spec, binding, view, follower, provider_name, stop, tasks: [serving, running] }
    }
}

/// A node that the cluster refuses must not take its neighbours down.
async fn keep_running(
    name: String,
    view: Arc<NodeState>,
    state: Arc<ProcessState>,
    delay: Duration,
    stop: CancellationToken,
) {
    if stop.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
        return;
    }
    let mut retry = Retry::default();
    while let Err(error) = view.node.clone().run(view.provider.clone(), stop.clone()).await {
        let reason = format!("{error:#}");
        if state.note_unregistered(&view, &reason) && retry.is_news(&reason) {
            tracing::error!(node = name, "{reason}");
        }
        if stop.run_until_cancelled(retry.wait()).await.is_none() {
            return;
        }
    }
}

pub struct RunningNode {
    pub spec: NodeSpec,
    pub binding: Binding,
    pub view: Arc<NodeState>,
    follower: ProviderFollower,
    provider_name: String,
    stop: CancellationToken,
    tasks: [JoinHandle<()>; 2],
}

impl RunningNode {
    /// The endpoint must be the same.
    pub fn change(&mut self, spec: NodeSpec) {
        let kubelet = |spec: &NodeSpec| spec.kubelet(self.binding.ip, self.binding.address.port(), &self.provider_name);
        if kubelet(&spec) != kubelet(&self.spec) {
            tracing::info!(node = spec.name, "reconfigured");
            self.view.node.reconfigure(kubelet(&spec));
        }
        if spec.provider != self.spec.provider {
            self.follower.set(spec.provider.clone());
        }
        self.spec = spec;
    }

    /// Tries at once a swap that was refused.
    pub fn retry_swap(&self) {
        self.follower.set(self.spec.provider.clone());
    }

    /// Says what is left behind, since nothing else will look after it.
    pub fn announce_removal(&self) {
        const LISTED: usize = 20;
        let (name, node) = (&self.spec.name, &self.view.node);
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
