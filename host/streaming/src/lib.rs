//! The server's side of exec, attach and port-forward, over SPDY/3.1 and WebSocket. It knows no pods.
//!
//! A [`Command`] or a [`PortForward`] is negotiated from a request's headers (`handshake`), and then served on the
//! upgraded connection. `spdy` or `websocket` splits that into channels, which the caller gets as pipes. Every buffer
//! is bounded: a slow reader at either end holds up the writer at the other.

mod channel;
mod command;
mod forward;
mod handshake;
mod resize;
pub mod spdy;
#[cfg(test)]
mod tests;
mod websocket;

pub use command::{Command, Exit, Streams};
pub use forward::PortForward;
pub use handshake::Refusal;
