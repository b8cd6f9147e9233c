//! Container statuses.

use davit_model::Role;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    PodStatus, VolumeMountStatus,
};

use super::omit_empty::{self, text};
use crate::container::{HookStep, InstanceState, TrackedContainer};
use crate::machine::{CreateProblem, Machine};
use crate::sizes::Size;
use crate::spec::PodExt;
use crate::time::api_time;

impl TrackedContainer {
    /// A kubelet shows nothing of an instance until its postStart hook has returned.
    fn awaits_hook(&self) -> bool {
        self.is_running() && self.post_start != HookStep::Done
    }

    pub(super) fn shows_a_run(&self) -> bool {
        self.has_run() && !self.awaits_hook() || self.last.is_some()
    }
}

impl Machine {
    pub(super) fn fill_container_statuses(&self, status: &mut PodStatus) {
        for (index, (role, spec)) in self.pod.all_containers().take(self.containers.len()).enumerate() {
            let list = match role {
                Role::Init | Role::Sidecar => &mut status.init_container_statuses,
                Role::App => &mut status.container_statuses,
                Role::Ephemeral => &mut status.ephemeral_container_statuses,
            };
            list.get_or_insert_with(|| Vec::with_capacity(1)).push(self.container_status(index, &spec));
        }
        for list in [&mut status.container_statuses, &mut status.ephemeral_container_statuses].into_iter().flatten() {
            list.sort_by(|a, b| a.name.cmp(&b.name));
        }
    }

    fn container_status(&self, index: usize, spec: &Container) -> ContainerStatus {
        let container = &self.containers[index];
        let stored = self.pod.container_status(&container.name);
        let (state, last) = self.states(container);
        if let Some(stored) = stored
            && let Some(ended) = stored.state.as_ref().and_then(|state| state.terminated.as_ref())
            && state.terminated.is_none()
            && !self.may_leave_terminated(container.role, ended.exit_code)
        {
            return stored.clone();
        }
        let hidden = container.awaits_hook();
        let [allocated, actuated] = self.shown_sizes(index, spec).map(Size::into_resources);
        let image = Some(&container.image).filter(|image| !image.is_empty()).or(spec.image.as_ref());
        ContainerStatus {
            name: container.name.clone(),
            image: image.cloned().unwrap_or_default(),
            image_id: if container.shows_a_run() { container.image_id.clone() } else { String::new() },
            container_id: if hidden { last.and_then(|last| last.container_id.clone()) } else { text(&container.id) },
            restart_count: i32::try_from(container.restart_count.saturating_sub(hidden.into())).unwrap_or(i32::MAX),
            started: (container.role != Role::Ephemeral).then_some(container.started),
            ready: match container.role {
                Role::Init => container.succeeded(),
                Role::Ephemeral => false,
                Role::App | Role::Sidecar => container.ready,
            },
            state: Some(state),
            last_state: Some(ContainerState { terminated: last.cloned(), ..ContainerState::default() }),
            allocated_resources: allocated.requests,
            resources: (container.role != Role::Ephemeral).then_some(actuated),
            user: container.user.as_deref().filter(|_| !hidden).cloned(),
            volume_mounts: omit_empty::list(mounts(spec)),
            ..ContainerStatus::default()
        }
    }

    fn states<'a>(&self, container: &'a TrackedContainer) -> (ContainerState, Option<&'a ContainerStateTerminated>) {
        let mut state = ContainerState::default();
        let mut last = container.last.as_deref();
        let continues = self.ending_by.is_none() && container.restarts(self.pod.restart_policy());
        match &container.state {
            InstanceState::Running(since) if !container.awaits_hook() => {
                state.running = Some(ContainerStateRunning { started_at: Some(api_time(*since)) });
            }
            InstanceState::Ended(ended) if continues && (container.blocked.is_some() || container.replacing) => {
                state.waiting = Some(self.waiting(container));
                last = Some(ended);
            }
            InstanceState::Ended(ended) => state.terminated = Some((**ended).clone()),
            InstanceState::Running(_) | InstanceState::NotStarted => state.waiting = Some(self.waiting(container)),
        }
        (state, last)
    }

    fn waiting(&self, container: &TrackedContainer) -> ContainerStateWaiting {
        if let Some(refusal) = self.admission.refusal() {
            return ContainerStateWaiting { reason: Some(refusal.reason.to_string()), message: text(&refusal.message) };
        }
        let has_init = self.containers.first().is_some_and(|first| first.role != Role::App);
        let usual = if has_init { "PodInitializing" } else { "ContainerCreating" };
        let (reason, message) = match (&container.blocked, &self.problem) {
            (Some(blocker), _) => (blocker.reason.as_str(), blocker.message.as_str()),
            (None, Some(CreateProblem::Backend(why))) => (why.reason.as_str(), why.message.as_str()),
            (None, Some(CreateProblem::MissingInput) | None) => ("", ""),
        };
        ContainerStateWaiting { reason: text(reason).or_else(|| text(usual)), message: text(message) }
    }
}

fn mounts(spec: &Container) -> Vec<VolumeMountStatus> {
    let mounts = spec.volume_mounts.iter().flatten().map(|mount| {
        let read_only = mount.read_only.filter(|read_only| *read_only);
        VolumeMountStatus {
            name: mount.name.clone(),
            mount_path: mount.mount_path.clone(),
            read_only,
            recursive_read_only: read_only.map(|_| "Disabled".into()),
        }
    });
    mounts.collect()
}
