//! The node itself: its Lease, its Node object, its pod network and its backend's health.
//!
//! Large futures that seldom run are boxed here and in `pods`, so that they take no room in a node at rest.

mod desired;
mod directory;
mod health;
mod lease;
mod network;
mod process_id;
mod registration;
mod replica;
mod service;
mod snapshot;
mod tunnel_relay;

pub use network::require_network_support;
pub use replica::Replica;
pub use service::Node;
pub use snapshot::NodeSnapshot;
