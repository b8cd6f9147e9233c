//! The world around a guest: the real one, or a script's. This is the only place that tells them apart.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use davit_backend::Pipe;
use davit_egress::{Caller, CheckedRequest, Failure, Reply, SshRequest, Transport};
use davit_model::{Pairs, Result};
use davit_ssh::Process;
use k8s_openapi::api::core::v1::Pod;

use crate::bindings::wit::host::Level;
use crate::config::Context;
use crate::script::Script;

/// How long a script may take to make a pipe ready before its clock jumps to the time-out.
const SCRIPT_TIMEOUT: Duration = Duration::from_millis(50);

type MakeTransport<'a> = &'a dyn Fn() -> anyhow::Result<Box<dyn Transport>>;

#[async_trait]
pub(crate) trait Environment: Send + Sync {
    /// What answers an endpoint's requests. `network` makes the transport that reaches the backend.
    fn transport(&self, endpoint: &str, network: MakeTransport<'_>) -> anyhow::Result<Box<dyn Transport>>;
    /// Asked only for granted files.
    async fn open_file(&self, path: &str) -> io::Result<Pipe>;
    fn pod(&self, uid: &str) -> Option<Arc<Pod>>;
    fn pod_json(&self, uid: &str) -> Option<String>;
    fn pod_ranges(&self) -> Option<Vec<String>>;
    fn tunnel_address(&self) -> Option<String> {
        None
    }
    fn tunnel_ticket(&self, _uid: &str) -> Result<Option<(String, String)>> {
        Ok(None)
    }
    fn event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str);
    fn log(&self, provider: &str, level: Level, line: &str);
    /// Whether anybody would see a line of this level.
    fn shows(&self, level: Level) -> bool;
    /// Whether logs, events, denials and changes are held to their rates, which are kept in real time.
    fn limits_rates(&self) -> bool;

    /// Nanoseconds since 1970.
    fn now(&self) -> u64;
    /// How much real time a `wait` for this many pipes may take.
    fn real_timeout(&self, timeout: Duration, pipes: usize) -> Duration;
    /// A `wait` has timed out, so the guest takes this much time to have passed.
    fn timed_out(&self, timeout: Duration);
}

pub(crate) fn of(context: &Context) -> Box<dyn Environment> {
    match &context.script {
        Some(script) => Box::new(Scripted(script.clone())),
        None => Box::new(Real(context.clone())),
    }
}

struct Real(Context);

#[async_trait]
impl Environment for Real {
    fn transport(&self, _: &str, network: MakeTransport<'_>) -> anyhow::Result<Box<dyn Transport>> {
        network()
    }

    async fn open_file(&self, path: &str) -> io::Result<Pipe> {
        let path = davit_files::expand_home(path);
        // Opening a FIFO would block a thread for good.
        if !tokio::fs::metadata(&path).await?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(davit_egress::read_file(tokio::fs::File::open(&path).await?))
    }

    /// A pod that was refused, or is another node's, does not exist for the guest.
    fn pod(&self, uid: &str) -> Option<Arc<Pod>> {
        let entry = self.0.pods.as_ref()?.by_uid(uid).filter(|entry| entry.workload.is_some())?;
        Some(entry.pod)
    }

    fn pod_json(&self, uid: &str) -> Option<String> {
        serde_json::to_string(&self.pod(uid)?).ok()
    }

    fn pod_ranges(&self) -> Option<Vec<String>> {
        self.0.pods.as_ref().map_or_else(|| self.0.expects_bridge.then(Vec::new), |pods| pods.pod_ranges())
    }

    fn tunnel_address(&self) -> Option<String> {
        self.0.pods.as_ref().map_or_else(|| self.0.expects_tunnel.clone(), |pods| pods.tunnel_address())
    }

    fn tunnel_ticket(&self, uid: &str) -> Result<Option<(String, String)>> {
        self.0.pods.as_ref().map_or(Ok(None), |pods| pods.tunnel_ticket(uid))
    }

    fn event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str) {
        if let Some(pods) = &self.0.pods {
            pods.record_event(uid, container, warning, reason, message);
        }
    }

    fn log(&self, provider: &str, level: Level, line: &str) {
        let node = &self.0.node;
        match level {
            Level::Debug => tracing::debug!(node, provider, "{line}"),
            Level::Info => tracing::info!(node, provider, "{line}"),
            Level::Warning => tracing::warn!(node, provider, "{line}"),
            Level::Error => tracing::error!(node, provider, "{line}"),
        }
    }

    fn shows(&self, level: Level) -> bool {
        level != Level::Debug || tracing::enabled!(tracing::Level::DEBUG)
    }

    fn limits_rates(&self) -> bool {
        true
    }

    fn now(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
    }

    fn real_timeout(&self, timeout: Duration, _: usize) -> Duration {
        timeout
    }

    fn timed_out(&self, _: Duration) {}
}

struct Scripted(Arc<dyn Script>);

#[async_trait]
impl Environment for Scripted {
    fn transport(&self, endpoint: &str, _: MakeTransport<'_>) -> anyhow::Result<Box<dyn Transport>> {
        Ok(Box::new(ScriptedEndpoint { script: self.0.clone(), name: endpoint.to_owned() }))
    }

    async fn open_file(&self, path: &str) -> io::Result<Pipe> {
        self.0.file(path).map(Pipe::holding).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn pod(&self, uid: &str) -> Option<Arc<Pod>> {
        serde_json::from_str(&self.pod_json(uid)?).ok()
    }

    fn pod_json(&self, uid: &str) -> Option<String> {
        self.0.pod_json(uid)
    }

    fn pod_ranges(&self) -> Option<Vec<String>> {
        self.0.pod_ranges()
    }

    fn event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str) {
        self.0.event(uid, container, warning, reason, message);
    }

    fn log(&self, _: &str, level: Level, line: &str) {
        self.0.log(level, line);
    }

    fn shows(&self, _: Level) -> bool {
        true
    }

    fn limits_rates(&self) -> bool {
        false
    }

    fn now(&self) -> u64 {
        self.0.now()
    }

    fn real_timeout(&self, timeout: Duration, pipes: usize) -> Duration {
        match pipes {
            0 => Duration::ZERO,
            _ if self.0.is_live() => timeout,
            _ => timeout.min(SCRIPT_TIMEOUT),
        }
    }

    fn timed_out(&self, timeout: Duration) {
        self.0.advance(timeout);
    }
}

struct ScriptedEndpoint {
    script: Arc<dyn Script>,
    name: String,
}

#[async_trait]
impl Transport for ScriptedEndpoint {
    async fn facts(&self) -> Result<Pairs> {
        Ok(self.script.facts(&self.name))
    }

    async fn send(&self, request: CheckedRequest, _: &dyn Caller) -> Result<Reply, Failure> {
        Ok(Reply::piped(request.label, self.script.exchange(request.outgoing).await?))
    }

    async fn perform(&self, request: SshRequest, _: &dyn Caller) -> Result<Process, Failure> {
        Ok(self.script.perform(request).await?)
    }
}
