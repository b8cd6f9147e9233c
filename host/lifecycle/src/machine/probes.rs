//! When to probe, and what the results mean.

use davit_model::{RestartPolicy, Role};
use k8s_openapi::api::core::v1::Container;

use super::state::{Machine, spec_at};
use crate::container::HookStep;
use crate::protocol::{Action, Event, ProbeKind, ProbeResult};
use crate::spec::PodExt;

const SECOND_PROBE_SECONDS: u32 = 1;

impl Machine {
    /// Hooks and probes go on whatever call is under way.
    pub(super) fn run_checks(&mut self) {
        if !self.host_runs_probes() || self.terminal.is_some() {
            return;
        }
        self.run_hooks();
        let pod = self.pod.clone();
        for (index, (_, spec)) in pod.all_containers().enumerate().take(self.containers.len()) {
            self.run_probes(index, &spec);
        }
    }

    fn run_probes(&mut self, index: usize, spec: &Container) {
        let container = &mut self.containers[index];
        if !container.is_running() || container.post_start != HookStep::Done {
            return;
        }
        container.started |= spec.startup_probe.is_none();
        container.ready |= container.started && spec.readiness_probe.is_none();
        let may_kill = container.stopping.is_none() && self.ending_by.is_none();
        let applies = [
            (ProbeKind::Startup, may_kill && !container.started),
            (ProbeKind::Liveness, may_kill && container.started),
            (ProbeKind::Readiness, container.started),
        ];
        for (kind, applies) in applies {
            let Some(probe) = kind.of(spec).filter(|_| applies) else { continue };
            let first = container.state_since.plus_seconds(probe.initial_delay_seconds.unwrap_or(0));
            let prober = container.prober(kind);
            if !prober.in_flight && self.timers.reached(prober.next.unwrap_or(first)) {
                prober.in_flight = true;
                prober.next = Some(self.timers.in_seconds(probe.period_seconds.unwrap_or(10).max(1)));
                let instance = container.restart_count;
                self.actions.push(Action::Probe { container: container.name.clone(), instance, kind });
            }
        }
    }

    pub(super) fn probed(&mut self, name: &str, instance: u32, kind: ProbeKind, result: ProbeResult) {
        let Some(index) = self.running_instance(name, instance) else { return };
        let pod = self.pod.clone();
        let spec = spec_at(&pod, index);
        let Some(probe) = kind.of(&spec) else { return };
        self.containers[index].prober(kind).in_flight = false;
        let Some(passed) = self.announce_result(index, kind, result) else { return };

        let container = &mut self.containers[index];
        let threshold =
            if passed { probe.success_threshold.unwrap_or(1) } else { probe.failure_threshold.unwrap_or(3) };
        let in_a_row = container.prober(kind).count(passed);
        if kind == ProbeKind::Readiness && !passed && !container.ready && in_a_row == 1 {
            // The first probe often comes before the program listens. A kubelet also gives it an early second one.
            container.prober(kind).next = Some(self.timers.in_seconds(SECOND_PROBE_SECONDS));
        }
        if in_a_row < threshold.unsigned_abs() {
            return;
        }
        if kind == ProbeKind::Readiness {
            container.ready = passed;
        } else if passed {
            container.started = true;
        } else if container.stopping.is_none() && self.ending_by.is_none() {
            let restarts = container.role == Role::Sidecar || pod.restart_policy() != RestartPolicy::Never;
            let sequel = if restarts { ", will be restarted" } else { "" };
            let kind = format!("{kind:?}").to_lowercase();
            let why = format!("Container {name} failed {kind} probe{sequel}");
            self.stop_one(index, probe.termination_grace_period_seconds, why);
        }
    }

    /// Returns whether the probe passed, or none if it could not be made.
    fn announce_result(&mut self, index: usize, kind: ProbeKind, result: ProbeResult) -> Option<bool> {
        let (passed, reason, message) = match result {
            ProbeResult::Passed => return Some(true),
            ProbeResult::Warning(why) => (Some(true), "ProbeWarning", format!("warning: {why}")),
            ProbeResult::Failed(why) => (Some(false), "Unhealthy", format!("failed: {why}")),
            ProbeResult::Errored(why) => (None, "Unhealthy", format!("errored and resulted in unknown state: {why}")),
        };
        self.container_event(index, Event::warning(reason, format!("{kind:?} probe {message}")));
        passed
    }
}
