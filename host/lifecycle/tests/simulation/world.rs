//! Everything that exists, the queue of things to happen, and the network between the replicas and their servers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use davit_lifecycle::{Authority, Event, LeaseHolder, NodeFacts};

use crate::api::Api;
use crate::backend::Backend;
use crate::clock::Millis;
use crate::invariants::Guard;
use crate::worker::Worker;

/// A request lands within this of being sent, or never. Fail-over leaves this much room.
const LATEST_LANDING: Millis = 1900;

type Task = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Millis,
    pub random: fastrand::Rng,
    pub api: Api,
    pub backend: Backend,
    pub replicas: Vec<Replica>,
    /// Whether the replicas all have one address, as on cloned machines.
    pub twins: bool,
    pub has_tunnel: bool,
    pub events: Vec<Event>,
    pub outages: Outages,
    pub without: Option<Guard>,
    /// How many things the replicas have done, and which did the last.
    pub steps: u32,
    pub last_to_step: usize,
    pub crash_at_step: Option<u32>,
    pub trace: bool,
    pub queue: BTreeMap<(Millis, u64), Task>,
    pub queued: u64,
}

/// Until when each thing is wrong.
#[derive(Default)]
pub struct Outages {
    /// Some requests fail, and some take their time.
    pub flaky: Millis,
    pub api_away: Millis,
    /// The backend takes requests, and neither acts nor answers.
    pub backend_stalled: Millis,
    /// Watches stay open and bring nothing.
    pub watches_silent: Millis,
}

pub struct Replica {
    /// Rises on each crash and each change of ownership, which cuts off whatever was under way.
    pub life: u32,
    /// Rises on each reboot of its machine, after which it cannot prove that its predecessor has ended.
    pub boots: u32,
    pub paused_until: Millis,
    pub lease: LeaseHolder,
    /// Some while it owns the node.
    pub pods: Option<PodManager>,
}

pub struct PodManager {
    pub facts: Arc<NodeFacts>,
    pub workers: BTreeMap<String, Worker>,
    /// How much of the API server's log has been seen; none until a list has come.
    pub cursor: Option<usize>,
    pub is_fetching: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Server {
    Api,
    Backend,
}

/// Why a request had no reply.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NoReply {
    NotSent,
    MayHaveLanded,
}

impl World {
    pub fn at(&mut self, time: Millis, task: impl FnOnce(&mut World) + 'static) {
        self.queued += 1;
        self.queue.insert((time.max(self.now), self.queued), Box::new(task));
    }

    /// Runs `task` on a replica after `delay`, unless it has crashed by then, and not before it is resumed.
    pub fn on(&mut self, replica: usize, delay: Millis, task: impl FnOnce(&mut World) + 'static) {
        self.in_life(replica, self.replicas[replica].life, delay, task);
    }

    fn in_life(&mut self, replica: usize, life: u32, delay: Millis, task: impl FnOnce(&mut World) + 'static) {
        self.at(self.now + delay, move |world| match &world.replicas[replica] {
            alive if alive.life != life => {}
            paused if paused.paused_until > world.now => {
                let delay = paused.paused_until - world.now + world.random.u64(..5);
                world.in_life(replica, life, delay, task);
            }
            _ => {
                task(world);
                world.steps += 1;
                world.last_to_step = replica;
            }
        });
    }

    pub fn log(&self, line: impl FnOnce() -> String) {
        if self.trace {
            println!("{:>7} {}", self.now, line());
        }
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    pub fn authority(&self, replica: usize) -> Authority {
        if self.without == Some(Guard::Fence) {
            return Authority::Full;
        }
        self.replicas[replica].lease.authority(self.elapsed(), self.replicas.len() == 1)
    }

    fn is_flaky(&self) -> bool {
        self.now < self.outages.flaky
    }

    /// Now and then something takes very long.
    pub fn latency(&mut self) -> Millis {
        match self.is_flaky() {
            true if self.random.u32(..12) == 0 => self.random.u64(..8000),
            true => self.random.u64(1..60),
            false => 5,
        }
    }

    /// Sends a request from a replica. It may be refused, be lost, land with its reply lost, or land after the replica
    /// has given up on it.
    pub fn request<T: 'static>(
        &mut self,
        replica: usize,
        server: Server,
        effect: impl FnOnce(&mut World) -> T + 'static,
        answer: impl FnOnce(&mut World, Result<T, NoReply>) + 'static,
    ) {
        if server == Server::Backend && self.now < self.outages.backend_stalled {
            let stall = self.outages.backend_stalled - self.now;
            return self.on(replica, stall, |world| answer(world, Err(NoReply::MayHaveLanded)));
        }
        let life = self.replicas[replica].life;
        let reply = move |world: &mut World, result| {
            let delay = world.latency();
            world.in_life(replica, life, delay, |world| answer(world, result));
        };
        if server == Server::Api && self.now < self.outages.api_away {
            return reply(self, Err(NoReply::NotSent));
        }
        let fate = if self.is_flaky() { self.random.u32(..24) } else { u32::MAX };
        let lands = self.now + if fate == 2 { self.random.u64(..LATEST_LANDING) } else { self.latency().min(60) };
        match fate {
            0 => reply(self, Err(NoReply::NotSent)),
            1 => reply(self, Err(NoReply::MayHaveLanded)),
            2 => {
                self.at(lands, |world| {
                    effect(world);
                });
                reply(self, Err(NoReply::MayHaveLanded));
            }
            _ => self.at(lands, move |world| {
                let result = effect(world);
                reply(world, if fate == 3 { Err(NoReply::MayHaveLanded) } else { Ok(result) });
            }),
        }
    }
}
