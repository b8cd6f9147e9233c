//! When to probe, and what the results mean.

use davit_model::{RestartPolicy, Role};
use k8s_openapi::api::core::v1::{Container, Probe};

use super::{Action, Machine, ProbeKind, ProbeResult, spec_at};
use crate::PodExt;
use crate::time::after_seconds;
use crate::track::{HookStep, Run};

impl ProbeKind {
    pub fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_ref(),
            Self::Liveness => container.liveness_probe.as_ref(),
            Self::Readiness => container.readiness_probe.as_ref(),
        }
    }
}

impl Machine {
    /// Hooks and probes go on whatever call is under way.
    pub(super) fn run_checks(&mut self) {
        if !self.host_probes() || self.terminal.is_some() {
            return;
        }
        self.run_hooks();
        let pod = self.pod.clone();
        for (index, (_, spec)) in pod.all_containers().enumerate().take(self.tracks.len()) {
            let track = &mut self.tracks[index];
            let Run::Running(since) = track.run else { continue };
            if track.post_start != HookStep::Done {
                continue;
            }
            track.started |= spec.startup_probe.is_none();
            track.ready |= track.started && spec.readiness_probe.is_none();
            let may_kill = track.stopping.is_none() && self.ending_by.is_none();
            let due = [
                (ProbeKind::Startup, may_kill && !track.started),
                (ProbeKind::Liveness, may_kill && track.started),
                (ProbeKind::Readiness, track.started),
            ];
            for (kind, _) in due.into_iter().filter(|(_, due)| *due) {
                let Some(probe) = kind.of(&spec) else { continue };
                let prober = track.prober(kind);
                let first = after_seconds(since.min(self.clock.now), probe.initial_delay_seconds.unwrap_or(0));
                if !prober.in_flight && self.clock.reached(*prober.next.get_or_insert(first)) {
                    prober.in_flight = true;
                    prober.next = Some(after_seconds(self.clock.now, probe.period_seconds.unwrap_or(10).max(1)));
                    self.actions.push(Action::Probe { container: track.name.clone(), instance: track.count, kind });
                }
            }
        }
    }

    pub(super) fn probed(&mut self, container: &str, instance: u32, kind: ProbeKind, result: ProbeResult) {
        let Some(index) = self.running_instance(container, instance) else { return };
        let pod = self.pod.clone();
        let spec = spec_at(&pod, index);
        let Some(probe) = kind.of(&spec) else { return };
        self.tracks[index].prober(kind).in_flight = false;
        let passed = match result {
            ProbeResult::Passed => true,
            ProbeResult::Warning(message) => {
                self.container_event(index, true, "ProbeWarning", format!("{kind:?} probe warning: {message}"));
                true
            }
            ProbeResult::Failed(message) => {
                self.container_event(index, true, "Unhealthy", format!("{kind:?} probe failed: {message}"));
                false
            }
            ProbeResult::Errored(message) => {
                let message = format!("{kind:?} probe errored and resulted in unknown state: {message}");
                return self.container_event(index, true, "Unhealthy", message);
            }
        };
        let track = &mut self.tracks[index];
        let streak = &mut track.prober(kind).streak;
        *streak = (passed, if streak.0 == passed { streak.1.saturating_add(1) } else { 1 });
        let threshold =
            if passed { probe.success_threshold.unwrap_or(1) } else { probe.failure_threshold.unwrap_or(3) };
        if streak.1 < threshold.unsigned_abs() {
            return;
        }
        match kind {
            ProbeKind::Readiness => track.ready = passed,
            _ if passed => track.started = true,
            _ if track.stopping.is_some() || self.ending_by.is_some() => {}
            _ => {
                let restarted = track.role == Role::Sidecar || pod.restart_policy() != RestartPolicy::Never;
                let (kind, then) =
                    (format!("{kind:?}").to_lowercase(), if restarted { ", will be restarted" } else { "" });
                self.stop_one(
                    index,
                    probe.termination_grace_period_seconds,
                    format!("Container {container} failed {kind} probe{then}"),
                );
            }
        }
    }
}
