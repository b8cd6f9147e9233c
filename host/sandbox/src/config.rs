//! What the operator decides: budgets, limits, and each provider's settings.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use davit_egress::Grants;
use davit_model::PodDirectory;
use serde::{Deserialize, Serialize};

use crate::script::Script;

pub(crate) const MIB: usize = 1 << 20;

const fn count(value: u32) -> NonZeroU32 {
    NonZeroU32::new(value).expect("defaults are not zero")
}

pub(crate) fn mebibytes(amount: NonZeroU32) -> usize {
    (amount.get() as usize).saturating_mul(MIB)
}

/// What all nodes of the process may use together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// Calls at once. A quarter is kept for observing, stopping and deleting.
    pub calls: NonZeroU32,
    /// Logs, sessions and image pulls at once.
    pub streams: NonZeroU32,
    pub memory_mib: NonZeroU32,
}

impl Default for Budget {
    fn default() -> Self {
        Self { calls: count(1024), streams: count(4096), memory_mib: count(2048) }
    }
}

/// What one node's provider may use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// For one call.
    pub memory_mib: NonZeroU32,
    /// For all of the node's calls together.
    pub node_memory_mib: NonZeroU32,
    /// Computing in one call, beyond what moving data earns.
    pub cpu_ms: NonZeroU32,
    /// The share of one thread for all of the node's calls that compute at length.
    pub cpu_percent: NonZeroU32,
    pub call_seconds: NonZeroU32,
    pub pull_seconds: NonZeroU32,
    /// The largest value that crosses the sandbox in one piece.
    pub response_mib: NonZeroU32,
    pub calls: NonZeroU32,
    pub streams: NonZeroU32,
    /// Open in one call.
    pub pipes: NonZeroU32,
    pub logs_per_minute: NonZeroU32,
    pub events_per_minute: NonZeroU32,
    pub cache_mib: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_mib: count(128),
            node_memory_mib: count(512),
            cpu_ms: count(5000),
            cpu_percent: count(50),
            call_seconds: count(60),
            pull_seconds: count(1800),
            response_mib: count(32),
            calls: count(32),
            streams: count(256),
            pipes: count(32),
            logs_per_minute: count(600),
            events_per_minute: count(120),
            cache_mib: count(4),
        }
    }
}

/// Everything about a provider but its code.
#[derive(Clone, Default, PartialEq)]
pub struct ProviderConfig {
    /// The provider as the operator named it.
    pub source: String,
    /// A trusted component gets what it declares; any other only what `grants` lists.
    pub trusted: bool,
    /// Under their names or aliases, in any letter case.
    pub settings: BTreeMap<String, String>,
    /// Environment variables that may supply a trusted component's settings.
    pub env: BTreeMap<String, String>,
    pub grants: Grants,
    pub limits: Limits,
}

/// Leaves out what may hold secrets.
impl fmt::Debug for ProviderConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ProviderConfig").field("source", &self.source).finish_non_exhaustive()
    }
}

/// Whom a provider serves.
#[derive(Clone, Default)]
pub struct Context {
    pub cluster: String,
    pub node: String,
    /// None where no pods are run.
    pub pods: Option<Arc<dyn PodDirectory>>,
    /// For a provider that is only being checked: its node would be on a bridge.
    pub expects_bridge: bool,
    /// For a provider that is only being checked: its node would have a tunnel at this address.
    pub expects_tunnel: Option<String>,
    /// Stands in for the network, files and clock.
    pub script: Option<Arc<dyn Script>>,
}
