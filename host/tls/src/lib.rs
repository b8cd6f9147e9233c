//! TLS listeners whose certificates follow their files.

mod listener;
mod pem;
mod reloaded;

pub use listener::{accept, server_config};
pub use pem::{certificates, certified_key, client_verifier, provider};
pub use reloaded::Reloaded;
