//! Running probes and hooks against a container.

mod grpc;
mod http;

use std::sync::Arc;
use std::time::Duration;

use davit_backend::{Backend, DialPod, Pipe, Terminal};
use davit_lifecycle::{HookKind, PodExt, ProbeKind, ProbeResult};
use davit_model::{DialError, ErrorKind, PodNetwork, ProbeAction, WorkloadId};
use k8s_openapi::api::core::v1::{Container, Pod, Probe};
use tokio::time::timeout;

use crate::inputs::{http_get, probe_action};

/// How much of a reply or of a command's output is kept.
const OUTPUT_BYTES: usize = 10 * 1024;
const TRIES: usize = 3;
/// An exec costs a backend far more than it costs a local runtime, and that time is not the container's.
const EXEC_ALLOWANCE: Duration = Duration::from_millis(500);

/// One running instance.
pub(crate) struct Target {
    pub backend: Arc<dyn Backend>,
    pub network: PodNetwork,
    pub pod: Arc<Pod>,
    pub id: WorkloadId,
    pub ip: String,
    pub container: String,
    pub instance: u32,
}

/// An address outside the grant says nothing about the container, so it must not get it killed.
fn undialled(error: &DialError, message: String) -> ProbeResult {
    match error {
        DialError::Outside(_) => ProbeResult::Errored(message),
        DialError::Failed { .. } => ProbeResult::Failed(message),
    }
}

impl Target {
    fn spec(&self) -> Container {
        let found = self.pod.all_containers().find(|(_, spec)| spec.name == self.container);
        found.map(|(_, spec)| spec.into_owned()).unwrap_or_default()
    }

    fn host<'a>(&'a self, named: &'a str) -> &'a str {
        if named.is_empty() { &self.ip } else { named }
    }

    pub async fn probe(&self, kind: ProbeKind) -> ProbeResult {
        let spec = self.spec();
        let mut result = ProbeResult::Passed;
        for probe in std::iter::repeat_n(kind.of(&spec), TRIES).flatten().collect::<Vec<_>>() {
            result = self.probe_once(&spec, probe).await;
            if !matches!(result, ProbeResult::Errored(_)) {
                break;
            }
        }
        result
    }

    async fn probe_once(&self, spec: &Container, probe: &Probe) -> ProbeResult {
        let seconds = probe.timeout_seconds.unwrap_or(1).max(1).unsigned_abs();
        let limit = Duration::from_secs(seconds.into());
        match probe_action(spec, probe) {
            Err(why) => ProbeResult::Errored(why),
            Ok(ProbeAction::Exec(command)) => match timeout(limit + EXEC_ALLOWANCE, self.exec(&command)).await {
                Ok(Ok((0, _))) => ProbeResult::Passed,
                Ok(Ok((_, output))) => ProbeResult::Failed(output),
                // The backend could not start the command, which is the container's fault.
                Ok(Err(error)) if error.kind == ErrorKind::Invalid => ProbeResult::Failed(error.message),
                Ok(Err(error)) => ProbeResult::Errored(error.message),
                Err(_) => ProbeResult::Failed(format!(
                    "command timed out: {:?} timed out after {seconds}s",
                    command.join(" ")
                )),
            },
            Ok(ProbeAction::HttpGet(get)) => http::probe(&self.network, self.host(&get.host), &get, limit).await,
            Ok(ProbeAction::Grpc((port, service))) => grpc::probe(&self.network, &self.ip, port, &service, limit).await,
            Ok(ProbeAction::Tcp(port)) => {
                let host = self.host(probe.tcp_socket.as_ref().and_then(|tcp| tcp.host.as_deref()).unwrap_or_default());
                match timeout(limit, self.network.dial(host, port)).await {
                    Ok(Ok(_)) => ProbeResult::Passed,
                    Ok(Err(error)) => undialled(&error, error.to_string()),
                    Err(_) => ProbeResult::Failed(format!("dial tcp {host}:{port}: i/o timeout")),
                }
            }
        }
    }

    /// Has no time limit of its own: the grace period bounds a preStop hook, and nothing bounds a postStart hook.
    pub async fn hook(&self, kind: HookKind) -> Result<(), String> {
        let spec = self.spec();
        let hooks = spec.lifecycle.clone().unwrap_or_default();
        let hook = if kind == HookKind::PostStart { hooks.post_start } else { hooks.pre_stop }.unwrap_or_default();
        let place = format!("for Container {:?} in Pod {:?}", self.container, self.pod.label());
        if let Some(command) = hook.exec.and_then(|exec| exec.command) {
            let words = command.join(" ");
            let (why, output) = match self.exec(&command).await {
                Ok((0, _)) => return Ok(()),
                Ok((code, output)) => (format!("command '{words}' exited with {code}: {output}"), output),
                Err(error) => (error.message, String::new()),
            };
            Err(format!("Exec lifecycle hook ([{words}]) {place} failed - error: {why}, message: {output:?}"))
        } else if let Some(get) = &hook.http_get {
            let get = http_get(&spec, get)?;
            let sent = http::hook(&self.network, self.host(&get.host), &get).await;
            sent.map_err(|why| format!("HTTP lifecycle hook ({}) {place} failed - error: {why}", get.path))
        } else if let Some(sleep) = hook.sleep {
            tokio::time::sleep(Duration::from_secs(sleep.seconds.unsigned_abs())).await;
            Ok(())
        } else {
            Err(format!("invalid handler {place}: only exec, httpGet and sleep can be hooks"))
        }
    }

    async fn exec(&self, command: &[String]) -> davit_model::Result<(i32, String)> {
        let (writer, mut reader) = Pipe::one_way();
        let terminal = Terminal { stdout: Some(writer.clone()), stderr: Some(writer), ..Terminal::default() };
        let collect = async {
            let mut output = Vec::new();
            while let Some(Ok(bytes)) = reader.recv().await.map(davit_backend::Message::into_bytes) {
                output.extend(bytes.iter().take(OUTPUT_BYTES - output.len()));
            }
            String::from_utf8_lossy(&output).into_owned()
        };
        let (code, output) =
            tokio::join!(self.backend.exec(&self.id, &self.container, self.instance, command, terminal), collect);
        let no_code = || davit_model::Error::new(ErrorKind::Unsupported, "the backend gave no exit code");
        Ok((code?.ok_or_else(no_code)?, output))
    }
}
