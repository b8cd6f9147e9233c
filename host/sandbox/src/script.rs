//! A made-up world for a guest under test. Grants and limits apply to it as to the real one.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use davit_model::{Message, Pairs, Pipe, Result};
use url::Url;

use crate::{Level, Mode};

/// A request that has passed the grant's checks.
#[derive(Debug, Clone)]
pub struct Outgoing {
    pub endpoint: String,
    pub method: String,
    /// At `http://localhost` for a Unix socket.
    pub url: Url,
    pub headers: Pairs,
    pub body: Bytes,
    pub mode: Mode,
}

#[derive(Debug)]
pub struct Incoming {
    pub status: u16,
    pub headers: Pairs,
    /// The guest's end of the body or upgraded connection.
    pub body: Pipe,
}

impl Incoming {
    /// A response whose body is complete.
    pub fn whole(status: u16, headers: Pairs, body: Bytes) -> Self {
        Self { status, headers, body: pipe_of(body) }
    }
}

/// A pipe that reads `content` and then ends.
pub(crate) fn pipe_of(content: Bytes) -> Pipe {
    let (near, far) = Pipe::pair();
    if !content.is_empty() {
        far.writer.try_send(Message::Data(content)).expect("a new pipe has room");
    }
    near
}

#[async_trait]
pub trait Script: Send + Sync + 'static {
    /// An error reaches the guest as it is.
    async fn exchange(&self, request: Outgoing) -> Result<Incoming>;
    /// The facts of the endpoint's credential.
    fn facts(&self, endpoint: &str) -> Pairs;
    /// Asked only for granted files.
    fn file(&self, path: &str) -> Option<Bytes>;
    fn pod_json(&self, uid: &str) -> Option<String>;
    /// Nanoseconds since 1970.
    fn now(&self) -> u64;
    /// Called in place of sleeping through a `wait` that times out.
    fn advance(&self, by: Duration);
    fn event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str);
    fn log(&self, level: Level, message: &str);
}
