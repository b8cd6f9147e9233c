//! A made-up world for a guest under test. Grants and limits apply to it as to the real one.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use davit_egress::{Incoming, Outgoing, SshRequest};
use davit_model::{Pairs, Result};
use davit_ssh::Process;

use crate::bindings::wit::host::Level;

#[async_trait]
pub trait Script: Send + Sync + 'static {
    /// An error reaches the guest as it is.
    async fn exchange(&self, request: Outgoing) -> Result<Incoming>;
    /// Like `exchange`, for an SSH endpoint.
    async fn perform(&self, request: SshRequest) -> Result<Process>;
    /// The facts of the endpoint's credential.
    fn facts(&self, endpoint: &str) -> Pairs;
    /// Asked only for granted files.
    fn file(&self, path: &str) -> Option<Bytes>;
    fn pod_json(&self, uid: &str) -> Option<String>;
    fn pod_ranges(&self) -> Option<Vec<String>>;
    /// Nanoseconds since 1970.
    fn now(&self) -> u64;
    /// Whether a real backend gives the answers, which may then take as long as a guest waits for them.
    fn is_live(&self) -> bool;
    /// Called in place of sleeping through a `wait` that times out.
    fn advance(&self, by: Duration);
    fn event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str);
    fn log(&self, level: Level, message: &str);
}
