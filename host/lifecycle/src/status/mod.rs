//! The pod's status, derived from what the machine knows. A top-level field is sent only if the kubelet crate's
//! `StatusPatch` lists it.

mod conditions;
mod containers;
mod omit_empty;
mod resize;

use davit_model::{RestartPolicy, Role};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{HostIP, PodIP, PodStatus};

use crate::admission::MESSAGE_PREFIX;
use crate::container::TrackedContainer;
use crate::machine::{Machine, TerminalPhase};
use crate::spec::PodExt;
use crate::time::api_time;

impl Machine {
    pub(crate) fn status(&self, now: Timestamp) -> PodStatus {
        let stored = self.pod.pod_status();
        let mut status = PodStatus {
            phase: Some(self.phase().into()),
            start_time: Some(api_time(self.start_time)),
            observed_generation: self.pod.metadata.generation,
            qos_class: stored.qos_class.clone(),
            nominated_node_name: stored.nominated_node_name.clone(),
            resource_claim_statuses: stored.resource_claim_statuses.clone(),
            extended_resource_claim_status: stored.extended_resource_claim_status.clone(),
            ..PodStatus::default()
        };
        if let Some(refusal) = self.admission.refusal() {
            status.reason = Some(refusal.reason.to_string());
            status.message = Some(format!("{MESSAGE_PREFIX}{}", refusal.message));
            if self.terminal.is_some() && self.pod.metadata.deletion_timestamp.is_none() {
                status.conditions = omit_empty::list(conditions::of_others(stored).cloned().collect());
                return status;
            }
        } else if let Some(cause) = self.cause.as_ref().filter(|_| self.terminal.is_some()).or(self.queue_reason()) {
            status.reason = omit_empty::text(&cause.reason);
            status.message = omit_empty::text(&cause.message);
        }
        status.host_ip = Some(self.node.ip.clone());
        status.host_ips = Some(vec![HostIP { ip: self.node.ip.clone() }]);
        let ips = self.pod_ips();
        status.pod_ip = ips.first().cloned();
        status.pod_ips = omit_empty::list(ips.into_iter().map(|ip| PodIP { ip }).collect());
        self.fill_container_statuses(&mut status);
        status.conditions = Some(self.conditions(now));
        status
    }

    /// The API server takes at most one address of each family.
    pub fn pod_ips(&self) -> Vec<String> {
        if let Some(address) = self.record.tunnel {
            return Vec::from_iter(address.inbound.then(|| address.ip.to_string()));
        }
        if self.ips.is_empty() && self.pod.pod_spec().host_network == Some(true) {
            return vec![self.node.ip.clone()];
        }
        let first = self.ips.first();
        let other = self.ips.iter().find(|ip| Some(ip.contains(':')) != first.map(|first| first.contains(':')));
        first.into_iter().chain(other).cloned().collect()
    }

    fn phase(&self) -> &'static str {
        match self.terminal {
            Some(TerminalPhase::Succeeded) => "Succeeded",
            Some(TerminalPhase::Failed | TerminalPhase::Withdrawn) => "Failed",
            None if self
                .containers
                .iter()
                .filter(|container| container.role == Role::App)
                .all(TrackedContainer::shows_a_run) =>
            {
                "Running"
            }
            None => "Pending",
        }
    }

    /// Whether the API server would let a terminated state be replaced.
    fn may_leave_terminated(&self, role: Role, exit_code: i32) -> bool {
        let policy = self.pod.restart_policy();
        role == Role::Sidecar
            || role != Role::Ephemeral
                && (policy == RestartPolicy::Always || policy == RestartPolicy::OnFailure && exit_code != 0)
    }
}
