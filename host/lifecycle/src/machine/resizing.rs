//! Taking a pod's containers to the sizes that its spec asks for. [`crate::resize`] names the stages.

use davit_model::{ContainerSize, ResizeOutcome, Role};
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use super::progress::{Freshness, Progress};
use super::state::{Machine, spec_at};
use crate::backoff::Retry;
use crate::protocol::{Action, Call, Event, Failure, ResizeVerdict};
use crate::resize::{Actuation, ActuationStep, Obstacle, Resize, stored_allocation};
use crate::sizes::{self, Size, Sizes};

impl Machine {
    /// `before` is the version of the pod that the present one replaced.
    pub(super) fn notice_resize(&mut self, before: &Pod) {
        if self.resize.is_none() && self.is_active() && sizes::desired(before) != sizes::desired(&self.pod) {
            self.resize = Some(self.resize_from(sizes::desired(before)));
        }
    }

    fn resize_from(&self, sizes: Sizes) -> Box<Resize> {
        Box::new(Resize::new(sizes, self.containers.iter().map(|container| container.restart_count).collect()))
    }

    /// A revert is asked for like any other size, since that withdraws the request before it.
    pub(super) fn ask_for_room(&mut self) {
        let Some(resize) = self.resize.as_deref_mut().filter(|_| self.ending_by.is_none()) else { return };
        let desired = sizes::desired(&self.pod);
        if resize.asked.is_none() && desired == *resize.reserved() {
            resize.pending = None;
        } else if resize.asked.is_none() && !self.node.provider.capabilities.resize {
            let provider = &self.node.provider.description.name;
            let why = format!("provider {provider} cannot resize a pod in place; re-create the pod");
            resize.pending = Some((Obstacle::Infeasible(why), self.pod.metadata.generation));
        } else if resize.asked.as_ref() != Some(&desired) {
            resize.asked = Some(desired);
            resize.awaits_verdict = true;
            self.actions.push(Action::AskForRoom);
        }
    }

    /// A grant holds even if the spec has moved on, because the node has already changed the pod's reservation.
    pub(super) fn resize_judged(&mut self, ResizeVerdict { pod, obstacle }: ResizeVerdict) {
        let mut resize = self.resize.take().unwrap_or_else(|| self.resize_from(sizes::desired(&self.pod)));
        let (judged, generation) = (sizes::desired(&pod), pod.metadata.generation);
        let is_granted = obstacle.is_none();
        if resize.asked.as_ref() == Some(&judged) {
            resize.awaits_verdict = false;
            resize.asked.take_if(|_| is_granted);
            resize.pending = obstacle.map(|obstacle| (obstacle, generation));
        }
        if is_granted && judged != *resize.reserved() {
            resize.granted = Some(judged);
            resize.actuation.get_or_insert_default().generation = generation;
        }
        self.resize = Some(resize);
    }

    /// Only for when no call is under way and the last report can be trusted, so that it is known which sizes each
    /// instance was started with.
    pub(super) fn advance_resize(&mut self) {
        let Some(mut resize) = self.resize.take() else { return };
        self.note_new_instances(&mut resize);
        if let Some(granted) = resize.granted.take_if(|granted| stored_allocation(&self.pod).as_ref() == Some(granted))
        {
            resize.allocated = granted;
            let generation = resize.actuation.take().and_then(|actuation| actuation.generation);
            resize.actuation = Some(Actuation { generation, ..Actuation::default() });
            self.updates.files = true;
            self.note_new_instances(&mut resize);
        }
        if resize.granted.is_none() && resize.actuation.is_some() {
            self.restart_resized_containers(&resize);
            let is_applied = resize.actuation.as_ref().is_some_and(|it| it.step == ActuationStep::Applied);
            if (is_applied || self.has_nothing_to_resize()) && resize.actuated == resize.allocated {
                resize.actuation = None;
                self.pod_event(Event::normal("ResizeCompleted", completion_message(&self.pod, &resize.allocated)));
            }
        }
        let is_over = resize.actuation.is_none() && resize.asked.is_none() && resize.pending.is_none();
        self.resize = (!is_over).then_some(resize);
    }

    /// An instance begins with the sizes that are in force.
    fn note_new_instances(&self, resize: &mut Resize) {
        if !self.is_supervised() && self.progress != Progress::NotSubmitted {
            return;
        }
        let in_force = resize.in_force().clone();
        let known = resize.actuated.iter_mut().zip(&mut resize.instances);
        for (((actuated, instance), size), container) in known.zip(in_force).zip(&self.containers) {
            if !container.is_running() {
                (*actuated, *instance) = (size, container.next_instance());
            } else if *instance != container.restart_count {
                (*actuated, *instance) = (size, container.restart_count);
            }
        }
    }

    fn restart_resized_containers(&mut self, resize: &Resize) {
        if !self.is_supervised() || resize.is_blocked() {
            return;
        }
        for index in self.resizable_containers() {
            if resize.actuated[index].needs_restart(&resize.allocated[index], &spec_at(&self.pod, index)) {
                let why = format!("Container {} resize requires restart", self.containers[index].name);
                self.stop_one(index, None, why);
                self.containers[index].replacing = true;
            }
        }
    }

    fn has_nothing_to_resize(&self) -> bool {
        self.progress == Progress::NotSubmitted || self.resizable_containers().is_empty()
    }

    /// The indexes of the containers that a resize is applied to in place.
    fn resizable_containers(&self) -> Vec<usize> {
        let sized = self.containers.iter().enumerate().filter(|(_, it)| matches!(it.role, Role::App | Role::Sidecar));
        let lasting = sized.filter(|(_, it)| !self.is_supervised() || it.is_running() && it.stopping.is_none());
        lasting.map(|(index, _)| index).collect()
    }

    /// The call names unchanged containers too, since one that failed or was cut off may have changed some of them.
    pub(super) fn resize_call(&mut self) -> Option<Call> {
        let resize = self.resize.as_deref().filter(|resize| resize.granted.is_none())?;
        let actuation = resize.actuation.as_ref()?;
        let is_settled =
            matches!(actuation.step, ActuationStep::Applied | ActuationStep::Blocked(Obstacle::Infeasible(_)));
        if is_settled || self.has_nothing_to_resize() || !self.timers.is_due(actuation.retry.at) {
            return None;
        }
        let (mut containers, mut tighter_memory) = (Vec::new(), Vec::new());
        for index in self.resizable_containers() {
            let (container, size) = (&self.containers[index], &resize.allocated[index]);
            let (name, instance) =
                (container.name.clone(), self.record.instance(&container.name, container.restart_count));
            let limit = resize.actuated[index].tighter_memory_limit(size).filter(|_| self.is_supervised());
            tighter_memory.extend(limit.map(|limit| (name.clone(), limit)));
            containers.push(ContainerSize { name, instance, requests: size.requests(), limits: size.limits() });
        }
        Some(Call::Resize { containers, tighter_memory })
    }

    pub(super) fn resize_answered(&mut self, call: &Call, answer: Result<ResizeOutcome, Failure>) {
        let now = self.now();
        let (Call::Resize { containers, .. }, Some(resize)) = (call, self.resize.as_deref_mut()) else { return };
        let was_blocked = resize.is_blocked();
        let Some(actuation) = &mut resize.actuation else { return };
        actuation.retry.fail(now, answer.as_ref().err().and_then(Failure::retry_after_ms));
        actuation.step = match answer {
            Ok(ResizeOutcome::Done) => ActuationStep::Applied,
            Ok(ResizeOutcome::InProgress) => ActuationStep::Applying,
            Ok(ResizeOutcome::Deferred(why)) => ActuationStep::Blocked(Obstacle::Deferred(why)),
            Ok(ResizeOutcome::Infeasible(why)) => ActuationStep::Blocked(Obstacle::Infeasible(why)),
            Err(Failure::Backend(error)) if error.is_permanent() => {
                ActuationStep::Blocked(Obstacle::Infeasible(error.message))
            }
            Err(failure) => ActuationStep::Failed(failure.message().to_owned()),
        };
        let is_applied = actuation.step == ActuationStep::Applied;
        self.updates.files |= resize.is_blocked() != was_blocked;
        if !is_applied {
            return;
        }
        for ((actuated, allocated), container) in
            resize.actuated.iter_mut().zip(&resize.allocated).zip(&self.containers)
        {
            if containers.iter().any(|resized| resized.name == container.name) {
                actuated.clone_from(allocated);
            }
        }
        // The backend may have restarted containers, which must show no later than their new sizes.
        if !self.is_supervised() {
            self.needs_observation(Freshness::Unreliable);
        }
    }

    /// A change in the workload may be the backend's answer. An error keeps its back-off, as it may have caused the change.
    pub(super) fn check_on_resize(&mut self) {
        if let Some(actuation) = self.actuation().filter(|it| !matches!(it.step, ActuationStep::Failed(_))) {
            actuation.retry.at = None;
        }
    }

    /// What one provider could not do, its successor may.
    pub(super) fn retry_resize(&mut self) {
        let Some(actuation) = self.actuation() else { return };
        actuation.retry = Retry::default();
        if let ActuationStep::Blocked(Obstacle::Infeasible(why)) = &mut actuation.step {
            actuation.step = ActuationStep::Blocked(Obstacle::Deferred(std::mem::take(why)));
        }
    }

    fn actuation(&mut self) -> Option<&mut Actuation> {
        self.resize.as_mut()?.actuation.as_mut()
    }
}

/// In the kubelet's form, which programs parse.
fn completion_message(pod: &Pod, sizes: &[Size]) -> String {
    #[derive(Serialize)]
    struct Entry<'a> {
        name: &'a str,
        resources: &'a Size,
    }

    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Summary<'a> {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        init_containers: Vec<Entry<'a>>,
        containers: Vec<Entry<'a>>,
    }

    let mut entries =
        sizes::sized_containers(pod).zip(sizes).map(|(it, resources)| Entry { name: &it.name, resources });
    let init_count = pod.spec.as_ref().and_then(|spec| spec.init_containers.as_ref()).map_or(0, Vec::len);
    let summary =
        Summary { init_containers: entries.by_ref().take(init_count).collect(), containers: entries.collect() };
    format!("Pod resize completed: {}", serde_json::to_string(&summary).unwrap_or_default())
}
