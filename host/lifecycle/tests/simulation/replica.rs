//! The shell around the machines, as `davit-kubelet` has it: the Lease, the pod watch and the sweep.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use davit_lifecycle::*;
use davit_model::{Error, ErrorKind, Image};
use k8s_openapi::api::core::v1::Pod;

use crate::api::Change;
use crate::world::{Guard, Millis, World, millis, timestamp};

pub const SWEEP_EVERY: Millis = 20_000;

pub struct Replica {
    name: String,
    /// Rises on each crash and each change of ownership, which cuts off whatever was under way.
    pub life: u32,
    pub paused_until: Millis,
    tenure: Tenure,
    term: Option<Term>,
}

struct Term {
    facts: Arc<NodeFacts>,
    workers: BTreeMap<String, Worker>,
    /// How much of the API server's log has been seen; none until a list has come.
    cursor: Option<usize>,
    fetching: bool,
}

struct Worker {
    machine: Machine,
    wake: Option<Millis>,
    deletion_seen: bool,
}

impl Replica {
    pub fn new(index: usize) -> Self {
        let name = index.to_string();
        Self { tenure: Tenure::new(name.clone()), name, life: 0, paused_until: 0, term: None }
    }
}

impl World {
    /// Runs `task` on a replica, unless it has crashed by then, and not before it is resumed.
    pub fn on(&mut self, replica: usize, life: u32, delay: Millis, task: impl FnOnce(&mut World) + 'static) {
        self.at(self.now + delay, move |world| match &world.replicas[replica] {
            alive if alive.life != life => {}
            paused if paused.paused_until > world.now => {
                let delay = paused.paused_until - world.now + world.random.u64(..5);
                world.on(replica, life, delay, task);
            }
            _ => {
                task(world);
                world.steps += 1;
                if world.crash_at_step == Some(world.steps) {
                    world.boot(replica, 300);
                }
            }
        });
    }

    /// Forgets everything, and starts again after `delay`.
    pub fn boot(&mut self, replica: usize, delay: Millis) {
        self.log(|| format!("r{replica} starts in {delay}"));
        let life = self.replicas[replica].life + 1;
        self.replicas[replica] = Replica { life, ..Replica::new(replica) };
        self.on(replica, life, delay, move |world| world.tend_lease(replica));
    }

    fn clock(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    fn may_change(&self, replica: usize) -> bool {
        self.without == Some(Guard::Fence) || self.replicas[replica].tenure.may_change(self.clock())
    }

    fn tend_lease(&mut self, replica: usize) {
        let again = move |world: &mut World, delay| {
            world.on(replica, world.replicas[replica].life, delay, move |world| world.tend_lease(replica));
        };
        self.request(
            replica,
            |world| world.api.lease.clone(),
            move |world, read| {
                let Ok(read) = read else { return again(world, 500) };
                let (now, me) = (world.clock(), &mut world.replicas[replica]);
                if me.term.is_some() && read.owner.as_ref() != Some(&me.name) {
                    return world.boot(replica, 0);
                }
                if let Claim::NotBefore(at) = me.tenure.consider(&read, now) {
                    return again(world, u64::try_from((at - now).as_millis()).unwrap().min(6000));
                }
                let renewed =
                    LeaseView { owner: Some(me.name.clone()), renewal: format!("{replica}@{now:?}"), successor: None };
                let write = move |world: &mut World| (world.api.lease == read).then(|| world.api.lease = renewed);
                world.request(replica, write, move |world, written| {
                    let Ok(Some(())) = written else { return again(world, 500) };
                    world.replicas[replica].tenure.renewed(now);
                    world.serve(replica);
                    again(world, u64::try_from(RENEW_EVERY.as_millis()).unwrap());
                });
            },
        );
    }

    fn serve(&mut self, replica: usize) {
        if self.replicas[replica].term.is_some() {
            return self.uids(replica).iter().for_each(|uid| self.poll(replica, uid));
        }
        self.log(|| format!("r{replica} owns the node"));
        let mut provider = self.backend.kind.provider();
        provider.profile.deduplicates |= self.without == Some(Guard::Intent);
        let facts =
            Arc::new(NodeFacts { ip: "10.0.0.1".into(), provider: Arc::new(provider), term: self.random.u32(..) });
        self.replicas[replica].term = Some(Term { facts, workers: BTreeMap::new(), cursor: None, fetching: false });
        self.on(replica, self.replicas[replica].life, 100, move |world| world.sweep(replica));
    }

    fn uids(&self, replica: usize) -> Vec<String> {
        self.replicas[replica].term.iter().flat_map(|term| term.workers.keys().cloned()).collect()
    }

    pub fn expire_watch(&mut self, replica: usize) {
        if let Some(term) = self.replicas[replica].term.as_mut().filter(|term| !term.fetching) {
            term.cursor = None;
        }
    }

    pub fn swap(&mut self, replica: usize) {
        let Some(facts) = self.replicas[replica].term.as_ref().map(|term| term.facts.clone()) else { return };
        for uid in self.uids(replica) {
            self.tell(replica, &uid, Input::Node(Arc::new(NodeFacts::clone(&facts))));
            self.tell(replica, &uid, Input::Changed);
        }
    }

    /// Starts a list, or the delivery of the next change, for each replica that is behind.
    pub fn wake_watches(&mut self) {
        for replica in 0..self.replicas.len() {
            let (life, head) = (self.replicas[replica].life, self.api.log.len());
            let behind = |term: &&mut Term| !term.fetching && term.cursor != Some(head);
            let Some(term) = self.replicas[replica].term.as_mut().filter(behind) else { continue };
            term.fetching = true;
            let (cursor, delay) = (term.cursor, self.latency());
            let (changes, arrival, seen) = match cursor {
                Some(cursor) => (vec![self.api.log[cursor].clone()], Arrival::New, cursor + 1),
                None => {
                    let gone = self
                        .uids(replica)
                        .into_iter()
                        .filter(|uid| !self.api.pods.contains_key(uid))
                        .map(Change::Deleted);
                    (gone.chain(self.api.pods.values().cloned().map(Change::Applied)).collect(), Arrival::Found, head)
                }
            };
            self.on(replica, life, delay, move |world| {
                changes.into_iter().for_each(|change| world.dispatch(replica, change, arrival));
                let term = world.replicas[replica].term.as_mut().unwrap();
                (term.cursor, term.fetching) = (Some(seen), false);
            });
        }
    }

    fn dispatch(&mut self, replica: usize, change: Change, arrival: Arrival) {
        let (now, term) = (timestamp(self.now), self.replicas[replica].term.as_mut().unwrap());
        match change {
            Change::Deleted(uid) => {
                term.workers.entry(uid.clone()).and_modify(|worker| worker.deletion_seen = true);
                self.tell(replica, &uid, Input::PodGone);
            }
            Change::Applied(pod) => {
                let uid = pod.pod_uid().to_owned();
                let machine = || Machine::new(pod.clone(), term.facts.clone(), arrival, Ok(Vec::new()), now);
                term.workers.entry(uid.clone()).or_insert_with(|| Worker {
                    machine: machine(),
                    wake: None,
                    deletion_seen: false,
                });
                self.tell(replica, &uid, Input::Pod(pod));
            }
        }
    }

    fn worker(&mut self, replica: usize, uid: &str) -> Option<&mut Worker> {
        self.replicas[replica].term.as_mut()?.workers.get_mut(uid)
    }

    pub fn tell(&mut self, replica: usize, uid: &str, input: Input) {
        let now = timestamp(self.now);
        self.log(|| format!("r{replica} {uid} <- {:.200}", format!("{input:?}")));
        if let Some(worker) = self.worker(replica, uid) {
            worker.machine.handle(input, now);
            self.poll(replica, uid);
        }
    }

    fn poll(&mut self, replica: usize, uid: &str) {
        let (now, life, may_change) = (self.now, self.replicas[replica].life, self.may_change(replica));
        let Some(worker) = self.worker(replica, uid).filter(|_| may_change) else { return };
        let actions = worker.machine.poll(timestamp(now));
        let (pod, id) = (worker.machine.pod().clone(), worker.machine.workload_id());
        let wake = worker.machine.wake_at().map(millis);
        if worker.machine.is_finished() && worker.deletion_seen {
            self.replicas[replica].term.as_mut().unwrap().workers.remove(uid);
        } else if let Some(wake) = wake.filter(|wake| worker.wake.replace(*wake) != Some(*wake)) {
            let uid = uid.to_owned();
            self.on(replica, life, wake - now, move |world| world.poll(replica, &uid));
        }
        actions.into_iter().for_each(|action| self.carry_out(replica, pod.clone(), id.clone(), action));
    }

    fn carry_out(&mut self, replica: usize, pod: Arc<Pod>, id: davit_model::WorkloadId, action: Action) {
        self.log(|| format!("r{replica} {} attempt {} -> {}", id.uid, id.attempt, summary(&action)));
        let (uid, life) = (id.uid.clone(), self.replicas[replica].life);
        let tell = move |world: &mut World, input| world.tell(replica, &uid, input);
        let (delay, input) = match action {
            Action::Event(event) => return self.events.push(event),
            Action::Call(call) => {
                let (reads, sent) = (matches!(call, Call::Observe | Call::Prepare), self.now);
                return self.request(
                    replica,
                    move |world| world.call_backend(&pod, &id, &call, sent),
                    move |world, reply| {
                        let kind =
                            |sent| if sent && !reads { ErrorKind::UnknownOutcome } else { ErrorKind::Unavailable };
                        tell(
                            world,
                            reply.unwrap_or_else(|sent| Input::Replied(Err(Error::new(kind(sent), "fault").into()))),
                        );
                    },
                );
            }
            Action::Publish { status, version } => {
                let version = Some(version).filter(|_| self.without != Some(Guard::VersionCheck));
                let write = move |world: &mut World| world.api.publish(&id.uid, &status, version.as_deref());
                return self.request(replica, write, move |world, reply| {
                    tell(world, Input::Published(reply.unwrap_or(Err(WriteError::Failed))))
                });
            }
            Action::Remove => {
                let write = move |world: &mut World| world.api.remove(&id.uid);
                return self.request(replica, write, move |world, reply| {
                    tell(world, Input::Removed(reply.unwrap_or(Err(WriteError::Failed))))
                });
            }
            local => self.answer_locally(&pod, local),
        };
        self.on(replica, life, delay, move |world| tell(world, input));
    }

    /// An image is named for its fate. A probe's command gives the times between which it passes; a hook's, how long
    /// it takes and its exit code.
    fn answer_locally(&self, pod: &Pod, action: Action) -> (Millis, Input) {
        let spec = |name: &str| pod.all_containers().find(|(_, spec)| spec.name == name).unwrap().1.into_owned();
        let numbers = |exec: Option<k8s_openapi::api::core::v1::ExecAction>| -> Vec<u64> {
            exec.unwrap().command.unwrap().iter().map(|word| word.parse().unwrap()).collect()
        };
        let found = Image { id: "sha256:1".into(), user: String::new(), size: 1 };
        match action {
            Action::FindImage { container, image } => (
                1,
                Input::Image {
                    result: Ok(image.starts_with("local").then_some(found)),
                    container,
                    image,
                    pulled: false,
                },
            ),
            Action::PullImage { container, image } => {
                let result =
                    if image == "missing" { Err(Error::new(ErrorKind::Invalid, "not found")) } else { Ok(Some(found)) };
                (1, Input::Image { result, container, image, pulled: true })
            }
            Action::Probe { container, instance, kind } => {
                let window = numbers(kind.of(&spec(&container)).unwrap().exec.clone());
                let result = if (window[0]..window[1]).contains(&self.now) {
                    ProbeResult::Passed
                } else {
                    ProbeResult::Failed("no".into())
                };
                (1, Input::Probed { container, instance, kind, result })
            }
            Action::Hook { container, instance, kind } => {
                let hooks = spec(&container).lifecycle.unwrap();
                let script =
                    numbers(if kind == HookKind::PostStart { hooks.post_start } else { hooks.pre_stop }.unwrap().exec);
                (
                    script[0],
                    Input::Hooked {
                        container,
                        instance,
                        kind,
                        result: if script[1] == 0 { Ok(()) } else { Err("no".into()) },
                    },
                )
            }
            other => unreachable!("{other:?} is not local"),
        }
    }

    fn sweep(&mut self, replica: usize) {
        self.on(replica, self.replicas[replica].life, SWEEP_EVERY, move |world| world.sweep(replica));
        if self.without == Some(Guard::Sweep) {
            return;
        }
        let list = |world: &mut World| -> Vec<_> {
            let unmarked = world.without == Some(Guard::Marks);
            world.backend.held.iter().filter(|held| unmarked || !held.foreign).map(|held| held.id.clone()).collect()
        };
        self.request(replica, list, move |world, listed| {
            let listed = listed.unwrap_or_default();
            listed.iter().for_each(|id| world.tell(replica, &id.uid, Input::Listed));
            let workers = &world.replicas[replica].term.as_ref().unwrap().workers;
            let attempt_of = |uid: &str| workers.get(uid).map(|worker| worker.machine.workload_id().attempt);
            for (id, stray) in strays(&listed, attempt_of).map(|(id, stray)| (id.clone(), stray)).collect::<Vec<_>>() {
                let (uid, trusting) =
                    (id.uid.clone(), stray == Stray::Superseded || world.without == Some(Guard::FreshPodList));
                world.request(
                    replica,
                    move |world| world.api.pods.contains_key(&uid),
                    move |world, has_pod| {
                        if (trusting || has_pod == Ok(false)) && world.may_change(replica) {
                            let delete = move |world: &mut World| {
                                world.check_stop(&id);
                                world.backend.remove(&id, world.now);
                            };
                            world.request(replica, delete, |_, _| {});
                        }
                    },
                );
            }
        });
    }
}

fn summary(action: &Action) -> String {
    let Action::Publish { status, version } = action else { return format!("{action:?}") };
    let record = status.conditions.iter().flatten().find(|condition| condition.type_.starts_with("davit.dev"));
    format!("Publish over {version}: {:?} {:?}", status.phase, record.and_then(|record| record.message.as_ref()))
}
