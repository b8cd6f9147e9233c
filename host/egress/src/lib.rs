//! Checks a provider's requests against its grants, signs them in and sends them. It knows nothing of Wasm.
//!
//! The operator's [`Grants`] give a provider named [`Endpoint`]s. An endpoint checks a [`Request`]'s method, target
//! and headers, and hands what passes to its [`Transport`]. The real one, which [`Egress`] makes, adds the credential,
//! waits for the account's request budget, checks the address that is dialled, and returns a [`Reply`] to be read
//! whole or as a pipe. A scenario puts its own transport in that place, so grants apply to it all the same.
//!
//! An endpoint whose origin is `ssh://` takes an [`SshRequest`] instead, and its transport is `davit-ssh`.

mod address;
mod budget;
mod connections;
mod credentials;
mod endpoint;
mod grants;
mod headers;
mod network;
mod origin;
mod rate;
mod reply;
mod request;
mod rules;
mod ssh;
mod streams;
#[cfg(test)]
mod tests;
mod transport;
mod weak_cache;

pub use credentials::Supplied;
pub use endpoint::Endpoint;
pub use grants::{CredentialGrant, EndpointGrant, Grants, is_secret};
pub use network::Egress;
pub use rate::RateLimiter;
pub use reply::{Incoming, Reply};
pub use request::{Caller, Failure, Mode, Outgoing, Request, SshRequest};
pub use rules::shortfall;
pub use streams::read_file;
pub use transport::{CheckedRequest, Transport};
pub use weak_cache::WeakCache;
