//! Runs one node: its Node object, its Lease and its pods.
//!
//! The decisions are `davit_lifecycle`'s. This crate is the I/O around them.

mod checks;
mod cluster;
mod config;
mod events;
mod inputs;
mod node;
mod pods;
mod sources;
mod watching;

pub use cluster::{Cluster, cluster_id};
pub use config::{Allowances, NodeConfig};
pub use davit_lifecycle::parse_amount;
pub use inputs::{Offline, Resolved};
pub use node::{Node, NodeSnapshot, RecentError, Replica};
