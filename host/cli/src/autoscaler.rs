//! `davit autoscaler`, and the configuration file's `[[autoscaler]]` tables.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use davit_autoscaler::{Server, Tls};
use davit_sandbox::{Budget, Context, Grants, Limits, Provider};
use serde::Deserialize;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::config::values::Address;
use crate::provider::{self, Live, Loader};
use crate::{files, listen, signals};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    provider: provider::Flags,
    /// Refuse a provider that is not bundled unless it has a cosign signature by a public key in this file
    #[arg(long, value_name = "FILE")]
    verify_key: Option<PathBuf>,
    /// Where to serve gRPC: the `address` in cluster-autoscaler's cloud-config file
    #[arg(long, value_name = "[IP]:PORT")]
    listen: Address,
    /// The serving certificate, in PEM; reloaded on change, as are the next two
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The CA whose clients may call, and so destroy servers; use one that signs nothing else
    #[arg(long, value_name = "FILE")]
    client_ca: PathBuf,
    /// Where compiled components are kept [default: $DAVIT_CACHE_DIR or ~/.cache/davit]
    #[arg(long, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    name: Option<String>,
    provider: String,
    verify_key: Option<PathBuf>,
    listen: Address,
    cert: PathBuf,
    key: PathBuf,
    client_ca: PathBuf,
    #[serde(default)]
    settings: provider::Settings,
    grants: Option<Grants>,
    limits: Option<Limits>,
}

#[derive(Clone)]
pub struct Spec {
    pub name: String,
    pub listen: SocketAddr,
    pub provider: provider::Spec,
    tls: Tls,
}

impl Table {
    pub fn into_spec(self, folder: &Path, default_key: Option<PathBuf>) -> Result<Spec> {
        let mut provider = provider::Spec::from_table(&self.provider, self.settings, self.grants, self.limits, folder)?;
        provider.source.require_signature(self.verify_key.map(|key| files::locate(folder, &key)).or(default_key))?;
        let [cert, key, client_ca] = [self.cert, self.key, self.client_ca].map(|path| files::locate(folder, &path));
        let name = self.name.unwrap_or_else(|| provider.source.stem());
        Ok(Spec { name, listen: self.listen.0, provider, tls: Tls { cert, key, client_ca } })
    }
}

impl Spec {
    /// Checks the certificates, the component, its settings and its grants, and uses no network.
    pub async fn open(&mut self, loader: &Loader) -> Result<(Server, Arc<Provider>)> {
        let server = Server::new(&self.tls)?;
        let (component, _) = loader.load(&self.provider).await?;
        let name = &component.description().name;
        ensure!(component.capabilities().node_groups, "provider {name} has no node groups; try `sim` or `brightbox`");
        let context = Context { node: self.name.clone(), ..Context::default() };
        Ok((server, loader.open(&mut self.provider, context).await?))
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let stopped = signals::stopped();
    let mut provider = args.provider.spec()?;
    provider.source.require_signature(args.verify_key)?;
    let tls = Tls { cert: args.cert, key: args.key, client_ca: args.client_ca };
    let spec = Spec { name: provider.source.stem(), listen: args.listen.0, provider, tls };
    let loader = Loader::new(args.cache_dir, Budget::default())?;
    let mut services = Services::default();
    services.apply(services.plan(&[spec], &loader).await?, &loader);
    stopped.await;
    Ok(ExitCode::SUCCESS)
}

/// The services that run, by address. Dropping one stops it.
#[derive(Default)]
pub struct Services(BTreeMap<SocketAddr, Running>);

struct Running {
    spec: Spec,
    /// Passed to the service that takes over this address, so that it never finds the port in use.
    listener: Arc<TcpListener>,
    live: Live,
    _stop: DropGuard,
}

/// One service of a configuration that has been checked. One that runs already has no `start`.
pub struct Step {
    spec: Spec,
    start: Option<Start>,
}

struct Start {
    server: Server,
    provider: Arc<Provider>,
    listener: Arc<TcpListener>,
    accepting: tokio::net::TcpListener,
}

impl Services {
    pub async fn plan(&self, specs: &[Spec], loader: &Loader) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for spec in specs {
            steps.push(self.step(spec.clone(), loader).await.with_context(|| format!("autoscaler {}", spec.name))?);
        }
        Ok(steps)
    }

    async fn step(&self, mut spec: Spec, loader: &Loader) -> Result<Step> {
        let running = self.0.get(&spec.listen);
        if let Some(same) = running.filter(|running| (&running.spec.name, &running.spec.tls) == (&spec.name, &spec.tls))
        {
            if same.spec.provider != spec.provider {
                spec.open(loader).await?;
            }
            return Ok(Step { spec, start: None });
        }
        let (server, provider) = spec.open(loader).await?;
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
                    running.live.set(spec.provider.clone());
                    Running { spec, ..running }
                }
                (None, None) => continue,
            };
            self.0.insert(running.spec.listen, running);
        }
    }
}

impl Start {
    fn serve(self, spec: Spec, loader: &Arc<Loader>) -> Running {
        let span = tracing::info_span!("autoscaler", autoscaler = spec.name).entered();
        let (info, address) = (self.provider.current(), self.listener.local_addr().unwrap_or(spec.listen));
        tracing::info!(provider = info.description.name, sha256 = info.digest, %address, "serving node groups");
        let live = Live::follow(loader.clone(), self.provider.clone(), spec.provider.clone(), drop);
        let stop = CancellationToken::new();
        tokio::spawn(self.server.serve(self.accepting, self.provider, stop.clone()).instrument(span.exit()));
        Running { spec, listener: self.listener, live, _stop: stop.drop_guard() }
    }
}
