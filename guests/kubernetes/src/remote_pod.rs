//! The parts of a remote pod that this provider reads.
//!
//! Each number has the API's own type and each time stays text, so that no pod can fail the list that holds it.

use std::collections::BTreeMap;

use serde::Deserialize;

/// Marks a pod that this provider is ending, so that its end is not taken for a failure.
pub const STOPPING: &str = "davit.dev/stopping";
/// The address in the local cluster of a pod that has an agent.
pub const TUNNEL_ADDRESS: &str = "davit.dev/tunnel-address";
/// The init container that receives large files.
pub const RECEIVER: &str = "davit-receive";
/// The sidecar that joins the pod to the tunnel.
pub const AGENT: &str = "davit-agent";

macro_rules! objects {
    ($(pub struct $name:ident $fields:tt)+) => {
        $(#[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name $fields)+
    };
}

objects! {
    pub struct RemotePod { pub metadata: Metadata, pub spec: Spec, pub status: PodStatus }
    pub struct Object { pub metadata: Metadata }
    pub struct Metadata {
        pub name: String,
        pub uid: String,
        pub resource_version: String,
        pub generation: i64,
        pub labels: BTreeMap<String, String>,
        pub annotations: BTreeMap<String, String>,
        pub finalizers: Vec<String>,
        /// Present once the pod is being deleted.
        pub deletion_grace_period_seconds: Option<i64>,
        pub deletion_timestamp: Option<String>,
    }
    pub struct Spec {
        pub node_name: String,
        pub restart_policy: String,
        pub init_containers: Vec<ContainerSpec>,
        pub containers: Vec<ContainerSpec>,
        pub ephemeral_containers: Vec<ContainerSpec>,
    }
    pub struct ContainerSpec { pub name: String, pub image: String, pub restart_policy: String, pub resources: Resources }
    pub struct Resources { pub requests: BTreeMap<String, String>, pub limits: BTreeMap<String, String> }
    pub struct PodStatus {
        pub phase: String,
        pub observed_generation: i64,
        pub reason: String,
        pub message: String,
        pub conditions: Vec<Condition>,
        #[serde(rename = "podIPs")]
        pub pod_ips: Vec<Address>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub container_statuses: Vec<ContainerStatus>,
        pub ephemeral_container_statuses: Vec<ContainerStatus>,
    }
    pub struct Condition {
        pub r#type: String,
        pub status: String,
        pub reason: String,
        pub message: String,
        pub observed_generation: i64,
    }
    pub struct Address { pub ip: String }
    pub struct ContainerStatus {
        pub name: String,
        pub restart_count: i32,
        #[serde(rename = "containerID")]
        pub container_id: String,
        #[serde(rename = "imageID")]
        pub image_id: String,
        pub started: bool,
        pub ready: bool,
        pub state: State,
        pub last_state: State,
        pub resources: Resources,
    }
    pub struct State { pub waiting: Option<StateDetails>, pub running: Option<StateDetails>, pub terminated: Option<StateDetails> }
    pub struct StateDetails {
        pub reason: String,
        pub message: String,
        pub exit_code: i32,
        pub started_at: Option<String>,
        pub finished_at: Option<String>,
    }
}

impl ContainerStatus {
    pub fn exit_code(&self) -> Option<i32> {
        self.state.terminated.as_ref().map(|end| end.exit_code)
    }
}

impl RemotePod {
    pub fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        let status = &self.status;
        status
            .init_container_statuses
            .iter()
            .chain(&status.container_statuses)
            .chain(&status.ephemeral_container_statuses)
    }

    /// Whether this provider added the container. Without a tunnel, the local pod may have one with the agent's name.
    pub fn is_added(&self, container: &str) -> bool {
        container == RECEIVER || container == AGENT && self.metadata.annotations.contains_key(TUNNEL_ADDRESS)
    }

    pub fn container(&self, name: &str) -> Option<&ContainerStatus> {
        self.statuses().find(|status| status.name == name)
    }

    /// All but the ephemeral ones, which have no resources.
    pub fn sized_containers(&self) -> impl Iterator<Item = &ContainerSpec> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_grace_period_seconds.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.metadata.annotations.contains_key(STOPPING)
    }

    /// The first container, other than a sidecar, whose last run failed.
    pub fn failed_container(&self) -> Option<&ContainerStatus> {
        let specs = self.spec.init_containers.iter().chain(&self.spec.containers);
        specs
            .filter(|spec| spec.restart_policy != "Always")
            .filter_map(|spec| self.container(&spec.name))
            .find(|status| status.exit_code().is_some_and(|code| code != 0))
    }

    /// Whether its containers have settled its end. The phase follows a moment later, or after the sidecars stop.
    pub fn is_finishing(&self) -> bool {
        let apps = &self.status.container_statuses;
        let is_init = |failed: &ContainerStatus| apps.iter().all(|app| app.name != failed.name);
        let all_apps = |test: fn(Option<i32>) -> bool| !apps.is_empty() && apps.iter().all(|app| test(app.exit_code()));
        match self.spec.restart_policy.as_str() {
            "Never" => all_apps(|code| code.is_some()) || self.failed_container().is_some_and(is_init),
            "OnFailure" => all_apps(|code| code == Some(0)),
            _ => false,
        }
    }

    /// Whether it failed of itself, rather than by being stopped from here.
    pub fn has_failed(&self) -> bool {
        !self.is_stopping()
            && (self.status.phase == "Failed" || self.is_finishing() && self.failed_container().is_some())
    }

    pub fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind && condition.status == status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_with_the_oddest_values_that_the_api_server_keeps_is_read() {
        let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(500), "}".repeat(500));
        let json = [
            &br#"{"metadata":{"deletionGracePeriodSeconds":5000000000,"managedFields":[{"fieldsV1":{""#[..],
            b"\xff\":",
            deep.as_bytes(),
            br#"}}]},"status":{"containerStatuses":[{"restartCount":-1,"state":{"running":{"startedAt":"10000-01-01T00:00:00Z"}}}]}}"#,
        ];
        let pod: RemotePod = serde_json::from_slice(&json.concat()).unwrap();
        assert!(pod.is_deleted());
        let container = &crate::status::report(&pod).containers[0];
        assert_eq!((container.instance, &container.state), (0, &davit_sdk::ContainerState::Running(None)));
    }
}
