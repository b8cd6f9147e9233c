//! Brings the running nodes to a configuration: all of it or, if any part is wrong, none.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use davit_config::cluster::Connections;
use davit_config::{Config, NodeSpec};
use davit_kubelet::Replica;
use davit_registry::Loader;
use davit_sandbox::Context;

use crate::autoscaler;
use crate::follower::Swap;
use crate::listen;
use crate::monitor::ProcessState;
use crate::node::{Binding, PreparedNode, RunningNode, require_workloads};

/// The time over which a thousand or more nodes start. Nodes that started together would each open their own
/// connection, and go on renewing their Leases together.
const START_SPREAD: Duration = Duration::from_secs(10);

pub struct Fleet {
    loader: Arc<Loader>,
    state: Arc<ProcessState>,
    replica: Arc<Replica>,
    connections: Connections,
    nodes: BTreeMap<String, RunningNode>,
    autoscalers: autoscaler::Services,
}

/// A configuration that has been checked as far as is possible without changing anything.
#[derive(Default)]
pub struct Plan {
    keep: Vec<NodeSpec>,
    start: BTreeMap<String, PreparedNode>,
    autoscalers: Vec<autoscaler::Step>,
}

impl Fleet {
    pub fn new(loader: Arc<Loader>, state: Arc<ProcessState>) -> Self {
        Self {
            loader,
            state,
            replica: Replica::new(),
            connections: Connections::default(),
            nodes: BTreeMap::new(),
            autoscalers: Default::default(),
        }
    }

    pub async fn plan(&mut self, config: &Config) -> Result<Plan> {
        let autoscalers = self.autoscalers.plan(&config.autoscalers, &self.loader).await?;
        let mut plan = Plan { autoscalers, ..Plan::default() };
        let mut reusable: HashMap<_, _> =
            self.nodes.values().map(|node| (node.binding.address, node.binding.clone())).collect();
        let mut new = Vec::new();
        for spec in &config.nodes {
            match self.nodes.get(&spec.name).filter(|running| running.spec.endpoint == spec.endpoint) {
                Some(running) => {
                    self.check_swap(running, spec).await.map_err(|error| spec.blame(error))?;
                    reusable.remove(&running.binding.address);
                    plan.keep.push(spec.clone());
                }
                None => new.push(spec),
            }
        }
        for spec in new {
            let prepared = self.prepare(spec, &mut reusable).await.map_err(|error| spec.blame(error))?;
            plan.start.insert(spec.name.clone(), prepared);
        }
        Ok(plan)
    }

    async fn check_swap(&self, running: &RunningNode, spec: &NodeSpec) -> Result<()> {
        if spec.provider == running.spec.provider {
            return Ok(());
        }
        let context =
            Context { cluster: running.binding.cluster_id(spec), node: spec.name.clone(), ..Context::default() };
        let opened = self.loader.open(&mut spec.provider.clone(), context).await;
        let checked = opened.and_then(|provider| require_workloads(&provider));
        checked.inspect_err(|error| running.view.note(Swap::Refused(format!("{error:#}"))))
    }

    async fn prepare(&mut self, spec: &NodeSpec, reusable: &mut HashMap<SocketAddr, Binding>) -> Result<PreparedNode> {
        // A bad component is reported before a cluster that is slow to fail.
        let _compiled = self.loader.load(&spec.provider).await?;
        let endpoint = &spec.endpoint;
        let connection = self.connections.get(&endpoint.credentials).await?;
        let ip = match endpoint.ip {
            Some(ip) => ip,
            None => connection.own_ip().await?,
        };
        let address = SocketAddr::new(endpoint.listen.unwrap_or_else(|| listen::address_for(ip)), endpoint.port);
        let listener = match reusable.remove(&address) {
            Some(binding) => binding.listener,
            None => {
                Arc::new(listen::bind(address, if spec.origin.is_some() { "the node's `port`" } else { "--port" })?)
            }
        };
        let binding = Binding { connection, ip, address: listener.local_addr()?, listener };
        PreparedNode::new(spec.clone(), binding, &self.loader, &self.replica).await
    }

    pub async fn apply(&mut self, plan: Plan) {
        self.autoscalers.apply(plan.autoscalers, &self.loader);
        let mut leaving = std::mem::take(&mut self.nodes);
        for spec in plan.keep {
            if let Some((name, mut running)) = leaving.remove_entry(&spec.name) {
                running.change(spec);
                self.nodes.insert(name, running);
            }
        }
        for (name, running) in &leaving {
            match plan.start.get(name) {
                Some(next) if next.adopts(running) => {
                    tracing::info!(node = name, "restarting, with its pods untouched")
                }
                _ => running.announce_removal(),
            }
            self.state.remove(name);
        }
        futures::future::join_all(leaving.into_values().map(RunningNode::stop)).await;
        let step = START_SPREAD / u32::try_from(plan.start.len()).unwrap_or(u32::MAX).max(1000);
        for (place, (name, prepared)) in (0..).zip(plan.start) {
            self.nodes.insert(name, prepared.start(&self.loader, &self.state, step * place));
        }
    }

    pub fn retry_swaps(&self) {
        self.connections.reload();
        self.nodes.values().for_each(RunningNode::retry_swap);
    }

    pub async fn stop(self) {
        futures::future::join_all(self.nodes.into_values().map(RunningNode::stop)).await;
    }
}
