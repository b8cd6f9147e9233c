//! The addresses that the cluster has given the node's pods.

#[cfg(target_arch = "wasm32")]
use crate::bindings::network as imported;
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::stand_in as imported;

pub use imported::pod_ranges;
