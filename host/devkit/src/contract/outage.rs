//! A backend that fails every request in one way.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use davit_model::{Error, ErrorKind, Pairs, Result};
use davit_sandbox::{Incoming, Level, Outgoing, Script};
use parking_lot::Mutex;

pub struct Outage {
    /// None for a connection that is refused.
    status: Option<u16>,
    facts: Vec<(String, Pairs)>,
    skipped: Mutex<Duration>,
}

impl Outage {
    pub fn new(status: Option<u16>, facts: Vec<(String, Pairs)>) -> Self {
        Self { status, facts, skipped: Mutex::default() }
    }
}

#[async_trait]
impl Script for Outage {
    async fn exchange(&self, _: Outgoing) -> Result<Incoming> {
        let status = self.status.ok_or_else(|| Error::new(ErrorKind::Unavailable, "connection refused"))?;
        Ok(Incoming::whole(status, Pairs::new(), Bytes::new()))
    }

    fn facts(&self, endpoint: &str) -> Pairs {
        self.facts.iter().filter(|(name, _)| name == endpoint).flat_map(|(_, facts)| facts.clone()).collect()
    }

    fn file(&self, _: &str) -> Option<Bytes> {
        None
    }

    fn pod_json(&self, _: &str) -> Option<String> {
        None
    }

    fn now(&self) -> u64 {
        (std::time::UNIX_EPOCH.elapsed().unwrap_or_default() + *self.skipped.lock()).as_nanos() as u64
    }

    fn advance(&self, by: Duration) {
        *self.skipped.lock() += by;
    }

    fn event(&self, _: &str, _: Option<&str>, _: bool, _: &str, _: &str) {}

    fn log(&self, _: Level, _: &str) {}
}
