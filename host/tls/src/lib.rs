//! Certificates, their verification, and listeners. Kubernetes is written in Go, so what Go's TLS accepts and refuses
//! is the standard here.
//!
//! PEM text becomes a key pair ([`certified_key`]) or a set of [`Authorities`], and [`KeyPairFiles`] and
//! [`AuthorityFile`] follow such files as they are replaced. A client checks its server by a [`Trust`], through
//! [`client_config`]. A server takes connections with [`accept`], which keeps callers that have proved nothing from
//! crowding out those that have.

mod authorities;
mod callers;
mod client;
mod crypto;
mod files;
mod listener;
mod pem;
mod server;
mod signature;

pub use authorities::{Authorities, Purpose};
pub use callers::Caller;
pub use client::{Identity, Trust, client_config};
pub use crypto::{install_provider, provider};
pub use files::{AuthorityFile, KeyPairFiles};
pub use listener::{accept, accept_plain};
pub use pem::{certificates, certified_key};
pub use server::{Clients, server_config};
