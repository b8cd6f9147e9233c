//! The HTTP client that reaches API servers and backends.
//!
//! A [`Route`] says how a server is reached: whom to trust, as whom to connect, and through which [`Proxy`] or Unix
//! socket. A [`Client`] keeps the connections of one route. It speaks HTTP/2 where the server offers it, with pings
//! that notice a silent connection, and opens another connection whenever the server's limit on streams is reached.
//! Upgrades, and servers without HTTP/2, get HTTP/1.1. It follows no redirect.

mod authorization;
mod body;
mod client;
mod connect;
mod error;
mod http2;
mod proxy;
#[cfg(test)]
mod tests;

pub use authorization::{basic, bearer};
pub use body::Body;
pub use client::Client;
pub use connect::{AddressFilter, Route};
pub use error::{BoxError, Error, root_cause};
pub use proxy::Proxy;
