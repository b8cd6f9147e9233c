//! Connecting to clusters. Nodes with the same credentials share a connection.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use davit_api::{Access, ClientCa};
use davit_kubeconfig::{Client, Source};
use davit_kubelet::Cluster;
use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::sync::OnceCell;
use tokio_util::sync::{CancellationToken, DropGuard};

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
    /// A client that signs in as the kubeconfig's user, which for `Bootstrap` is the token's.
    pub async fn sign_in(&self) -> Result<Client> {
        Client::sign_in(match self {
            Self::Ambient => Source::Ambient,
            Self::Kubeconfig(file) | Self::Bootstrap { file, .. } => Source::File(file.clone()),
        })
        .await
    }
}

pub struct Connection {
    pub client: Client,
    pub cluster: Arc<Cluster>,
    /// The default for marking workloads.
    pub id: String,
    own_ip: OnceCell<IpAddr>,
    access: Mutex<HashMap<ClientCa, Weak<Access>>>,
    _renewal: DropGuard,
}

impl Connection {
    async fn open(credentials: &Credentials) -> Result<Self> {
        let renewal = CancellationToken::new();
        let guard = renewal.clone().drop_guard();
        let mut client = credentials.sign_in().await?;
        if let Credentials::Bootstrap { node, folder, .. } = credentials {
            client = davit_api::bootstrap_client(client, node, folder, renewal).await?;
        }
        let id = client.ask(davit_kubelet::cluster_id(client.kube())).await?;
        client.stay_with(&id);
        let cluster = Cluster::new(client.kube().clone());
        Ok(Self { client, cluster, id, own_ip: OnceCell::new(), access: Mutex::default(), _renewal: guard })
    }

    /// Which cluster refuses Davit's credential and which file to mend, until it accepts a request again.
    pub fn signed_out(&self) -> Option<String> {
        self.client.signed_out()
    }

    pub fn access(&self, client_ca: &ClientCa) -> Result<Arc<Access>> {
        let mut known = self.access.lock();
        if let Some(access) = known.get(client_ca).and_then(Weak::upgrade) {
            return Ok(access);
        }
        let access = Access::new(&self.client, client_ca.clone())?;
        known.insert(client_ca.clone(), Arc::downgrade(&access));
        Ok(access)
    }

    /// This machine's address on the route to the API server. Connecting a UDP socket sends nothing.
    pub async fn own_ip(&self) -> Result<IpAddr> {
        let find = || async {
            let host = self.client.next_hop().context("the server has no host")?;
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
    /// Reads every kubeconfig and runs its plug-in again. A changed file is noticed without this.
    pub fn reload(&self) {
        for connection in self.0.values().filter_map(Weak::upgrade) {
            connection.client.reload();
        }
    }

    pub async fn get(&mut self, credentials: &Credentials) -> Result<Arc<Connection>> {
        if let Some(connection) = self.0.get(credentials).and_then(Weak::upgrade) {
            return Ok(connection);
        }
        let connection = Arc::new(Connection::open(credentials).await?);
        self.0.insert(credentials.clone(), Arc::downgrade(&connection));
        Ok(connection)
    }
}
