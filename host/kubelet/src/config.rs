//! What an operator decides about one node.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use davit_lifecycle::pressure::{ImagePolicy, Threshold};
use davit_model::ProviderInfo;
use davit_network::tunnel::TunnelSettings;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Taint;

pub use davit_lifecycle::Allowances;

#[derive(Debug, Clone, PartialEq)]
pub struct NodeConfig {
    pub name: String,
    /// Where the API server dials the kubelet API. With `port` it also names this replica in the node's Lease, so
    /// the caller must already be listening there.
    pub ip: IpAddr,
    pub port: u16,
    /// By resource name: `cpu` in millicores, the rest in bytes or counts. These win over the provider's figures.
    pub capacity: BTreeMap<String, u64>,
    pub labels: BTreeMap<String, String>,
    /// All of the node's taints, virtual-kubelet's included.
    pub taints: Vec<Taint>,
    /// Overrides the provider's `os`.
    pub os: Option<String>,
    /// None allows every namespace.
    pub namespaces: Option<Vec<String>>,
    pub allow: NodeAllowances,
    /// Whether the provider is given pods' service-account tokens. None leaves it to the provider's `tokens` feature.
    pub service_account_tokens: Option<bool>,
    pub network: Network,
    /// Present exactly if `network` is a tunnel.
    pub tunnel: Option<TunnelSettings>,
    /// Whether something on this machine enforces NetworkPolicy for the pods behind the tunnel.
    pub network_policy_engine: bool,
    /// The ranges of all the cluster's pods, where the operator gave them.
    pub cluster_cidr: Vec<IpNet>,
    /// If empty, a node that is on the cluster's network uses Service `kube-system/kube-dns`.
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: String,
    /// Warning events are always sent.
    pub normal_events: bool,
    /// How often the backend is searched for workloads with no pod.
    pub sweep_interval: Duration,
    pub backend_outage: BackendOutage,
    /// Whether no other replica can reach the backend, so that this one may keep pods running while the API server is
    /// away. None says yes if the backend is behind a Unix socket and no standby has shown itself.
    pub sole_replica: Option<bool>,
    pub eviction_hard: Vec<Threshold>,
    /// How long a pressure condition outlasts its shortage.
    pub pressure_transition: Duration,
    /// How often the machine, and pods with storage limits, are measured.
    pub eviction_interval: Duration,
    pub image_gc: ImagePolicy,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct NodeAllowances {
    pub everywhere: Allowances,
    /// Each includes what is allowed everywhere.
    pub by_namespace: BTreeMap<String, Allowances>,
}

impl NodeAllowances {
    pub fn of(&self, namespace: &str) -> Allowances {
        self.by_namespace.get(namespace).copied().unwrap_or(self.everywhere)
    }
}

impl From<Allowances> for NodeAllowances {
    fn from(everywhere: Allowances) -> Self {
        Self { everywhere, by_namespace: BTreeMap::new() }
    }
}

/// Where pods' addresses come from.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Network {
    #[default]
    Backend,
    /// The Node's `podCIDRs`, on a bridge on this machine.
    Bridge,
    /// The Node's `podCIDR`, behind a TUN device on this machine.
    Tunnel,
}

/// What the Node says while its backend does not answer.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum BackendOutage {
    /// Ready and closed to new pods. The pods that run are not evicted.
    #[default]
    StayReady,
    /// NotReady, so that Kubernetes evicts the pods after their toleration.
    NotReady,
}

impl NodeConfig {
    pub fn new(name: String, ip: IpAddr, port: u16) -> Self {
        Self {
            name,
            ip,
            port,
            capacity: BTreeMap::new(),
            labels: BTreeMap::new(),
            taints: Vec::new(),
            os: None,
            namespaces: None,
            allow: NodeAllowances::default(),
            service_account_tokens: None,
            network: Network::default(),
            tunnel: None,
            network_policy_engine: false,
            cluster_cidr: Vec::new(),
            cluster_dns: Vec::new(),
            cluster_domain: "cluster.local".into(),
            normal_events: true,
            sweep_interval: Duration::from_secs(60),
            backend_outage: BackendOutage::default(),
            sole_replica: None,
            eviction_hard: Threshold::defaults(),
            pressure_transition: Duration::from_secs(300),
            eviction_interval: Duration::from_secs(10),
            image_gc: ImagePolicy::default(),
        }
    }

    pub(crate) fn address(&self) -> String {
        std::net::SocketAddr::new(self.ip, self.port).to_string()
    }

    pub(crate) fn os<'a>(&'a self, provider: &'a ProviderInfo) -> &'a str {
        self.os.as_deref().unwrap_or(&provider.profile.os)
    }

    pub(crate) fn gives_tokens(&self, provider: &ProviderInfo) -> bool {
        self.service_account_tokens.unwrap_or_else(|| provider.declares("tokens"))
    }
}
