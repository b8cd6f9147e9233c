//! Container statuses.

use davit_model::Role;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    PodStatus, ResourceRequirements, VolumeMountStatus,
};

use super::{some, text};
use crate::PodExt;
use crate::machine::Machine;
use crate::time::api_time;
use crate::track::{HookStep, Run, Track};

impl Track {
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
        for ((role, spec), track) in self.pod.all_containers().zip(&self.tracks) {
            let list = match role {
                Role::Init | Role::Sidecar => &mut status.init_container_statuses,
                Role::App => &mut status.container_statuses,
                Role::Ephemeral => &mut status.ephemeral_container_statuses,
            };
            list.get_or_insert_with(|| Vec::with_capacity(1)).push(self.container_status(&spec, track));
        }
        for list in [&mut status.container_statuses, &mut status.ephemeral_container_statuses].into_iter().flatten() {
            list.sort_by(|a, b| a.name.cmp(&b.name));
        }
    }

    fn container_status(&self, spec: &Container, track: &Track) -> ContainerStatus {
        let stored = self.pod.container_status(&track.name);
        let (state, last) = self.states(track);
        if let Some(stored) = stored
            && let Some(ended) = stored.state.as_ref().and_then(|state| state.terminated.as_ref())
            && state.terminated.is_none()
            && !self.may_leave_terminated(track.role, ended.exit_code)
        {
            return stored.clone();
        }
        let hidden = track.awaits_hook();
        // Resizes are declined, so a container keeps the resources that it was first reported with.
        let resources = stored.and_then(|stored| stored.resources.as_ref()).or(spec.resources.as_ref());
        let resources = (track.role != Role::Ephemeral)
            .then(|| ResourceRequirements { claims: None, ..resources.cloned().unwrap_or_default() });
        let image = Some(&track.image).filter(|image| !image.is_empty()).or(spec.image.as_ref());
        ContainerStatus {
            name: track.name.clone(),
            image: image.cloned().unwrap_or_default(),
            image_id: if track.shows_a_run() { track.image_id.clone() } else { String::new() },
            container_id: if hidden { last.and_then(|last| last.container_id.clone()) } else { text(&track.id) },
            restart_count: i32::try_from(track.count.saturating_sub(hidden.into())).unwrap_or(i32::MAX),
            started: (track.role != Role::Ephemeral).then_some(track.started),
            ready: match track.role {
                Role::Init => track.succeeded(),
                Role::Ephemeral => false,
                Role::App | Role::Sidecar => track.ready,
            },
            state: Some(state),
            last_state: Some(ContainerState { terminated: last.cloned(), ..ContainerState::default() }),
            allocated_resources: resources.as_ref().and_then(|resources| resources.requests.clone()),
            resources,
            volume_mounts: some(mounts(spec)),
            ..ContainerStatus::default()
        }
    }

    fn states<'a>(&self, track: &'a Track) -> (ContainerState, Option<&'a ContainerStateTerminated>) {
        let mut state = ContainerState::default();
        let mut last = track.last.as_deref();
        let continues = self.ending_by.is_none() && track.restarts(self.pod.restart_policy());
        match &track.run {
            Run::Running(since) if !track.awaits_hook() => {
                state.running = Some(ContainerStateRunning { started_at: Some(api_time(*since)) });
            }
            Run::Ended(ended) if continues && (track.blocked.is_some() || track.replacing) => {
                state.waiting = Some(self.waiting(track));
                last = Some(ended);
            }
            Run::Ended(ended) => state.terminated = Some((**ended).clone()),
            Run::Running(_) | Run::NotStarted => state.waiting = Some(self.waiting(track)),
        }
        (state, last)
    }

    fn waiting(&self, track: &Track) -> ContainerStateWaiting {
        if let Some(refusal) = &self.refusal {
            return ContainerStateWaiting { reason: text(&refusal.reason), message: text(&refusal.message) };
        }
        let has_init = self.tracks.first().is_some_and(|first| first.role != Role::App);
        let usual = if has_init { "PodInitializing" } else { "ContainerCreating" };
        let why = track.blocked.as_ref().or(self.problem.as_ref());
        ContainerStateWaiting {
            reason: why.and_then(|why| text(&why.reason)).or_else(|| text(usual)),
            message: why.and_then(|why| text(&why.message)),
        }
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
