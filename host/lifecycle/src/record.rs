//! What the host must remember about a workload. It rides in the pod's status, which the pod's author cannot write.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Pod, PodCondition, PodStatus};
use serde::{Deserialize, Serialize};

use crate::pressure::Eviction;
use crate::protocol::TunnelAddress;
use crate::spec::PodExt;

pub(crate) const CONDITION: &str = "davit.dev/Workload";

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stage {
    /// No create of this attempt can have taken effect unseen.
    #[default]
    Planned,
    /// The owner with this ID may have sent a create.
    Intended(u32),
    Created,
}

/// Stored as JSON in the condition's message.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    pub stage: Stage,
    pub attempt: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
    /// For a pod run whole: the restart count at which each container began this attempt.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub restarts: BTreeMap<String, u32>,
    /// With a backend that queues: when the pod first left the queue, from which its deadline counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dequeued: Option<Timestamp>,
    /// Stored before the pod is killed, so that a later owner neither restarts it nor forgets why it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction: Option<Box<Eviction>>,
    /// Stored before the create, so that a later owner gives it to no other pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<TunnelAddress>,
}

impl Record {
    /// The stored record, or else the one that the rest of the status implies.
    pub fn of(pod: &Pod) -> Self {
        let status = pod.pod_status();
        Self::read(status).unwrap_or_else(|| {
            let mut conditions = status.conditions.iter().flatten();
            let had_network = conditions.any(|it| it.type_ == "PodReadyToStartContainers" && it.status == "True");
            let created = had_network || pod.container_statuses().any(shows_a_run);
            Self { stage: if created { Stage::Created } else { Stage::Planned }, ..Self::default() }
        })
    }

    pub fn read(status: &PodStatus) -> Option<Self> {
        let condition = status.conditions.iter().flatten().find(|condition| condition.type_ == CONDITION)?;
        serde_json::from_str(condition.message.as_deref()?).ok()
    }

    /// The number by which the backend knows the instance with this restart count.
    pub fn instance(&self, container: &str, restart_count: u32) -> u32 {
        restart_count.saturating_sub(self.restarts.get(container).copied().unwrap_or(0))
    }

    pub fn condition(&self) -> PodCondition {
        PodCondition {
            type_: CONDITION.into(),
            status: if self.stage == Stage::Created { "True" } else { "False" }.into(),
            message: serde_json::to_string(self).ok(),
            ..PodCondition::default()
        }
    }
}

fn shows_a_run(status: &ContainerStatus) -> bool {
    let is_a_run = |state: &ContainerState| state.running.is_some() || state.terminated.is_some();
    status.state.iter().chain(&status.last_state).any(is_a_run)
}
