//! The fields of a workload that concern the pod as a whole.

use davit_lifecycle::PodExt;
use davit_model::{Container, RestartPolicy, Volume, Workload, WorkloadId};

use super::pod_inputs::Inputs;

impl Inputs {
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

    /// A workload whose containers the host starts one by one, and so lists only in outline.
    pub fn supervised_workload(&self, id: WorkloadId, volumes: Vec<Volume>) -> Workload {
        let outlines = self.pod.all_containers().map(|(role, spec)| self.container_outline(role, &spec));
        self.workload(id, outlines.collect(), volumes, false)
    }
}
