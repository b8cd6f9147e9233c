//! A request, who makes it, and why it may fail.

use bytes::Bytes;
use davit_model::text::line;
use davit_model::{Error, Pairs};
use davit_ssh::Action;
use url::Url;

/// What the response's pipe carries. `wit/imports.wit` describes each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Body,
    Raw,
    Websocket,
}

/// A request as a guest made it. Nothing in it is trusted.
pub struct Request {
    pub endpoint: String,
    pub method: String,
    pub target: String,
    pub headers: Pairs,
    pub body: Bytes,
    pub mode: Mode,
}

impl Request {
    /// Names it in logs and errors. The query is left out, since it may hold secrets.
    pub fn label(&self) -> String {
        let path = self.target.split('?').next().unwrap_or_default();
        format!("{} {} on endpoint {}", line(&self.method, 16), line(path, 200), line(&self.endpoint, 64))
    }
}

/// An action on an SSH endpoint, as a guest asked for it.
#[derive(Debug, Clone)]
pub struct SshRequest {
    pub endpoint: String,
    pub action: Action,
}

impl SshRequest {
    /// Names it in logs and errors.
    pub fn label(&self) -> String {
        format!("{} on endpoint {}", self.action.label(), line(&self.endpoint, 64))
    }
}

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

/// The provider's call on whose behalf a request is sent.
pub trait Caller: Sync {
    /// False if the call belongs to the holder of a node's Lease, and this process has lost it.
    fn may_change(&self) -> bool;
    /// Counts a request that was held back by the `budget` or by the `backend`.
    fn throttled(&self, by: &'static str);
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// The request is outside the grant, for this reason.
    Denied(String),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Why a request fails its checks.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Denied(String),
    Malformed(String),
}
