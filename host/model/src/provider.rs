//! What a provider says about itself and its backend.

use serde::{Deserialize, Serialize};

use crate::aliases::{Amounts, Pairs};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SettingKind {
    Text,
    Integer,
    Number,
    Boolean,
    Path,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub name: String,
    pub kind: SettingKind,
    pub help: String,
    pub required: bool,
    pub default: Option<String>,
    pub host_only: bool,
    pub env: Vec<String>,
    pub aliases: Vec<String>,
}

/// What a component says about itself before it has settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    pub version: String,
    pub summary: String,
    pub settings: Vec<Setting>,
}

/// How the host should sign requests in. The guest never sees the credential.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WantedCredential {
    pub kind: String,
    pub values: Pairs,
    pub settings: Pairs,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WantedEndpoint {
    pub name: String,
    pub origin: String,
    pub methods: Vec<String>,
    pub paths: Vec<String>,
    pub credential: Option<WantedCredential>,
    pub requests_per_minute: Option<u32>,
}

/// When the host calls `observe` unprompted. An interval of 0 means never.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Polling {
    pub changing_ms: u32,
    pub resting_ms: u32,
    pub batch: u32,
    pub per_minute: u32,
}

/// What a provider is, given its settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub features: Vec<String>,
    pub endpoints: Vec<WantedEndpoint>,
    pub files: Vec<String>,
    pub os: String,
    pub deduplicates: bool,
    pub backend_restarts: bool,
    pub backend_probes: bool,
    pub polling: Polling,
}

impl Profile {
    /// Whether the provider reaches its backend through Unix sockets alone, which no other machine can.
    pub fn backend_is_local(&self) -> bool {
        !self.endpoints.is_empty() && self.endpoints.iter().all(|endpoint| endpoint.origin.starts_with("unix:"))
    }
}

/// The answer of a backend that is usable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub capacity: Amounts,
    pub pod_networks: Vec<String>,
    pub runtime: String,
    pub architecture: String,
}

/// Which optional interfaces a component exports.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Capabilities {
    pub workloads: bool,
    pub containers: bool,
    pub watch: bool,
    pub update: bool,
    pub resize: bool,
    pub users: bool,
    pub logs: bool,
    pub exec: bool,
    pub attach: bool,
    pub port_forward: bool,
    pub dial: bool,
    pub tunnel_relay: bool,
    pub stats: bool,
    pub io_stats: bool,
    pub usage: bool,
    pub images: bool,
    pub node_groups: bool,
    pub preflight: bool,
    pub placement: bool,
    pub volumes: bool,
}

impl Capabilities {
    /// Whether the host watches the backend's machine, and evicts pods from it.
    pub fn measures_machine(self) -> bool {
        self.usage && self.containers && self.stats
    }
}

/// The component that serves at the moment.
#[derive(Debug, Clone, PartialEq)]
pub struct ProviderInfo {
    pub description: Description,
    pub profile: Profile,
    pub capabilities: Capabilities,
    /// The component's SHA-256, in hex.
    pub digest: String,
}

impl ProviderInfo {
    /// Whether the backend holds pods until it has room. This changes how pods are treated, so no pattern implies it.
    pub fn queues(&self) -> bool {
        self.profile.features.iter().any(|feature| feature == "queue")
    }

    /// Whether the profile lists a feature, by name or by a pattern that ends in `*`.
    pub fn declares(&self, feature: &str) -> bool {
        self.profile.features.iter().any(|declared| match declared.strip_suffix('*') {
            Some(prefix) => feature.starts_with(prefix),
            None => declared == feature,
        })
    }
}
