//! Loads, limits, calls and swaps provider components, and makes their requests for them.
//!
//! A [`Sandbox`] loads a [`Component`] (`loading`, `code`). With settings and grants (`settings`, `access`) that becomes
//! a `Generation`, and a [`Provider`] is whichever generation serves a node at the moment.
//!
//! A call enters through `backend`, waits in its lane (`limits`) and runs in a fresh instance (`instance`). The guest
//! calls back through `imports`, which reach only what its `Scope` holds. The answer is converted to the model's types
//! (`convert`) and checked (`validate`). `docs/security.md` says what a guest can and cannot do.

mod access;
mod backend;
mod bindings;
mod call;
mod code;
mod code_cache;
mod component;
mod config;
mod convert;
mod engine;
mod environment;
mod fault;
mod generation;
mod guest_cache;
mod imports;
mod instance;
mod kept_pipes;
mod limits;
mod loading;
mod metrics;
mod pipe;
mod placement;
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
pub use davit_egress::{CredentialGrant, EndpointGrant, Grants, Incoming, Mode, Outgoing, SshRequest};
pub use engine::Sandbox;
pub use generation::Inspection;
pub use pod_networks::missing_pod_networks_message;
pub use provider::{PreparedSwap, Provider};
pub use script::Script;
