//! Chooses how a container's probe or hook is run.

use std::sync::Arc;
use std::time::Duration;

use davit_backend::Backend;
use davit_lifecycle::{HookKind, HookResult, PodExt, ProbeKind, ProbeResult};
use davit_model::{PodNetwork, ProbeAction, WorkloadId};
use k8s_openapi::api::core::v1::{Container, HTTPGetAction, Pod, Probe};

use super::blame::{dial_result, within};
use super::dialer::{Dialer, ProviderRoute};
use super::exec::{Exec, Exit};
use super::exec_share::ExecShare;
use super::{grpc, http};
use crate::inputs::{http_get, probe_action};

/// A probe that could not be made is tried this many times, as a kubelet's is.
const TRIES: usize = 3;
/// How long a pod may take to accept a hook's connection through the provider.
const HOOK_DIAL_LIMIT: Duration = Duration::from_secs(30);

/// One running instance.
pub(crate) struct Target {
    pub backend: Arc<dyn Backend>,
    pub network: PodNetwork,
    pub exec_share: Arc<ExecShare>,
    pub pod: Arc<Pod>,
    pub id: WorkloadId,
    pub ip: String,
    pub container: String,
    pub instance: u32,
}

impl Target {
    pub async fn probe(&self, kind: ProbeKind) -> ProbeResult {
        let spec = self.spec();
        let Some(probe) = kind.of(&spec) else { return ProbeResult::Passed };
        for _ in 1..TRIES {
            match self.probe_once(&spec, probe).await {
                ProbeResult::Errored(_) => {}
                result => return result,
            }
        }
        self.probe_once(&spec, probe).await
    }

    async fn probe_once(&self, spec: &Container, probe: &Probe) -> ProbeResult {
        let limit = Duration::from_secs(probe.timeout_seconds.unwrap_or(1).max(1).unsigned_abs().into());
        let dialer = self.dialer(limit);
        match probe_action(spec, probe) {
            Err(why) => ProbeResult::Errored(why),
            Ok(ProbeAction::Exec(command)) => self.exec(&command).probe(limit).await,
            Ok(ProbeAction::HttpGet(get)) => http::probe(&dialer, self.host(&get.host), &get, limit).await,
            Ok(ProbeAction::Grpc((port, service))) => grpc::probe(&dialer, &self.ip, port, &service, limit).await,
            Ok(ProbeAction::Tcp(port)) => {
                let named = probe.tcp_socket.as_ref().and_then(|tcp| tcp.host.as_deref());
                tcp_probe(&dialer, self.host(named.unwrap_or_default()), port, limit).await
            }
        }
    }

    /// Has no time limit of its own: the grace period bounds a preStop hook, and nothing bounds a postStart hook.
    pub async fn hook(&self, kind: HookKind) -> HookResult {
        let spec = self.spec();
        let hooks = spec.lifecycle.clone().unwrap_or_default();
        let hook = if kind == HookKind::PostStart { hooks.post_start } else { hooks.pre_stop }.unwrap_or_default();
        if let Some(command) = hook.exec.and_then(|exec| exec.command) {
            self.exec_hook(&command).await
        } else if let Some(get) = &hook.http_get {
            self.http_hook(&spec, get).await
        } else if let Some(sleep) = hook.sleep {
            tokio::time::sleep(Duration::from_secs(sleep.seconds.unsigned_abs())).await;
            HookResult::Done
        } else {
            HookResult::Failed(format!("invalid handler {}: only exec, httpGet and sleep can be hooks", self.label()))
        }
    }

    async fn exec_hook(&self, command: &[String]) -> HookResult {
        let words = command.join(" ");
        let (why, output) = match self.exec(command).run(None).await {
            Ok(Exit { code: 0, .. }) => return HookResult::Done,
            Ok(Exit { code, output }) => (format!("command '{words}' exited with {code}: {output}"), output),
            Err(error) if error.is_permanent() => (error.message, String::new()),
            Err(error) => return HookResult::Errored(error.message),
        };
        let label = self.label();
        HookResult::Failed(format!(
            "Exec lifecycle hook ([{words}]) {label} failed - error: {why}, message: {output:?}"
        ))
    }

    async fn http_hook(&self, spec: &Container, get: &HTTPGetAction) -> HookResult {
        let get = match http_get(spec, get) {
            Ok(get) => get,
            Err(why) => return HookResult::Failed(why),
        };
        match http::hook(&self.dialer(HOOK_DIAL_LIMIT), self.host(&get.host), &get).await {
            HookResult::Failed(why) => {
                HookResult::Failed(format!("HTTP lifecycle hook ({}) {} failed - error: {why}", get.path, self.label()))
            }
            other => other,
        }
    }

    fn dialer(&self, limit: Duration) -> Dialer {
        let can_dial = self.backend.info().borrow().capabilities.dial;
        let route = self.ip.parse().ok().filter(|_| can_dial).map(|ip| {
            let (backend, share, id) = (self.backend.clone(), self.exec_share.clone(), self.id.clone());
            ProviderRoute { backend, share, id, ip, limit }
        });
        Dialer::new(self.network.clone(), route)
    }

    fn exec<'a>(&'a self, command: &'a [String]) -> Exec<'a> {
        let Self { backend, exec_share, id, container, instance, .. } = self;
        Exec { backend: backend.as_ref(), share: exec_share, id, container, instance: *instance, command }
    }

    fn spec(&self) -> Container {
        let found = self.pod.all_containers().find(|(_, spec)| spec.name == self.container);
        found.map(|(_, spec)| spec.into_owned()).unwrap_or_default()
    }

    fn host<'a>(&'a self, named: &'a str) -> &'a str {
        if named.is_empty() { &self.ip } else { named }
    }

    /// How the kubelet's messages about hooks name the container.
    fn label(&self) -> String {
        format!("for Container {:?} in Pod {:?}", self.container, self.pod.label())
    }
}

async fn tcp_probe(dialer: &Dialer, host: &str, port: u16, limit: Duration) -> ProbeResult {
    let connect = async {
        match dialer.dial(host, port).await {
            Ok(_) => ProbeResult::Passed,
            Err(error) => dial_result(&error, error.to_string()),
        }
    };
    within(dialer, limit, connect, || format!("dial tcp {host}:{port}: i/o timeout")).await
}
