//! Brings the running nodes to a configuration: all of it or, if any part is wrong, none.
//!
//! The exception is a node that cannot start with the process. There is no earlier configuration to keep then, so the
//! other nodes start without it, and it is tried again with every plan.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use davit_config::cluster::{Connections, Credentials};
use davit_config::text::describe;
use davit_config::{Config, NodeSpec};
use davit_kubelet::Replica;
use davit_registry::Loader;
use davit_sandbox::PreparedSwap;
use futures::StreamExt;

use crate::autoscaler::{AutoscalerChange, Autoscalers};
use crate::follower::REPEAT_TRIAL_AFTER;
use crate::listen;
use crate::monitor::{ProcessState, UnstartedNode};
use crate::node::{Binding, PreparedNode, RunningNode};
use crate::panics::catch_panic;

/// The time over which a thousand or more nodes start. Nodes that started together would each open their own
/// connection, and go on renewing their Leases together.
const START_SPREAD: Duration = Duration::from_secs(10);
const TRIALS_AT_ONCE: usize = 16;
/// How often the swaps of one edit are tried, while new workloads keep putting their trials out of date.
const MOST_TRIAL_ROUNDS: usize = 5;

pub struct Fleet {
    loader: Arc<Loader>,
    state: Arc<ProcessState>,
    replica: Arc<Replica>,
    connections: Connections,
    nodes: BTreeMap<String, RunningNode>,
    autoscalers: Autoscalers,
    /// The nodes that have not started since the process did. None until the first plan is applied.
    unstarted: Option<BTreeSet<String>>,
}

/// A configuration that has been checked as far as is possible without changing anything.
#[derive(Default)]
pub struct Plan {
    keep: Vec<NodeSpec>,
    swaps: HashMap<String, PreparedSwap>,
    start: BTreeMap<String, PreparedNode>,
    unstarted: Vec<UnstartedNode>,
    autoscalers: Vec<AutoscalerChange>,
}

impl Plan {
    /// Why each node that this plan leaves out cannot start.
    pub fn failures(&self) -> impl Iterator<Item = &str> {
        self.unstarted.iter().map(|node| node.reason.as_str())
    }

    /// Whether it starts no node and no autoscaler.
    pub fn starts_nothing(&self) -> bool {
        self.start.is_empty() && self.autoscalers.is_empty()
    }
}

/// What the nodes of one plan share while they are prepared.
struct Preparation {
    /// The addresses of nodes that stop or restart, whose listeners a new node may take over.
    reusable: HashMap<SocketAddr, Binding>,
    /// A cluster that does not answer is waited for once, however many nodes name it.
    unreachable: HashMap<Credentials, String>,
}

impl Fleet {
    pub fn new(loader: Arc<Loader>, state: Arc<ProcessState>) -> Self {
        Self {
            loader,
            state,
            replica: Replica::new(),
            connections: Connections::default(),
            nodes: BTreeMap::new(),
            autoscalers: Autoscalers::default(),
            unstarted: None,
        }
    }

    /// Apply the plan with no wait in between, since its swaps are safe only for the workloads that exist now.
    pub async fn plan(&mut self, config: &Config) -> Result<Plan> {
        let autoscalers = self.autoscalers.plan(&config.autoscalers, &self.loader).await?;
        let mut plan = Plan { autoscalers, ..Plan::default() };
        let mut reusable: HashMap<_, _> =
            self.nodes.values().map(|node| (node.binding.address, node.binding.clone())).collect();
        let mut new = Vec::new();
        for spec in &config.nodes {
            match self.nodes.get(&spec.name).filter(|running| running.spec.endpoint == spec.endpoint) {
                Some(running) => {
                    reusable.remove(&running.binding.address);
                    plan.keep.push(spec.clone());
                }
                None => new.push(spec),
            }
        }

        let mut preparation = Preparation { reusable, unreachable: HashMap::new() };
        for spec in new {
            match catch_panic(self.prepare(spec, &mut preparation)).await.map_err(|error| spec.blame(error)) {
                Ok(prepared) => {
                    plan.start.insert(spec.name.clone(), prepared);
                }
                Err(error) if self.may_start_later(&spec.name) => {
                    let (name, provider) = (spec.name.clone(), spec.provider.source.stem());
                    plan.unstarted.push(UnstartedNode { name, provider, reason: describe(&error) });
                }
                Err(error) => return Err(error),
            }
        }
        plan.swaps = self.prepare_swaps(config, &plan).await?;
        Ok(plan)
    }

    fn may_start_later(&self, node: &str) -> bool {
        self.unstarted.as_ref().is_none_or(|unstarted| unstarted.contains(node))
    }

    async fn prepare(&mut self, spec: &NodeSpec, preparation: &mut Preparation) -> Result<PreparedNode> {
        // A bad component is reported before a cluster that is slow to fail.
        let _compiled = self.loader.load(&spec.provider).await?;
        let endpoint = &spec.endpoint;
        if let Some(reason) = preparation.unreachable.get(&endpoint.credentials) {
            bail!("{reason}");
        }
        let connection = self.connections.get(&endpoint.credentials).await.inspect_err(|error| {
            preparation.unreachable.insert(endpoint.credentials.clone(), describe(error));
        })?;
        let ip = match endpoint.ip {
            Some(ip) => ip,
            None => connection.own_ip().await?,
        };
        let address = SocketAddr::new(endpoint.listen.unwrap_or_else(|| listen::address_for(ip)), endpoint.port);
        let port_option = if spec.origin.is_some() { "the node's `port`" } else { "--port" };
        let listener = match preparation.reusable.remove(&address) {
            Some(binding) => binding.listener,
            None => Arc::new(listen::bind(address, port_option)?),
        };
        let binding = Binding { connection, ip, address: listener.local_addr()?, listener };
        PreparedNode::new(spec.clone(), binding, &self.loader, &self.replica).await
    }

    /// Tries the new provider of every node that has pods to keep, and gives the swaps by node.
    async fn prepare_swaps(&self, config: &Config, plan: &Plan) -> Result<HashMap<String, PreparedSwap>> {
        let mut changing = Vec::new();
        for spec in &config.nodes {
            let Some(running) = self.nodes.get(&spec.name) else { continue };
            // A node that restarts with another provider could lose its pods just as a swap could.
            let keeps_pods = plan.start.get(&spec.name).is_none_or(|next| next.adopts(running));
            if keeps_pods && running.spec.provider != spec.provider {
                changing.push((running, spec));
            } else {
                running.state.note_edit(None);
            }
        }
        for _ in 0..MOST_TRIAL_ROUNDS {
            let trials = changing.iter().map(async |(running, spec)| {
                let swap = running.prepare_swap(spec).await.map_err(|error| spec.blame(error))?;
                anyhow::Ok(swap.map(|swap| (spec.name.clone(), swap)))
            });
            // Every trial runs to its end, so that each node shows its own refusal.
            let outcomes: Vec<_> = futures::stream::iter(trials).buffered(TRIALS_AT_ONCE).collect().await;
            let swaps: HashMap<_, _> = outcomes.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
            if swaps.values().all(PreparedSwap::is_still_safe) {
                return Ok(swaps);
            }
            tokio::time::sleep(REPEAT_TRIAL_AFTER).await;
        }
        Err(anyhow!("the swap waits until it can be shown safe: the old provider is still creating workloads"))
    }

    pub async fn apply(&mut self, mut plan: Plan) {
        self.autoscalers.apply(plan.autoscalers, &self.loader);
        let mut leaving = std::mem::take(&mut self.nodes);
        for spec in plan.keep {
            if let Some((name, mut running)) = leaving.remove_entry(&spec.name) {
                running.change(spec, plan.swaps.remove(&name));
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

        self.unstarted = Some(plan.unstarted.iter().map(|node| node.name.clone()).collect());
        self.state.set_unstarted(plan.unstarted);
        let step = START_SPREAD / u32::try_from(plan.start.len()).unwrap_or(u32::MAX).max(1000);
        for (position, (name, prepared)) in (0..).zip(plan.start) {
            self.nodes.insert(name, prepared.start(&self.loader, &self.state, step * position));
        }
    }

    /// What SIGHUP asks for, beyond reading the configuration again.
    pub fn retry_now(&self) {
        self.connections.reload();
        for node in self.nodes.values() {
            node.retry_swap();
        }
    }

    pub async fn stop(self) {
        futures::future::join_all(self.nodes.into_values().map(RunningNode::stop)).await;
    }
}
