//! Stopping supervised containers: the hook, the signal, then the kill.

use davit_model::{Role, Signal};
use jiff::Timestamp;

use super::{Action, Call, HookKind, Machine, spec_at};
use crate::PodExt;
use crate::time::after_seconds;
use crate::track::{HookStep, Stopping, Track};

/// The least time between the signal and the kill, however much a hook has used.
const LEAST_GRACE_SECONDS: u32 = 2;
const KILL_AGAIN_SECONDS: u32 = 5;

impl Machine {
    pub(super) fn stop_all(&mut self, by: Timestamp) {
        for index in 0..self.tracks.len() {
            if self.tracks[index].is_running() {
                self.begin_stopping(index, by, None);
            }
        }
    }

    /// Stops one container while the pod goes on.
    pub(super) fn stop_one(&mut self, index: usize, grace_seconds: Option<i64>, why: String) {
        let by = after_seconds(self.clock.now, grace_seconds.unwrap_or(self.pod.grace_seconds()));
        self.begin_stopping(index, by, Some(why));
    }

    fn begin_stopping(&mut self, index: usize, by: Timestamp, why: Option<String>) {
        let now = self.clock.now;
        if let Some(stopping) = &mut self.tracks[index].stopping {
            let floor = if stopping.signalled { after_seconds(now, LEAST_GRACE_SECONDS) } else { by };
            stopping.kill_at = stopping.kill_at.min(by.max(floor));
            return;
        }
        let has_hook = spec_at(&self.pod, index).lifecycle.as_ref().is_some_and(|hooks| hooks.pre_stop.is_some());
        let pre_stop = if has_hook && self.host_probes() && by > now { HookStep::Due } else { HookStep::Done };
        self.tracks[index].stopping = Some(Stopping { kill_at: by, pre_stop, signalled: false, killed_until: None });
        let message = why.unwrap_or_else(|| format!("Stopping container {}", self.tracks[index].name));
        self.container_event(index, false, "Killing", message);
    }

    pub(super) fn signal_containers(&mut self) -> Option<Call> {
        self.stop_edited_containers();
        self.run_hooks();
        let (index, signal) = (0..self.tracks.len()).find_map(|index| Some((index, self.signal_due(index)?)))?;
        let track = &self.tracks[index];
        self.change(Call::Signal { container: track.name.clone(), instance: track.count, signal })
    }

    fn stop_edited_containers(&mut self) {
        for index in 0..self.tracks.len() {
            let track = &self.tracks[index];
            let edited = !track.image.is_empty() && spec_at(&self.pod, index).image.as_ref() != Some(&track.image);
            // A first generation cannot have been edited, whatever name a provider gives its image.
            let edited = edited && self.pod.metadata.generation != Some(1);
            if edited
                && track.is_running()
                && track.stopping.is_none()
                && matches!(track.role, Role::App | Role::Sidecar)
            {
                self.stop_one(index, None, format!("Container {} definition changed, will be restarted", track.name));
                self.tracks[index].replacing = true;
            }
        }
    }

    fn signal_due(&mut self, index: usize) -> Option<Signal> {
        let stopping = self.tracks[index].stopping?;
        let overdue = self.clock.reached(stopping.kill_at);
        if stopping.signalled {
            let repeat = stopping.killed_until.is_none_or(|until| self.clock.reached(until));
            return (overdue && repeat).then_some(Signal::Kill);
        }
        // Sidecars outlast the containers that they serve, and stop in reverse order.
        let serves = self.ending_by.is_some()
            && self.tracks[index].role == Role::Sidecar
            && self.tracks[index + 1..].iter().any(|later| later.is_running() && later.role != Role::Ephemeral);
        (overdue || stopping.pre_stop == HookStep::Done && !serves).then_some(Signal::Terminate)
    }

    pub(super) fn signalled(&mut self, container: &str, signal: Signal) {
        let now = self.clock.now;
        let track = self.tracks.iter_mut().find(|track| track.name == container);
        let Some(stopping) = track.and_then(|track| track.stopping.as_mut()) else { return };
        match signal {
            Signal::Terminate => {
                stopping.signalled = true;
                stopping.kill_at = stopping.kill_at.max(after_seconds(now, LEAST_GRACE_SECONDS));
            }
            Signal::Kill => {
                self.calls.stale |= stopping.killed_until.is_some();
                stopping.killed_until = Some(after_seconds(now, KILL_AGAIN_SECONDS));
            }
        }
    }

    pub(super) fn run_hooks(&mut self) {
        for track in &mut self.tracks {
            let (container, instance) = (&track.name, track.count);
            let (step, kind) = match &mut track.stopping {
                Some(stopping) => (&mut stopping.pre_stop, HookKind::PreStop),
                None => (&mut track.post_start, HookKind::PostStart),
            };
            if *step == HookStep::Due {
                *step = HookStep::Running;
                self.actions.push(Action::Hook { container: container.clone(), instance, kind });
            }
        }
    }

    pub(super) fn hooked(&mut self, container: &str, instance: u32, kind: HookKind, result: Result<(), String>) {
        let Some(index) = self.running_instance(container, instance) else { return };
        let track = &mut self.tracks[index];
        match (kind, &mut track.stopping) {
            (HookKind::PreStop, Some(stopping)) => {
                stopping.pre_stop = HookStep::Done;
                if result.is_err() {
                    self.container_event(index, true, "FailedPreStopHook", "PreStopHook failed".into());
                }
            }
            (HookKind::PostStart, None) => match result {
                Ok(()) => track.post_start = HookStep::Done,
                // The hook stays unfinished, so the container is never shown as running.
                Err(message) => {
                    track.block("PostStartHookError", message);
                    // As with the kubelet, the hook's output stays out of the event: it may hold a secret.
                    self.container_event(index, true, "FailedPostStartHook", "PostStartHook failed".into());
                    self.stop_one(index, None, "FailedPostStartHook".into());
                }
            },
            _ => {}
        }
    }

    pub(super) fn running_instance(&self, container: &str, instance: u32) -> Option<usize> {
        let is_it = |track: &Track| track.name == container && track.count == instance && track.is_running();
        self.tracks.iter().position(is_it)
    }
}
