//! Loads, limits, calls and swaps provider components, and makes their requests for them.
//!
//! A [`Sandbox`] loads a [`Component`]. With settings and grants that becomes a [`Provider`], which runs each call in
//! a fresh instance. `docs/security.md` says what a guest can and cannot do.

mod access;
mod backend;
mod bindings;
mod call;
mod code_cache;
mod component;
mod config;
mod convert;
mod engine;
mod environment;
mod generation;
mod imports;
mod limits;
mod metrics;
mod pipe;
mod pod_networks;
mod provider;
mod relay;
mod requests;
mod runtimes;
mod scope;
mod script;
mod settings;
mod swap_trial;
mod validate;

pub use bindings::wit::host::Level;
pub use component::{Component, digest};
pub use config::{Budget, Context, Limits, ProviderConfig};
pub use davit_egress::{CredentialGrant, EndpointGrant, Grants, Incoming, Mode, Outgoing};
pub use engine::Sandbox;
pub use generation::Inspection;
pub use pod_networks::missing_pod_networks_message;
pub use provider::{PreparedSwap, Provider};
pub use script::Script;
