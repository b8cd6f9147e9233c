//! A replica's search for workloads that no pod accounts for.

use davit_lifecycle::{Authority, Stray, strays};
use davit_model::WorkloadId;

use crate::clock::Millis;
use crate::invariants::Guard;
use crate::world::{Server, World};

pub const SWEEP_EVERY: Millis = 20_000;

impl World {
    pub fn sweep(&mut self, replica: usize) {
        self.on(replica, SWEEP_EVERY, move |world| world.sweep(replica));
        if self.without == Some(Guard::Sweep) {
            return;
        }
        let list = |world: &mut World| -> Vec<_> {
            let ignores_marks = world.without == Some(Guard::Marks);
            let workloads = world.backend.workloads.iter().filter(|workload| ignores_marks || !workload.foreign);
            workloads.map(|workload| workload.id.clone()).collect()
        };
        self.request(replica, Server::Backend, list, move |world, listed| {
            let listed = listed.unwrap_or_default();
            for id in &listed {
                world.send(replica, &id.uid, |inbox| inbox.listed = true);
            }
            let workers = &world.replicas[replica].pods.as_ref().unwrap().workers;
            let strays: Vec<_> = strays(&listed, |uid| workers.get(uid).map(|worker| worker.claimant())).collect();
            for (id, stray) in strays {
                world.delete_stray(replica, id.clone(), stray);
            }
        });
    }

    fn delete_stray(&mut self, replica: usize, id: WorkloadId, stray: Stray) {
        let needs_no_list = stray == Stray::Disowned || self.without == Some(Guard::FreshPodList);
        let uid = id.uid.clone();
        let has_pod = move |world: &mut World| world.api.pods.contains_key(&uid);
        self.request(replica, Server::Api, has_pod, move |world, has_pod| {
            if (needs_no_list || has_pod == Ok(false)) && world.authority(replica) == Authority::Full {
                let delete = move |world: &mut World| {
                    world.check_stop(&id);
                    world.backend.remove(&id, world.now);
                };
                world.request(replica, Server::Backend, delete, |_, _| {});
            }
        });
    }
}
