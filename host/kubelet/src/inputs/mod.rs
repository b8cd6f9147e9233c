//! Turns an admitted pod into the resolved workload that a provider is given.
//!
//! `fetch` and `claims` fill an [`Inputs`] with what the pod refers to, and are the only parts that do I/O. The other
//! files each add the methods that resolve one part of the workload.

mod bound_volume;
mod budget;
mod claims;
mod container;
mod downward;
mod env;
mod expansion;
mod fetch;
mod handlers;
mod keyring;
mod network;
mod offline;
mod pod_inputs;
mod volumes;
mod workload;

pub(crate) use budget::ByteBudget;
pub(crate) use claims::PodClaims;
pub(crate) use fetch::PodSources;
pub(crate) use handlers::{http_get, probe_action};
pub use offline::{Offline, Resolved};
pub(crate) use pod_inputs::{Inputs, NodeInputs};

#[cfg(test)]
mod tests;
