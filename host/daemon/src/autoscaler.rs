//! The autoscaler services that a process runs.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use davit_autoscaler::Server;
use davit_config::AutoscalerSpec;
use davit_registry::Loader;
use davit_sandbox::{Context, Provider};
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
    let mut services = Services::default();
    let steps = services.plan(&[spec], &loader).await?;
    services.apply(steps, &loader);
    stopped.await;
    Ok(())
}

/// The services that run, by address. Dropping one stops it.
#[derive(Default)]
pub struct Services(BTreeMap<SocketAddr, Running>);

struct Running {
    spec: AutoscalerSpec,
    /// Passed to the service that takes over this address, so that it never finds the port in use.
    listener: Arc<TcpListener>,
    follower: ProviderFollower,
    _stop: DropGuard,
}

/// One service of a configuration that has been checked. One that runs already has no `start`.
pub struct Step {
    spec: AutoscalerSpec,
    start: Option<Start>,
}

struct Start {
    server: Server,
    provider: Arc<Provider>,
    listener: Arc<TcpListener>,
    accepting: tokio::net::TcpListener,
}

impl Services {
    pub async fn plan(&self, specs: &[AutoscalerSpec], loader: &Loader) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for spec in specs {
            steps.push(self.step(spec.clone(), loader).await.with_context(|| format!("autoscaler {}", spec.name))?);
        }
        Ok(steps)
    }

    async fn step(&self, mut spec: AutoscalerSpec, loader: &Loader) -> Result<Step> {
        let running = self.0.get(&spec.listen);
        if let Some(same) = running.filter(|running| (&running.spec.name, &running.spec.tls) == (&spec.name, &spec.tls))
        {
            if same.spec.provider != spec.provider {
                open(&mut spec, loader).await?;
            }
            return Ok(Step { spec, start: None });
        }
        let (server, provider) = open(&mut spec, loader).await?;
        let listener = match running {
            Some(running) => running.listener.clone(),
            None => Arc::new(listen::bind(spec.listen, "`listen`")?),
        };
        let accepting = tokio::net::TcpListener::from_std(listener.try_clone()?)?;
        Ok(Step { spec, start: Some(Start { server, provider, listener, accepting }) })
    }

    pub fn apply(&mut self, steps: Vec<Step>, loader: &Arc<Loader>) {
        let mut before = std::mem::take(&mut self.0);
        for Step { spec, start } in steps {
            let running = match (start, before.remove(&spec.listen)) {
                (Some(start), _) => start.serve(spec, loader),
                (None, Some(running)) => {
                    running.follower.set(spec.provider.clone());
                    Running { spec, ..running }
                }
                (None, None) => continue,
            };
            self.0.insert(running.spec.listen, running);
        }
    }
}

impl Start {
    fn serve(self, spec: AutoscalerSpec, loader: &Arc<Loader>) -> Running {
        let span = tracing::info_span!("autoscaler", autoscaler = spec.name).entered();
        let (info, address) = (self.provider.current(), self.listener.local_addr().unwrap_or(spec.listen));
        tracing::info!(provider = info.description.name, sha256 = info.digest, %address, "serving node groups");
        let follower = ProviderFollower::start(loader.clone(), self.provider.clone(), spec.provider.clone(), drop);
        let stop = CancellationToken::new();
        tokio::spawn(self.server.serve(self.accepting, self.provider, stop.clone()).instrument(span.exit()));
        Running { spec, listener: self.listener, follower, _stop: stop.drop_guard() }
    }
}
