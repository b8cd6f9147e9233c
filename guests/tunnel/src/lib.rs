//! What the two ends of a pod's tunnel share. Davit is one end, and `davit-agent` beside the pod is the other.
//!
//! The agent is given a [`Ticket`]. It dials the ticket's server, checks its key in a TLS 1.3 handshake, and sends a
//! [`Hello`]. Davit closes the connection, or accepts it by sending a heartbeat. From then on the connection is a
//! [`Link`], whose [`frame`]s carry IPv4 packets between two TUN [`device`]s. Davit sends an empty frame as a heartbeat,
//! and the agent answers each with another.
//!
//! Where agents cannot reach Davit, a [`relay`] carries all their connections over one stream.

pub mod device;
pub mod frame;
mod link;
pub mod packet;
pub mod relay;
mod ticket;

use std::time::Duration;

pub use link::Link;
pub use ticket::{BadTicket, Hello, Ticket};

/// The protocol's name in the TLS handshake. An incompatible version would get another.
pub const PROTOCOL: &str = "davit-tunnel/1";
/// Davit closes a connection that has not shown a good token by then.
pub const GREETING_LIMIT: Duration = Duration::from_secs(5);
pub const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
/// Either end gives up a connection on which it has heard nothing for this long.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(8);
