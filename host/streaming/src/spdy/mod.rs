//! SPDY/3.1 as Kubernetes speaks it: no flow control, and streams opened by the client only.
//!
//! [`Decoder`] and [`Encoder`] do no I/O and read no clock.

mod codec;
mod dictionary;
pub(crate) mod session;
#[cfg(test)]
mod tests;

pub use codec::{Decoder, Encoder, Frame, Headers, ProtocolError};
