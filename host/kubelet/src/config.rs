//! What an operator decides about one node.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use davit_model::ProviderInfo;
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
    pub allow: Allowances,
    /// Whether the provider is given pods' service-account tokens. None leaves it to the provider's `tokens` feature.
    pub service_account_tokens: Option<bool>,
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
            allow: Allowances::default(),
            service_account_tokens: None,
            cluster_dns: Vec::new(),
            cluster_domain: "cluster.local".into(),
            normal_events: true,
            sweep_interval: Duration::from_secs(60),
            backend_outage: BackendOutage::default(),
            sole_replica: None,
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
