//! Pod conditions.

use davit_model::{Role, WorkloadState};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};

use super::{omit_empty, resize};
use crate::container::TrackedContainer;
use crate::machine::{Disruption, Machine, Observed, TerminalPhase};
use crate::record::{self, Stage};
use crate::spec::PodExt;
use crate::time::api_time;

const OURS: [&str; 6] =
    ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled", record::CONDITION];

pub(super) fn of_others(status: &PodStatus) -> impl Iterator<Item = &PodCondition> {
    let is_ours = |kind: &str| OURS.contains(&kind) || resize::CONDITIONS.contains(&kind);
    status.conditions.iter().flatten().filter(move |condition| !is_ours(&condition.type_))
}

fn condition(is_true: bool, reason: Option<&str>, message: Option<String>) -> PodCondition {
    let status = if is_true { "True" } else { "False" }.into();
    PodCondition { status, reason: reason.map(Into::into), message, ..PodCondition::default() }
}

fn names<'a>(containers: impl Iterator<Item = &'a TrackedContainer>) -> Option<String> {
    let names: Vec<_> = containers.map(|container| container.name.as_str()).collect();
    (!names.is_empty()).then(|| format!("[{}]", names.join(" ")))
}

impl Machine {
    pub(super) fn conditions(&self, now: Timestamp) -> Vec<PodCondition> {
        let stored = self.pod.pod_status();
        let networked =
            self.observed == Observed::Present(WorkloadState::Active) && self.record.stage == Stage::Created;
        let containers_ready = self.containers_ready();
        let ours = [
            Some(condition(networked && !self.progress.has_ended() && self.terminal.is_none(), None, None)),
            Some(self.initialized()),
            Some(self.ready(&containers_ready)),
            Some(containers_ready),
            Some(condition(true, None, None)),
            self.needs_record().then(|| self.record.condition()),
        ];
        let mut conditions: Vec<_> = of_others(stored).cloned().chain(self.resize_conditions(now)).collect();
        if let Some(disruption) = self.disruption(now) {
            conditions.retain(|other| other.type_ != disruption.type_);
            conditions.push(disruption);
        }
        conditions.reserve_exact(ours.iter().flatten().count());
        for (kind, condition) in OURS.into_iter().zip(ours) {
            let Some(mut condition) = condition else { continue };
            let before = stored.conditions.iter().flatten().find(|before| before.type_ == kind);
            let unchanged = before.filter(|before| before.status == condition.status);
            condition.last_transition_time =
                unchanged.and_then(|before| before.last_transition_time.clone()).or(Some(api_time(now)));
            condition.type_ = kind.into();
            condition.observed_generation = self.pod.metadata.generation;
            conditions.push(condition);
        }
        conditions
    }

    /// Others write this condition too. As on a kubelet, the node's own comes with the terminal phase.
    fn disruption(&self, now: Timestamp) -> Option<PodCondition> {
        let by_backend = self.cause.as_ref().filter(|_| self.disruption == Some(Disruption::Final));
        let by_backend = by_backend.map(|cause| (cause.reason.as_str(), &cause.message));
        let eviction = self.record.eviction.as_ref().filter(|it| it.disruption);
        let by_host = eviction.map(|eviction| ("TerminationByKubelet", &eviction.message));
        let (reason, message) = by_host.or(by_backend).filter(|_| self.terminal.is_some())?;
        Some(PodCondition {
            type_: "DisruptionTarget".into(),
            last_transition_time: Some(api_time(now)),
            observed_generation: self.pod.metadata.generation,
            ..condition(true, Some(reason), omit_empty::text(message))
        })
    }

    /// A supervised pod's ordinary status usually says all that the record would.
    fn needs_record(&self) -> bool {
        let record = &self.record;
        let implied = self.is_supervised() && self.node.provider.profile.deduplicates;
        // With no container that ran and no network left, nothing else would show that the workload was made.
        let ended_unseen = self.progress.has_ended() && !self.containers.iter().any(TrackedContainer::has_run);
        let stage_matters = !implied || ended_unseen && self.terminal.is_none();
        let is_evicting = record.eviction.is_some() && self.terminal.is_none();
        is_evicting
            || record.tunnel.is_some()
            || record.attempt > 0
            || record.handle.is_some()
            || record.dequeued.is_some()
            || record.stage != Stage::Planned && stage_matters
    }

    fn initialized(&self) -> PodCondition {
        let app_began = self.containers.iter().any(|container| container.role == Role::App && container.has_run());
        match names(self.containers.iter().filter(|container| !app_began && !container.has_initialised())) {
            Some(names) => condition(
                false,
                Some("ContainersNotInitialized"),
                Some(format!("containers with incomplete status: {names}")),
            ),
            None => condition(true, (self.terminal == Some(TerminalPhase::Succeeded)).then_some("PodCompleted"), None),
        }
    }

    fn containers_ready(&self) -> PodCondition {
        let unready = self
            .containers
            .iter()
            .filter(|container| matches!(container.role, Role::App | Role::Sidecar) && !container.ready);
        match (self.terminal, names(unready)) {
            (Some(TerminalPhase::Succeeded), _) => condition(false, Some("PodCompleted"), None),
            (Some(TerminalPhase::Failed), _) => condition(false, Some("PodFailed"), None),
            (_, Some(names)) => {
                condition(false, Some("ContainersNotReady"), Some(format!("containers with unready status: {names}")))
            }
            (_, None) => condition(true, None, None),
        }
    }

    fn ready(&self, containers_ready: &PodCondition) -> PodCondition {
        if containers_ready.status == "True" && self.record.tunnel.is_some() && !self.tunnel_is_up {
            return condition(false, Some("TunnelDown"), Some("the pod's agent is not connected to Davit".into()));
        }
        let mut closed = Vec::new();
        for gate in self.pod.pod_spec().readiness_gates.iter().flatten().map(|gate| &gate.condition_type) {
            match self.pod.pod_status().conditions.iter().flatten().find(|condition| condition.type_ == *gate) {
                None => closed.push(format!("corresponding condition of pod readiness gate {gate:?} does not exist.")),
                Some(found) if found.status == "True" => {}
                Some(found) => {
                    closed.push(format!(
                        "the status of pod readiness gate {gate:?} is not \"True\", but {}",
                        found.status
                    ));
                }
            }
        }
        if containers_ready.status != "True" || closed.is_empty() {
            return containers_ready.clone();
        }
        condition(false, Some("ReadinessGatesNotReady"), Some(closed.join(", ")))
    }
}
