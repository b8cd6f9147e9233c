//! Connecting to clusters. Nodes with the same credentials share a connection.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use davit_api::{Access, ClientCa};
use davit_kubelet::Cluster;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::sync::OnceCell;
use tokio_util::sync::{CancellationToken, DropGuard};

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Credentials {
    /// `$KUBECONFIG`, `~/.kube/config`, or the ServiceAccount of the pod that this runs in.
    Ambient,
    Kubeconfig(PathBuf),
    Bootstrap {
        file: PathBuf,
        node: String,
        folder: PathBuf,
    },
}

impl Credentials {
    pub async fn read(&self) -> Result<kube::Config> {
        match self {
            Self::Kubeconfig(file) | Self::Bootstrap { file, .. } => read_kubeconfig(file).await,
            Self::Ambient => kube::Config::infer().await.map_err(|error| {
                let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
                let cause = cause.map(without_contents).unwrap_or_default();
                anyhow!("there is no cluster to join; give --kubeconfig or set KUBECONFIG ({cause})")
            }),
        }
    }
}

async fn read_kubeconfig(file: &Path) -> Result<kube::Config> {
    let read = async {
        kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &KubeConfigOptions::default()).await
    };
    read.await.map_err(|error| anyhow!("cannot use the kubeconfig {}: {}", file.display(), without_contents(&error)))
}

/// A parse error quotes the lines around it, which hold keys and tokens.
fn without_contents(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::Parse(error) => {
            let line = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
            format!("it is not a valid kubeconfig{line}")
        }
        KubeconfigError::ReadConfig(error, path) => format!("{}: {error}", path.display()),
        KubeconfigError::CurrentContextNotSet => "it has no current-context; run `kubectl config use-context`".into(),
        other => other.to_string(),
    }
}

/// Gives a first request to the cluster a deadline, and an error that a person can act on.
pub async fn ask<T, E: Into<anyhow::Error>>(
    config: &kube::Config,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let url = &config.cluster_url;
    let fix = "check that it is running, and the `server` in the kubeconfig";
    let error = match tokio::time::timeout(PATIENCE, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(error)) => error.into(),
        Err(_) => bail!("cannot reach the cluster at {url}: no answer in {} s; {fix}", PATIENCE.as_secs()),
    };
    match error.chain().find_map(|cause| cause.downcast_ref::<kube::Error>()) {
        Some(kube::Error::Api(status)) if status.code == 401 => {
            bail!("the cluster at {url} rejects the kubeconfig's credentials; they may have expired, so renew them")
        }
        Some(kube::Error::Api(status)) if status.code == 403 => {
            bail!("the cluster at {url} refuses: {}; grant the rights in docs/operations.md", status.message)
        }
        _ => bail!("cannot reach the cluster at {url}: {}; {fix}", error.root_cause()),
    }
}

pub struct Connection {
    pub client: kube::Client,
    pub config: kube::Config,
    pub cluster: Arc<Cluster>,
    /// The default for marking workloads.
    pub id: String,
    own_ip: OnceCell<IpAddr>,
    access: Mutex<HashMap<ClientCa, Weak<Access>>>,
    _renewal: DropGuard,
}

impl Connection {
    async fn open(credentials: &Credentials) -> Result<Self> {
        let config = credentials.read().await?;
        let renewal = CancellationToken::new();
        let guard = renewal.clone().drop_guard();
        let client = match credentials {
            Credentials::Bootstrap { node, folder, .. } => {
                davit_api::bootstrap_client(config.clone(), node, folder, renewal).await?
            }
            _ => kube::Client::try_from(config.clone()).context("cannot use the kubeconfig's credentials")?,
        };
        let id = ask(&config, davit_kubelet::cluster_id(&client)).await?;
        let cluster = Cluster::new(client.clone());
        Ok(Self { client, config, cluster, id, own_ip: OnceCell::new(), access: Mutex::default(), _renewal: guard })
    }

    pub fn access(&self, client_ca: &ClientCa) -> Result<Arc<Access>> {
        let mut known = self.access.lock();
        if let Some(access) = known.get(client_ca).and_then(Weak::upgrade) {
            return Ok(access);
        }
        let access = Access::new(self.client.clone(), &self.config, client_ca.clone())?;
        known.insert(client_ca.clone(), Arc::downgrade(&access));
        Ok(access)
    }

    /// This machine's address on the route to the API server. Connecting a UDP socket sends nothing.
    pub async fn own_ip(&self) -> Result<IpAddr> {
        let find = || async {
            let host = self.config.cluster_url.host().context("the server has no host")?.trim_matches(['[', ']']);
            let server = tokio::net::lookup_host((host, 443)).await?.min().context("the server has no address")?;
            let any: IpAddr =
                if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let socket = UdpSocket::bind((any, 0)).await?;
            socket.connect(server).await?;
            anyhow::Ok(socket.local_addr()?.ip())
        };
        self.own_ip.get_or_try_init(find).await.copied().context("cannot find this machine's address; give --node-ip")
    }
}

/// A connection lasts as long as a node uses it.
#[derive(Default)]
pub struct Connections(HashMap<Credentials, Weak<Connection>>);

impl Connections {
    pub async fn get(&mut self, credentials: &Credentials) -> Result<Arc<Connection>> {
        if let Some(connection) = self.0.get(credentials).and_then(Weak::upgrade) {
            return Ok(connection);
        }
        let connection = Arc::new(Connection::open(credentials).await?);
        self.0.insert(credentials.clone(), Arc::downgrade(&connection));
        Ok(connection)
    }
}
