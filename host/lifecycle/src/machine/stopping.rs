//! Stopping supervised containers (the hook, the signal, then the kill), and running both kinds of hook.

use davit_model::{Role, Signal};

use super::progress::Freshness;
use super::state::{Machine, spec_at};
use crate::container::{HookStep, SignalSent, Stopping};
use crate::protocol::{Action, Call, Event, HookKind, HookResult};
use crate::spec::PodExt;
use crate::time::Monotonic;
use crate::waiting::WaitingReason;

/// The least time between the signal and the kill, however much a hook has used.
const LEAST_GRACE_SECONDS: u32 = 2;
const KILL_AGAIN_SECONDS: u32 = 5;
/// How long a hook that could not be run waits for its next try.
const HOOK_RETRY_SECONDS: u32 = 2;

impl Machine {
    pub(super) fn stop_all(&mut self, by: Monotonic) {
        for index in 0..self.containers.len() {
            if self.containers[index].is_running() {
                self.begin_stopping(index, by, None);
            }
        }
    }

    /// Stops one container while the pod goes on.
    pub(super) fn stop_one(&mut self, index: usize, grace_seconds: Option<i64>, why: String) {
        let by = self.timers.in_seconds(grace_seconds.unwrap_or(self.pod.grace_seconds()));
        self.begin_stopping(index, by, Some(why));
    }

    fn begin_stopping(&mut self, index: usize, by: Monotonic, why: Option<String>) {
        let now = self.now();
        if let Some(stopping) = &mut self.containers[index].stopping {
            let earliest = if stopping.sent == SignalSent::None { by } else { now.plus_seconds(LEAST_GRACE_SECONDS) };
            stopping.kill_at = stopping.kill_at.min(by.max(earliest));
            return;
        }
        let has_hook = spec_at(&self.pod, index).lifecycle.as_ref().is_some_and(|hooks| hooks.pre_stop.is_some());
        let pre_stop =
            if has_hook && self.host_runs_probes() && by > now { HookStep::Due(now) } else { HookStep::Done };
        self.containers[index].stopping = Some(Stopping { kill_at: by, pre_stop, sent: SignalSent::None });
        let message = why.unwrap_or_else(|| format!("Stopping container {}", self.containers[index].name));
        self.container_event(index, Event::normal("Killing", message));
    }

    pub(super) fn signal_containers(&mut self) -> Option<Call> {
        self.stop_edited_containers();
        self.run_hooks();
        let (index, signal) = (0..self.containers.len()).find_map(|index| Some((index, self.signal_due(index)?)))?;
        let container = &self.containers[index];
        self.after_backoff(Call::Signal {
            container: container.name.clone(),
            instance: container.restart_count,
            signal,
        })
    }

    fn stop_edited_containers(&mut self) {
        // A first generation cannot have been edited, whatever name a provider gives its image.
        if self.pod.metadata.generation == Some(1) {
            return;
        }
        for index in 0..self.containers.len() {
            let container = &self.containers[index];
            let spec = spec_at(&self.pod, index);
            let was_edited = !container.image.is_empty() && spec.image.as_ref() != Some(&container.image);
            let keeps_running = container.is_running() && container.stopping.is_none();
            if was_edited && keeps_running && matches!(container.role, Role::App | Role::Sidecar) {
                let why = format!("Container {} definition changed, will be restarted", container.name);
                self.stop_one(index, None, why);
                self.containers[index].replacing = true;
            }
        }
    }

    fn signal_due(&mut self, index: usize) -> Option<Signal> {
        let stopping = self.containers[index].stopping?;
        let overdue = self.timers.reached(stopping.kill_at);
        match stopping.sent {
            SignalSent::None => {
                let may_go = stopping.pre_stop == HookStep::Done && !self.is_sidecar_in_use(index);
                (overdue || may_go).then_some(Signal::Terminate)
            }
            SignalSent::Terminate => overdue.then_some(Signal::Kill),
            SignalSent::Kill { repeat_at } => self.timers.reached(repeat_at).then_some(Signal::Kill),
        }
    }

    /// When a pod ends, its sidecars outlast the containers that they serve, and stop in reverse order.
    fn is_sidecar_in_use(&self, index: usize) -> bool {
        self.ending_by.is_some()
            && self.containers[index].role == Role::Sidecar
            && self.containers[index + 1..].iter().any(|later| later.is_running() && later.role != Role::Ephemeral)
    }

    pub(super) fn signalled(&mut self, name: &str, signal: Signal) {
        let now = self.now();
        let Some(index) = self.index_of(name) else { return };
        let Some(stopping) = &mut self.containers[index].stopping else { return };
        match signal {
            Signal::Terminate => {
                stopping.sent = SignalSent::Terminate;
                stopping.kill_at = stopping.kill_at.max(now.plus_seconds(LEAST_GRACE_SECONDS));
            }
            Signal::Kill => {
                let is_a_repeat = matches!(stopping.sent, SignalSent::Kill { .. });
                stopping.sent = SignalSent::Kill { repeat_at: now.plus_seconds(KILL_AGAIN_SECONDS) };
                // The news of the instance's end may have been lost.
                if is_a_repeat {
                    self.needs_observation(Freshness::Stale);
                }
            }
        }
    }

    pub(super) fn run_hooks(&mut self) {
        for container in &mut self.containers {
            let (step, kind) = match &mut container.stopping {
                // Once the signal has gone, it is too late for the hook.
                Some(stopping) if stopping.sent != SignalSent::None => continue,
                Some(stopping) => (&mut stopping.pre_stop, HookKind::PreStop),
                None => (&mut container.post_start, HookKind::PostStart),
            };
            if matches!(*step, HookStep::Due(at) if self.timers.reached(at)) {
                *step = HookStep::Running;
                let instance = container.restart_count;
                self.actions.push(Action::Hook { container: container.name.clone(), instance, kind });
            }
        }
    }

    pub(super) fn hooked(&mut self, name: &str, instance: u32, kind: HookKind, result: HookResult) {
        let Some(index) = self.running_instance(name, instance) else { return };
        let container = &mut self.containers[index];
        let step = match (kind, &mut container.stopping) {
            (HookKind::PreStop, Some(stopping)) => &mut stopping.pre_stop,
            (HookKind::PostStart, None) => &mut container.post_start,
            _ => return,
        };
        match (result, kind) {
            (HookResult::Done, _) => *step = HookStep::Done,
            (HookResult::Errored(why), _) => {
                *step = HookStep::Due(self.timers.in_seconds(HOOK_RETRY_SECONDS));
                self.report_fault("FailedSync", format!("cannot run the {kind:?} hook of container {name}: {why}"));
            }
            (HookResult::Failed(_), HookKind::PreStop) => {
                *step = HookStep::Done;
                self.container_event(index, Event::warning("FailedPreStopHook", "PreStopHook failed"));
            }
            // The hook stays unfinished, so the container is never shown as running.
            (HookResult::Failed(message), HookKind::PostStart) => {
                container.block(WaitingReason::PostStartHookError, message);
                // As with the kubelet, the hook's output stays out of the event: it may hold a secret.
                self.container_event(index, Event::warning("FailedPostStartHook", "PostStartHook failed"));
                self.stop_one(index, None, "FailedPostStartHook".into());
            }
        }
    }

    pub(super) fn running_instance(&self, name: &str, instance: u32) -> Option<usize> {
        let index = self.index_of(name)?;
        let container = &self.containers[index];
        (container.restart_count == instance && container.is_running()).then_some(index)
    }
}
