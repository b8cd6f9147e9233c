//! What can go wrong, besides the network's own losses and delays.

use davit_lifecycle::PodExt;
use davit_model::WorkloadId;

use crate::backend::Workload;
use crate::clock::Millis;
use crate::world::World;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Crash,
    Pause,
    ExpiredWatch,
    Swap,
    /// The replica's machine goes down, and with it every container.
    Reboot,
    StalledBackend,
    SilentWatches,
    ApiAway,
    /// By this many milliseconds.
    ClockStep(i64),
}

impl Fault {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        match random.u8(..11) {
            0..2 => Self::Crash,
            2..4 => Self::Pause,
            4 => Self::ExpiredWatch,
            5 => Self::Swap,
            6 => Self::Reboot,
            7 => Self::StalledBackend,
            8 => Self::SilentWatches,
            9 => Self::ApiAway,
            _ => Self::ClockStep(random.i64(-86_400_000..86_400_000)),
        }
    }
}

impl World {
    pub fn inflict(&mut self, fault: Fault, replica: usize, lasts: Millis) {
        self.log(|| format!("{fault:?} on r{replica} for {lasts}"));
        let until = self.now + lasts;
        match fault {
            Fault::Crash => self.restart(replica, lasts),
            Fault::Pause => self.replicas[replica].paused_until = until,
            Fault::ExpiredWatch => self.expire_watch(replica),
            Fault::Swap => self.on(replica, 0, move |world| world.swap(replica)),
            Fault::Reboot => {
                self.replicas[replica].boots += 1;
                self.restart(replica, lasts);
                let own = self.backend.workloads.iter().filter(|workload| !workload.foreign);
                for id in own.map(|workload| workload.id.clone()).collect::<Vec<_>>() {
                    self.halt(&id);
                }
            }
            Fault::StalledBackend => self.outages.backend_stalled = until,
            Fault::SilentWatches => {
                self.outages.watches_silent = until;
                self.at(until, move |world| world.expire_watch(replica));
            }
            Fault::ApiAway => {
                self.outages.api_away = until;
                self.at(until, move |world| world.expire_watch(replica));
            }
            Fault::ClockStep(by) => self.backend.clock.steps.push((self.now, by)),
        }
    }

    /// Someone stops a running pod's workload behind the node's back, and may remove it too.
    pub fn disturb(&mut self, uid: &str, vanishes: bool) {
        // A workload that comes and goes before anything is known of it leaves no trace for anyone.
        let is_known = self.api.pods.get(uid).is_some_and(|pod| pod.pod_status().phase.as_deref() == Some("Running"));
        let Some(workload) = self.backend.workloads.iter().find(|it| is_known && it.id.uid == uid) else { return };
        let id = workload.id.clone();
        self.log(|| format!("{uid} is disturbed (vanishes: {vanishes})"));
        self.halt(&id);
        if vanishes {
            self.backend.remove(&id, self.now);
        }
    }

    /// The label excuses the pod from ending as its containers would have.
    fn halt(&mut self, id: &WorkloadId) {
        for workload in self.backend.workloads.iter_mut().filter(|workload| workload.id == *id) {
            workload.halt(self.now);
        }
        self.api.edit(&id.uid, |pod| pod.metadata.labels = Some([("disturbed".to_owned(), String::new())].into()));
        self.backend_changed(id);
    }

    /// The backend claims to have a workload for a pod that it was never given.
    pub fn forge(&mut self, uid: &str) {
        let id = WorkloadId { uid: uid.into(), attempt: 0, namespace: "other".into(), name: uid.into(), handle: None };
        self.backend.workloads.push(Workload::new(id.clone(), false));
        self.backend_changed(&id);
    }
}
