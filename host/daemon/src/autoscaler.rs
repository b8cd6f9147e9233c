//! The services for cluster-autoscaler that a process runs.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use davit_autoscaler::Server;
use davit_config::AutoscalerSpec;
use davit_registry::Loader;
use davit_sandbox::{Context, PreparedSwap, Provider};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::follower::ProviderFollower;
use crate::listen;

/// Checks the certificates, the component, its settings and its grants, and uses no network.
pub(crate) async fn open(spec: &mut AutoscalerSpec, loader: &Loader) -> Result<(Server, Arc<Provider>)> {
    let server = Server::new(&spec.tls)?;
    let (component, _) = loader.load(&spec.provider).await?;
    let name = &component.description().name;
    ensure!(component.capabilities().node_groups, "provider {name} has no node groups; try `sim` or `brightbox`");
    let context = Context { node: spec.name.clone(), ..Context::default() };
    Ok((server, loader.open(&mut spec.provider, context).await?))
}

/// Serves one provider's node groups until `stopped` resolves.
pub async fn run_autoscaler(
    spec: AutoscalerSpec,
    loader: Arc<Loader>,
    stopped: impl Future<Output = ()>,
) -> Result<()> {
    let mut autoscalers = Autoscalers::default();
    let changes = autoscalers.plan(&[spec], &loader).await?;
    autoscalers.apply(changes, &loader);
    stopped.await;
    Ok(())
}

/// The autoscalers that run, by address. Dropping one stops it.
#[derive(Default)]
pub struct Autoscalers(BTreeMap<SocketAddr, RunningAutoscaler>);

struct RunningAutoscaler {
    spec: AutoscalerSpec,
    /// Passed to the service that takes over this address, so that it never finds the port in use.
    listener: Arc<TcpListener>,
    follower: ProviderFollower,
    _stop: DropGuard,
}

/// What a configuration that has been checked does to one service.
pub struct AutoscalerChange {
    spec: AutoscalerSpec,
    action: Action,
}

enum Action {
    Keep,
    Swap(Option<PreparedSwap>),
    Start(Box<PreparedAutoscaler>),
}

struct PreparedAutoscaler {
    server: Server,
    provider: Arc<Provider>,
    listener: Arc<TcpListener>,
    accepting: tokio::net::TcpListener,
}

impl Autoscalers {
    pub async fn plan(&self, specs: &[AutoscalerSpec], loader: &Loader) -> Result<Vec<AutoscalerChange>> {
        let mut changes = Vec::new();
        for spec in specs {
            let change = self.plan_one(spec.clone(), loader).await;
            changes.push(change.with_context(|| format!("autoscaler {}", spec.name))?);
        }
        Ok(changes)
    }

    async fn plan_one(&self, mut spec: AutoscalerSpec, loader: &Loader) -> Result<AutoscalerChange> {
        let running = self.0.get(&spec.listen);
        if let Some(same) = running.filter(|running| (&running.spec.name, &running.spec.tls) == (&spec.name, &spec.tls))
        {
            if same.spec.provider == spec.provider {
                return Ok(AutoscalerChange { spec, action: Action::Keep });
            }
            let swap = same.follower.prepare(&spec.provider).await?;
            return Ok(AutoscalerChange { spec, action: Action::Swap(swap) });
        }
        let (server, provider) = open(&mut spec, loader).await?;
        let listener = match running {
            Some(running) => running.listener.clone(),
            None => Arc::new(listen::bind(spec.listen, "`listen`")?),
        };
        let accepting = tokio::net::TcpListener::from_std(listener.try_clone()?)?;
        let prepared = PreparedAutoscaler { server, provider, listener, accepting };
        Ok(AutoscalerChange { spec, action: Action::Start(Box::new(prepared)) })
    }

    pub fn apply(&mut self, changes: Vec<AutoscalerChange>, loader: &Arc<Loader>) {
        let mut before = std::mem::take(&mut self.0);
        for AutoscalerChange { spec, action } in changes {
            let running = match (action, before.remove(&spec.listen)) {
                (Action::Start(prepared), _) => prepared.serve(spec, loader),
                (Action::Swap(swap), Some(running)) => {
                    running.follower.switch(spec.provider.clone(), swap);
                    RunningAutoscaler { spec, ..running }
                }
                (Action::Keep, Some(running)) => running,
                (_, None) => continue,
            };
            self.0.insert(running.spec.listen, running);
        }
    }
}

impl PreparedAutoscaler {
    fn serve(self, spec: AutoscalerSpec, loader: &Arc<Loader>) -> RunningAutoscaler {
        let span = tracing::info_span!("autoscaler", autoscaler = spec.name).entered();
        let (info, address) = (self.provider.current(), self.listener.local_addr().unwrap_or(spec.listen));
        tracing::info!(provider = info.description.name, sha256 = info.digest, %address, "serving node groups");
        let follower = ProviderFollower::start(loader.clone(), self.provider.clone(), spec.provider.clone(), drop);
        let stop = CancellationToken::new();
        tokio::spawn(self.server.serve(self.accepting, self.provider, stop.clone()).instrument(span.exit()));
        RunningAutoscaler { spec, listener: self.listener, follower, _stop: stop.drop_guard() }
    }
}
