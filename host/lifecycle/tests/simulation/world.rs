//! The clock, the queue of things to happen, and the faults between the replicas and their servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_lifecycle::{Call, Event, Input, PodExt};
use davit_model::{Error, ErrorKind, WorkloadId};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use crate::api::Api;
use crate::backend::{Backend, Kind};
use crate::replica::Replica;

pub type Millis = u64;
pub const FOR_EVER: Millis = u64::MAX / 2;
const EPOCH_MS: u64 = 1_800_000_000_000;
/// A request lands within this of being sent, or never. Fail-over leaves this much room.
const LATEST_LANDING: Millis = 1900;

pub fn nanos(time: Millis) -> u64 {
    (EPOCH_MS + time) * 1_000_000
}

pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_nanosecond(nanos(time).into()).unwrap()
}

pub fn millis(time: Timestamp) -> Millis {
    u64::try_from(time.as_nanosecond()).map_or(FOR_EVER, |nanos| nanos.div_ceil(1_000_000) - EPOCH_MS)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    RanTwice,
    Orphan,
    StoppedHealthy,
    TerminalPhaseChanged,
    TouchedForeign,
    /// A pod did not end as its containers did, or never settled.
    LostWork,
    InvalidStatus,
}

/// Something that can be taken away, to show that its loss is noticed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    Intent,
    Sweep,
    FreshPodList,
    VersionCheck,
    Marks,
    Fence,
}

type Task = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Millis,
    pub random: fastrand::Rng,
    pub api: Api,
    pub backend: Backend,
    pub replicas: Vec<Replica>,
    pub events: Vec<Event>,
    /// Requests fail, and take their time, until then.
    pub faulty_until: Millis,
    pub without: Option<Guard>,
    /// How many things the replicas have done.
    pub steps: u32,
    pub crash_at_step: Option<u32>,
    pub trace: bool,
    queue: BTreeMap<(Millis, u64), Task>,
    queued: u64,
}

impl World {
    pub fn new(seed: u64, kind: Kind, replicas: usize) -> Self {
        let mut world = Self {
            now: 0,
            random: fastrand::Rng::with_seed(seed),
            api: Api::default(),
            backend: Backend { kind, held: Vec::new(), starts: BTreeMap::new(), removed: Default::default() },
            replicas: (0..replicas).map(Replica::new).collect(),
            events: Vec::new(),
            faulty_until: 0,
            without: None,
            steps: 0,
            crash_at_step: None,
            trace: false,
            queue: BTreeMap::new(),
            queued: 0,
        };
        (0..replicas).for_each(|replica| world.boot(replica, 0));
        world
    }

    pub fn at(&mut self, time: Millis, task: impl FnOnce(&mut World) + 'static) {
        self.queued += 1;
        self.queue.insert((time.max(self.now), self.queued), Box::new(task));
    }

    pub fn run_until(&mut self, end: Millis) {
        self.wake_watches();
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            next.remove()(self);
            self.wake_watches();
            assert!(self.queued < 200_000, "something is spinning");
        }
        self.now = end;
    }

    pub fn log(&self, line: impl FnOnce() -> String) {
        if self.trace {
            println!("{:>7} {}", self.now, line());
        }
    }

    pub fn is_faulty(&self) -> bool {
        self.now < self.faulty_until
    }

    /// Now and then something takes very long.
    pub fn latency(&mut self) -> Millis {
        match self.is_faulty() {
            true if self.random.u32(..12) == 0 => self.random.u64(..8000),
            true => self.random.u64(1..60),
            false => 5,
        }
    }

    /// Sends a request from a replica. It may be refused, lost, land with its reply lost, or land after the replica
    /// has given up on it. The answer is none unless a reply came, with whether the request may have been sent.
    pub fn request<T: 'static>(
        &mut self,
        replica: usize,
        effect: impl FnOnce(&mut World) -> T + 'static,
        answer: impl FnOnce(&mut World, Result<T, bool>) + 'static,
    ) {
        let (life, fate) =
            (self.replicas[replica].life, if self.is_faulty() { self.random.u32(..24) } else { u32::MAX });
        let reply = move |world: &mut World, result| {
            let delay = world.latency();
            world.on(replica, life, delay, |world| answer(world, result));
        };
        let lands = self.now + if fate == 2 { self.random.u64(..LATEST_LANDING) } else { self.latency().min(60) };
        match fate {
            0 => reply(self, Err(false)),
            1 => reply(self, Err(true)),
            2 => {
                self.at(lands, |world| drop(effect(world)));
                reply(self, Err(true));
            }
            _ => self.at(lands, move |world| {
                let result = effect(world);
                reply(world, if fate == 3 { Err(true) } else { Ok(result) });
            }),
        }
    }

    /// A provider call, with the invariants that concern what it does to the backend.
    pub fn call_backend(&mut self, pod: &Arc<Pod>, id: &WorkloadId, call: &Call, sent: Millis) -> Input {
        // No client can stop a create that outlives both its repeat and the deletion of what that made.
        if *call == Call::Create
            && self.backend.removed.get(&(id.uid.clone(), id.attempt)).is_some_and(|removed| sent <= *removed)
        {
            return Input::Replied(Err(Error::new(ErrorKind::UnknownOutcome, "overtaken").into()));
        }
        if matches!(call, Call::Signal { .. } | Call::Stop { .. } | Call::Delete) {
            self.check_stop(id);
        }
        let reply = self.backend.call(pod, id, call, self.now);
        if *call != Call::Observe {
            self.backend_changed(id);
        }
        Input::Replied(reply.map_err(Into::into))
    }

    pub fn check_stop(&mut self, id: &WorkloadId) {
        let Some(held) = self.backend.find(id) else { return };
        let wanted = self.api.pods.get(&id.uid).is_some_and(|pod| {
            let plain = pod.metadata.annotations.as_ref().is_some_and(|notes| notes.contains_key("undisturbed"));
            plain && pod.metadata.deletion_timestamp.is_none() && !pod.is_terminal()
        });
        if held.foreign {
            self.api.broken.push(Broken::TouchedForeign);
        } else if wanted && held.runs(self.now) {
            self.api.broken.push(Broken::StoppedHealthy);
        }
    }

    /// The event stream tells of the change, and of each container's end when it comes.
    pub fn backend_changed(&mut self, id: &WorkloadId) {
        let endings = self.backend.find(id).map(|held| held.endings(self.now)).unwrap_or_default();
        for time in endings.into_iter().chain([self.now]) {
            let uid = id.uid.clone();
            self.at(time, move |world| {
                for replica in 0..world.replicas.len() {
                    let (life, delay, uid) = (world.replicas[replica].life, world.latency(), uid.clone());
                    world.on(replica, life, delay, move |world| world.tell(replica, &uid, Input::Changed));
                }
            });
        }
    }
}
