//! Turns a pod into the resolved workload that a provider is given. Only `fetch` does I/O.

mod container;
mod downward;
mod env;
mod fetch;
mod network;
mod offline;
mod pull_secrets;
mod volumes;

use std::collections::{BTreeMap, HashMap};

use davit_lifecycle::PodExt;
use davit_model::{Container, RestartPolicy, Volume, Workload, WorkloadId};
use k8s_openapi::api::core::v1::Pod;

pub(crate) use container::{http_get, probe_action};
pub(crate) use fetch::PodSources;
pub use offline::{Offline, Resolved};

use crate::NodeConfig;
use crate::sources::{Kind, Object, State};

/// Everything that resolving a pod depends on.
pub(crate) struct Inputs<'a> {
    pub pod: &'a Pod,
    pub config: &'a NodeConfig,
    pub allocatable: &'a BTreeMap<String, u64>,
    /// None for a pod run whole, whose backend fills them in.
    pub pod_ips: Option<&'a [String]>,
    /// Whether the automatic service-account mount is kept.
    pub token_mount: bool,
    pub fetched: Fetched,
}

#[derive(Default)]
pub(crate) struct Fetched {
    objects: HashMap<(Kind, String), State>,
    /// By volume and path.
    tokens: HashMap<(String, String), Result<String, String>>,
    service_variables: Vec<(String, String)>,
}

impl Fetched {
    /// None if the object is absent and `optional`.
    fn object(&self, kind: Kind, name: &str, optional: Option<bool>) -> Result<Option<&Object>, String> {
        let word = if kind == Kind::Secret { "secret" } else { "configmap" };
        match self.objects.get(&(kind, name.to_owned())) {
            Some(Ok(Some(object))) => Ok(Some(object)),
            Some(Err(error)) => Err(format!("failed to sync {word} cache: {error}")),
            _ if optional == Some(true) => Ok(None),
            _ => Err(format!("{word} {name:?} not found")),
        }
    }
}

impl Inputs<'_> {
    pub fn workload(
        &self,
        id: WorkloadId,
        containers: Vec<Container>,
        volumes: Vec<Volume>,
        backend_restarts: bool,
    ) -> Workload {
        let (meta, spec) = (&self.pod.metadata, self.pod.pod_spec());
        let security = spec.security_context.as_ref();
        let seconds = |seconds: i64| u32::try_from(seconds.max(0)).unwrap_or(u32::MAX);
        let (hostname, domain) = self.host_and_domain();
        Workload {
            id,
            created: meta
                .creation_timestamp
                .as_ref()
                .and_then(|time| time.0.as_nanosecond().try_into().ok())
                .unwrap_or(0),
            labels: meta.labels.clone().into_iter().flatten().collect(),
            annotations: meta.annotations.clone().into_iter().flatten().collect(),
            restart_policy: if backend_restarts { self.pod.restart_policy() } else { RestartPolicy::Never },
            grace_seconds: seconds(self.pod.grace_seconds()),
            deadline_seconds: spec.active_deadline_seconds.map(seconds),
            containers,
            volumes,
            hostname,
            domain,
            host_aliases: (spec.host_aliases.iter().flatten())
                .map(|alias| (alias.ip.clone(), alias.hostnames.clone().unwrap_or_default()))
                .collect(),
            dns: self.dns(),
            host_network: spec.host_network == Some(true),
            host_pid: spec.host_pid == Some(true),
            host_ipc: spec.host_ipc == Some(true),
            share_processes: spec.share_process_namespace == Some(true),
            sysctls: (security.iter().flat_map(|security| security.sysctls.iter().flatten()))
                .map(|sysctl| (sysctl.name.replace('/', "."), sysctl.value.clone()))
                .collect(),
            fs_group: self.fs_group(),
        }
    }

    fn fs_group(&self) -> Option<u32> {
        self.pod.pod_spec().security_context.as_ref()?.fs_group?.try_into().ok()
    }

    fn keeps_volume(&self, name: &str) -> bool {
        self.token_mount || !davit_lifecycle::is_automatic_token_mount(name)
    }
}

#[cfg(test)]
mod tests;
