//! What a process reports about itself. `davit status --output json` prints these, so their fields only grow.

use std::collections::BTreeMap;
use std::path::PathBuf;

use davit_network::tunnel::TunnelCounts;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub process: ProcessReport,
    pub nodes: Vec<NodeReport>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ProcessReport {
    pub pid: u32,
    pub version: String,
    /// It has started its nodes, and is not stopping.
    pub serving: bool,
    pub config: Option<PathBuf>,
    /// Why the file as it is now does not serve.
    pub config_error: Option<String>,
    pub reloads: u64,
    pub reloads_refused: u64,
}

/// A process of an earlier release leaves some fields out.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    pub name: String,
    pub pid: u32,
    pub provider: String,
    pub version: String,
    pub digest: String,
    pub health: Health,
    pub message: String,
    pub pods: u64,
    /// How many pods are refused now, by reason.
    pub refused_pods: BTreeMap<String, u64>,
    /// Why the backend cannot be used. The Node may be Ready all the same, and is then closed to new pods.
    pub backend_error: Option<String>,
    pub panics: u64,
    pub queued_events: u64,
    /// None unless this replica has the node's tunnel open.
    pub tunnel: Option<TunnelCounts>,
    pub swaps: u64,
    pub swaps_refused: u64,
    /// Why the component that the operator wants does not serve.
    pub swap_error: Option<String>,
    pub recent_errors: Vec<RecentError>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Health {
    Ready,
    /// The Node is Ready, so its pods stay, but it takes no new ones while its backend cannot be used.
    Closed,
    #[default]
    NotReady,
    /// Another replica holds the Lease.
    Standby,
    /// The Lease cannot be read or renewed, so this replica neither owns the node nor knows who does.
    Offline,
    /// The cluster rejects Davit's own credential.
    SignedOut,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RecentError {
    pub time: jiff::Timestamp,
    pub message: String,
}
