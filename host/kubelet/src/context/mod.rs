//! What all the tasks of one node share: its configuration, what is known of it, its Lease and its pods.

mod errors;
mod network;
mod node_context;
mod packed_pod;
mod pod_handle;
mod pod_registry;
mod view;

pub use errors::RecentError;
pub(crate) use network::NetworkState;
pub(crate) use node_context::NodeContext;
pub(crate) use packed_pod::{PackedPod, Packer};
pub(crate) use pod_handle::{PodHandle, StoredPod};
pub(crate) use pod_registry::PodRegistry;
pub(crate) use view::{NodeView, Readiness};
