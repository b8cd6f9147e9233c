//! Making a world, and letting time pass in it.

use std::collections::BTreeMap;

use crate::api::Api;
use crate::backend::{Backend, Kind};
use crate::clock::Millis;
use crate::world::{Outages, World};

impl World {
    pub fn new(seed: u64, kind: Kind, replicas: usize, twins: bool) -> Self {
        let mut world = Self {
            now: 0,
            random: fastrand::Rng::with_seed(seed),
            api: Api::default(),
            backend: Backend::new(kind),
            replicas: Vec::new(),
            twins,
            has_tunnel: false,
            events: Vec::new(),
            outages: Outages::default(),
            without: None,
            steps: 0,
            last_to_step: 0,
            crash_at_step: None,
            trace: false,
            queue: BTreeMap::new(),
            queued: 0,
        };
        for replica in 0..replicas {
            world.replicas.push(world.new_process(replica, 0, 0));
            world.restart(replica, 0);
        }
        world
    }

    pub fn run_until(&mut self, end: Millis) {
        self.wake_watches();
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            next.remove()(self);
            if self.crash_at_step.take_if(|step| *step == self.steps).is_some() {
                self.restart(self.last_to_step, 300);
            }
            self.wake_watches();
            assert!(self.queued < 200_000, "something is spinning");
        }
        self.now = end;
    }
}
