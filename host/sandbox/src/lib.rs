//! Loads, limits, calls and swaps provider components, and makes their requests for them.
//!
//! A [`Sandbox`] loads a [`Component`]. With settings and grants that becomes a [`Provider`], which runs each call in
//! a fresh instance. `docs/security.md` says what a guest can and cannot do.

mod access;
mod backend;
mod call;
mod code_cache;
mod component;
mod config;
mod credentials;
mod egress;
mod engine;
mod generation;
mod grants;
mod imports;
mod limits;
mod metrics;
mod provider;
mod relay;
mod runtimes;
mod scope;
mod script;
mod settings;
mod shared;
mod validate;

pub use component::{Component, digest};
pub use config::{Budget, Context, Limits, ProviderConfig};
pub use engine::Sandbox;
pub use generation::Inspection;
pub use grants::{CredentialGrant, EndpointGrant, Grants};
pub use imports::wit::host::Level;
pub use imports::wit::http::Mode;
pub use provider::Provider;
pub use script::{Incoming, Outgoing, Script};
