//! How the host reaches a backend and its pods at run time.
//!
//! `davit-sandbox` implements [`Backend`] with a provider's component, and the kubelet and its API call it. Streams
//! such as an exec's go through a [`Pipe`]. [`DialPod`] connects to a pod's IP for probes, hooks and port-forwards.
//!
//! These need Tokio, which is why they are not in `davit-model` with the values that they carry.

mod backend;
mod dial;
mod pipe;

pub use backend::{Backend, Terminal};
pub use dial::DialPod;
pub use pipe::{MAX_MESSAGE_BYTES, Message, Pipe, PipeReader, PipeWriter};
