//! Reading a pod's spec without the noise of optional fields.

use std::borrow::Cow;
use std::sync::LazyLock;

use davit_model::{PullPolicy, RestartPolicy, Role};
use k8s_openapi::api::core::v1::{Container, ContainerStatus, EphemeralContainer, Pod, PodSpec, PodStatus};

/// The most containers that a pod may have.
pub(crate) const MAX_CONTAINERS: usize = 128;

pub trait PodExt {
    fn pod_spec(&self) -> &PodSpec;
    fn pod_status(&self) -> &PodStatus;
    fn pod_uid(&self) -> &str;
    fn pod_name(&self) -> &str;
    fn pod_namespace(&self) -> &str;

    /// `name_namespace(uid)`, as in the kubelet's messages.
    fn label(&self) -> String {
        format!("{}_{}({})", self.pod_name(), self.pod_namespace(), self.pod_uid())
    }

    fn restart_policy(&self) -> RestartPolicy {
        match self.pod_spec().restart_policy.as_deref() {
            Some("Never") => RestartPolicy::Never,
            Some("OnFailure") => RestartPolicy::OnFailure,
            _ => RestartPolicy::Always,
        }
    }

    fn grace_seconds(&self) -> i64 {
        self.pod_spec().termination_grace_period_seconds.unwrap_or(30)
    }

    fn is_terminal(&self) -> bool {
        matches!(self.pod_status().phase.as_deref(), Some("Succeeded" | "Failed"))
    }

    /// Init containers and sidecars, then app containers, then ephemeral ones. Those can be added after admission, so
    /// the list ends once they alone have reached the limit.
    fn all_containers(&self) -> impl Iterator<Item = (Role, Cow<'_, Container>)> {
        let spec = self.pod_spec();
        let init = spec.init_containers.iter().flatten().map(|container| {
            let sidecar = container.restart_policy.as_deref() == Some("Always");
            (if sidecar { Role::Sidecar } else { Role::Init }, Cow::Borrowed(container))
        });
        let app = spec.containers.iter().map(|container| (Role::App, Cow::Borrowed(container)));
        let ephemeral = spec.ephemeral_containers.iter().flatten().take(MAX_CONTAINERS);
        init.chain(app).chain(ephemeral.map(|container| (Role::Ephemeral, Cow::Owned(as_container(container)))))
    }

    /// The container at an index of `all_containers`, without a copy of each one before it.
    fn container_at(&self, index: usize) -> Option<Cow<'_, Container>> {
        let spec = self.pod_spec();
        let init = spec.init_containers.as_deref().unwrap_or_default();
        match index.checked_sub(init.len() + spec.containers.len()) {
            None => init.iter().chain(&spec.containers).nth(index).map(Cow::Borrowed),
            Some(index) => spec.ephemeral_containers.as_ref()?.get(index).map(as_container).map(Cow::Owned),
        }
    }

    fn container_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        let status = self.pod_status();
        [&status.container_statuses, &status.init_container_statuses, &status.ephemeral_container_statuses]
            .into_iter()
            .flatten()
            .flatten()
    }

    fn container_status(&self, name: &str) -> Option<&ContainerStatus> {
        self.container_statuses().find(|container| container.name == name)
    }
}

impl PodExt for Pod {
    fn pod_spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.spec.as_ref().unwrap_or_else(|| &EMPTY)
    }

    fn pod_status(&self) -> &PodStatus {
        static EMPTY: LazyLock<PodStatus> = LazyLock::new(PodStatus::default);
        self.status.as_ref().unwrap_or_else(|| &EMPTY)
    }

    fn pod_uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    fn pod_name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn pod_namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }
}

pub fn pull_policy(container: &Container) -> PullPolicy {
    match container.image_pull_policy.as_deref() {
        Some("Always") => PullPolicy::Always,
        Some("Never") => PullPolicy::Never,
        _ => PullPolicy::IfNotPresent,
    }
}

/// A capability's name as providers are given it, and so as admission must judge it: `cap_kill` is `KILL`.
pub fn capability_name(written: &str) -> String {
    written.to_uppercase().trim_start_matches("CAP_").to_owned()
}

/// How events and messages point at a container.
pub fn field_path(role: Role, name: &str) -> String {
    let list = match role {
        Role::App => "containers",
        Role::Init | Role::Sidecar => "initContainers",
        Role::Ephemeral => "ephemeralContainers",
    };
    format!("spec.{list}{{{name}}}")
}

/// The API server refuses the fields that are left out here.
fn as_container(ephemeral: &EphemeralContainer) -> Container {
    let ephemeral = ephemeral.clone();
    Container {
        name: ephemeral.name,
        image: ephemeral.image,
        image_pull_policy: ephemeral.image_pull_policy,
        command: ephemeral.command,
        args: ephemeral.args,
        working_dir: ephemeral.working_dir,
        env: ephemeral.env,
        env_from: ephemeral.env_from,
        volume_mounts: ephemeral.volume_mounts,
        volume_devices: ephemeral.volume_devices,
        security_context: ephemeral.security_context,
        stdin: ephemeral.stdin,
        stdin_once: ephemeral.stdin_once,
        tty: ephemeral.tty,
        termination_message_path: ephemeral.termination_message_path,
        termination_message_policy: ephemeral.termination_message_policy,
        ..Container::default()
    }
}
