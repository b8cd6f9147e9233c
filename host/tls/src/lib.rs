//! TLS listeners whose certificates follow their files.

mod crypto;
mod listener;
mod pem;
mod reloaded;

pub use crypto::{install_provider, provider};
pub use listener::{accept, server_config};
pub use pem::{certificates, certified_key, client_verifier};
pub use reloaded::Reloaded;
