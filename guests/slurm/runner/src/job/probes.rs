//! When to probe an instance, and what the results mean.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use davit_slurm_protocol::spec::{Container, Probe, RestartPolicy, Role};
use davit_slurm_protocol::status::ContainerStatus;

use super::instance::{Doom, Instance};
use super::pod::Pod;

/// The probes end by themselves when the instance does.
pub fn start(pod: &Arc<Pod>, container: &Container, instance: &Arc<Instance>) {
    let prober =
        Prober { pod: pod.clone(), container: container.clone(), instance: instance.clone(), began: Instant::now() };
    if container.startup.is_none() {
        prober.mark_started();
    }
    thread::spawn(move || {
        if let Some(startup) = &prober.container.startup {
            match prober.verdicts("Startup", startup).next() {
                Some(true) => prober.mark_started(),
                Some(false) => return prober.condemn("startup", startup),
                None => return,
            }
        }
        thread::scope(|scope| {
            if let Some(readiness) = &prober.container.readiness {
                scope.spawn(|| {
                    prober.verdicts("Readiness", readiness).for_each(|ready| prober.show(|it| it.ready = ready))
                });
            }
            if let Some(liveness) = &prober.container.liveness
                && prober.verdicts("Liveness", liveness).any(|passed| !passed)
            {
                prober.condemn("liveness", liveness);
            }
        });
    });
}

struct Prober {
    pod: Arc<Pod>,
    container: Container,
    instance: Arc<Instance>,
    began: Instant,
}

impl Prober {
    fn show(&self, edit: impl FnOnce(&mut ContainerStatus)) {
        self.pod.change_container(&self.container.name, |status| {
            if !self.instance.has_ended() {
                edit(status);
            }
        });
    }

    fn mark_started(&self) {
        self.show(|status| (status.started, status.ready) = (true, self.container.readiness.is_none()));
    }

    fn condemn(&self, kind: &str, probe: &Probe) {
        let restarts = self.container.role == Role::Sidecar || self.pod.spec().restart_policy != RestartPolicy::Never;
        let sequel = if restarts { ", will be restarted" } else { "" };
        let message = format!("Container {} failed {kind} probe{sequel}", self.container.name);
        let doom = Doom { message, grace_seconds: probe.grace_seconds };
        self.pod.change(|state| state.deadline.is_none() && self.instance.doom.set(doom).is_ok());
    }

    /// Each result that has reached its threshold, until the instance ends.
    fn verdicts(&self, kind: &'static str, probe: &Probe) -> impl Iterator<Item = bool> {
        let seconds = |count: u32| Duration::from_secs(count.into());
        let mut next = self.began + seconds(probe.initial_delay_seconds);
        let (mut last, mut run) = (false, 0);
        std::iter::from_fn(move || {
            while !self.pod.wait(Some(next), |_| self.instance.has_ended()) {
                next = Instant::now() + seconds(probe.period_seconds.max(1));
                // A probe that could not be made counts for nothing.
                let Some(result) = self.instance.check(&probe.action, Some(probe.timeout_seconds)) else { continue };
                if let Err(why) = &result {
                    self.pod.warn(&self.container.name, "Unhealthy", &format!("{kind} probe failed: {why}"));
                }
                (last, run) = (result.is_ok(), if last == result.is_ok() { run + 1 } else { 1 });
                if run >= if last { probe.success_threshold } else { probe.failure_threshold } {
                    return Some(last);
                }
            }
            None
        })
    }
}
