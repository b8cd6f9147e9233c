//! Runs one node: its Node object, its Lease and its pods. The decisions are `davit_lifecycle`'s, and this crate is the
//! I/O around them.
//!
//! A [`Node`] waits for its Lease (`node`), and while it holds it keeps the Node object up to date and watches the
//! node's pods (`pods`). Each pod gets a worker, which resolves the pod's ConfigMaps, Secrets and tokens into a
//! workload (`inputs`, from `sources`), calls the provider, runs `probes`, and writes the status. A node's tasks share
//! a `context`, and all the nodes of one API server share a [`Cluster`].
//!
//! `provisioning` has the provider make and delete volumes for the claims that the shared watches in `storage` find.
//! `pressure` watches the machine's disk and memory, and has pods evicted and images removed.

mod cluster;
mod config;
mod context;
mod events;
mod inputs;
mod node;
mod pods;
mod pressure;
mod probes;
mod provisioning;
mod requests;
mod sources;
mod storage;
mod watching;
mod write_queue;

pub use cluster::{Cluster, cluster_id};
pub use config::{Allowances, BackendOutage, Network, NodeAllowances, NodeConfig};
pub use context::RecentError;
pub use davit_lifecycle::parse_amount;
pub use davit_lifecycle::pressure::{ImagePolicy, Threshold};
pub use inputs::{Offline, Resolved};
pub use node::{Node, NodeSnapshot, Replica, require_network_support};
