//! The addresses that the cluster has given the node's pods, and what joins a pod to the node's tunnel.

#[cfg(target_arch = "wasm32")]
use crate::bindings::network as imported;
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::stand_in as imported;

pub use crate::bindings::network::Ticket;
pub use imported::{pod_ranges, tunnel_address, tunnel_ticket};
