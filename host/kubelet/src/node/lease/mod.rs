//! The node's Lease: a heartbeat to Kubernetes, and the title of ownership among replicas.
//!
//! `holderIdentity` is the node's name, as a kubelet's is, and the owning replica is in annotations. Nothing here waits
//! on a provider.

mod client;
mod owner;
mod standby;

pub(super) use client::LeaseClient;
