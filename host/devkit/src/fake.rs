//! The one stand-in for all that a guest can reach: a backend, credentials' facts, files, pods and a clock.
//!
//! Scenarios, recordings, dry runs and the contract's outages differ only in their [`Responder`].

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use davit_model::{Error, ErrorKind, Pairs, Result};
use davit_sandbox::{Incoming, Level, Outgoing, Script, SshRequest};
use davit_ssh::{Action, Exit, Process};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

/// Answers a guest's requests, and hears what else it says.
#[async_trait]
pub trait Responder: Send + Sync + 'static {
    /// Whether it passes requests on to a real backend.
    const IS_LIVE: bool = false;

    /// `now` is the fake clock's time, in nanoseconds since 1970.
    async fn respond(&self, request: Outgoing, now: u64) -> Result<Incoming>;

    /// Like `respond`, for an SSH endpoint.
    async fn perform(&self, request: SshRequest, now: u64) -> Result<Process>;

    /// The facts of an endpoint for which none were given.
    fn placeholder_facts(&self) -> Pairs {
        Pairs::new()
    }

    /// The contents of a file that was not given.
    fn placeholder_file(&self, _path: &str) -> Option<Bytes> {
        None
    }

    fn event(&self, _event: PodEvent<'_>) {}

    fn log(&self, _level: Level, _message: &str) {}
}

#[derive(Serialize)]
pub struct PodEvent<'a> {
    pub uid: &'a str,
    pub container: Option<&'a str>,
    pub warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

pub struct FakeBackend<R> {
    pub responder: R,
    /// The facts of each endpoint's credential.
    pub facts: BTreeMap<String, Pairs>,
    pub files: BTreeMap<String, Bytes>,
    pub pod_ranges: Option<Vec<String>>,
    /// Each pod's JSON, by UID.
    pods: Mutex<BTreeMap<String, String>>,
    /// Moves only when a guest sleeps, or a scenario says so.
    now: Mutex<u64>,
}

impl<R: Responder> FakeBackend<R> {
    pub fn new(responder: R, now: Timestamp) -> Self {
        Self {
            responder,
            facts: BTreeMap::new(),
            files: BTreeMap::new(),
            pod_ranges: None,
            pods: Mutex::default(),
            now: Mutex::new(nanoseconds(now)),
        }
    }

    pub fn add_pod(&self, uid: &str, json: String) {
        self.pods.lock().insert(uid.into(), json);
    }
}

/// A time as a guest sees it.
pub fn nanoseconds(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or_default()
}

#[async_trait]
impl<R: Responder> Script for FakeBackend<R> {
    async fn exchange(&self, request: Outgoing) -> Result<Incoming> {
        self.responder.respond(request, self.now()).await
    }

    async fn perform(&self, request: SshRequest) -> Result<Process> {
        self.responder.perform(request, self.now()).await
    }

    fn facts(&self, endpoint: &str) -> Pairs {
        self.facts.get(endpoint).cloned().unwrap_or_else(|| self.responder.placeholder_facts())
    }

    fn file(&self, path: &str) -> Option<Bytes> {
        self.files.get(path).cloned().or_else(|| self.responder.placeholder_file(path))
    }

    fn pod_json(&self, uid: &str) -> Option<String> {
        self.pods.lock().get(uid).cloned()
    }

    fn pod_ranges(&self) -> Option<Vec<String>> {
        self.pod_ranges.clone()
    }

    fn now(&self) -> u64 {
        *self.now.lock()
    }

    fn is_live(&self) -> bool {
        R::IS_LIVE
    }

    fn advance(&self, by: Duration) {
        let mut now = self.now.lock();
        *now = now.saturating_add(by.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    fn event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str) {
        self.responder.event(PodEvent { uid, container, warning, reason, message });
    }

    fn log(&self, level: Level, message: &str) {
        self.responder.log(level, message);
    }
}

/// Fails every request in one way.
#[derive(Clone, Copy)]
pub enum Outage {
    RefusesConnections,
    Answers(u16),
}

impl Outage {
    pub fn each() -> impl Iterator<Item = Self> {
        [Self::RefusesConnections].into_iter().chain([401, 403, 429, 500, 503].map(Self::Answers))
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RefusesConnections => write!(formatter, "every request gets no answer"),
            Self::Answers(status) => write!(formatter, "every request gets HTTP {status}"),
        }
    }
}

#[async_trait]
impl Responder for Outage {
    async fn respond(&self, _: Outgoing, _: u64) -> Result<Incoming> {
        match *self {
            Self::RefusesConnections => Err(Error::new(ErrorKind::Unavailable, "connection refused")),
            Self::Answers(status) => Ok(Incoming::whole(status, Pairs::new(), Bytes::new())),
        }
    }

    /// Each status becomes the failure that is most like it over SSH.
    async fn perform(&self, request: SshRequest, _: u64) -> Result<Process> {
        let is_command = matches!(request.action, Action::Run { .. } | Action::Spawn { .. });
        Err(match *self {
            Self::Answers(401 | 403) => Error::new(ErrorKind::Denied, "the sign-in was refused"),
            Self::Answers(429) => Error::new(ErrorKind::Throttled, "no session came free"),
            Self::Answers(500) if is_command => return Ok(Process::ended(Bytes::new(), Exit::with_code(1))),
            Self::Answers(_) if is_command => Error::new(ErrorKind::UnknownOutcome, "the connection broke"),
            _ => Error::new(ErrorKind::Unavailable, "connection refused"),
        })
    }
}
