//! Carries out what a worker asks for, and checks the invariants that concern what it does to the backend.

use std::sync::Arc;

use davit_lifecycle::{
    Action, Call, Failure, HookKind, HookResult, Input, PodExt, ProbeResult, Reply, ResizeRequest, ResizeVerdict,
    Usage, WriteError,
};
use davit_model::{Error, ErrorKind, Image, WorkloadId};
use k8s_openapi::api::core::v1::{ExecAction, Pod};

use crate::clock::Millis;
use crate::invariants::{Broken, Guard};
use crate::pods::NAMESPACE;
use crate::worker::Request;
use crate::world::{NoReply, Server, World};

impl World {
    pub fn carry_out(&mut self, replica: usize, Request { pod, id, address, action }: Request) {
        self.log(|| format!("r{replica} {} attempt {} -> {}", id.uid, id.attempt, summary(&action)));
        let uid = id.uid.clone();
        let answer = move |world: &mut World, input| world.answer(replica, &uid, input);
        match action {
            Action::Event(event) => self.events.push(event),
            Action::Notify(_) => {}
            // The pod has a node of four CPUs to itself.
            Action::AskForRoom => {
                let (mut usage, allocatable) = (Usage::default(), [("cpu".to_owned(), 4000)].into());
                let mut held = usage.reserve(&pod);
                let request = ResizeRequest::new(pod.clone(), jiff::Timestamp::UNIX_EPOCH);
                let obstacle = request.grant(&mut usage, &mut held, &allocatable).err();
                self.on(replica, 1, move |world| answer(world, Input::ResizeJudged(ResizeVerdict { pod, obstacle })));
            }
            Action::Call(call) => {
                if pod.pod_namespace() != NAMESPACE {
                    self.api.broken.push(Broken::ServedForbidden);
                }
                if let Some(assigned) = self.assign_address(replica, &id, &call, address) {
                    let reply = Input::Replied(Ok(Reply::Addressed(assigned)));
                    return self.on(replica, 1, move |world| answer(world, reply));
                }
                let (sent, sent_call) = (self.now, call.clone());
                let effect = move |world: &mut World| world.call_backend(&pod, &id, &sent_call, sent);
                self.request(replica, Server::Backend, effect, move |world, reply| {
                    let reply = reply.unwrap_or_else(|why| Err(error_for(&call, why)));
                    answer(world, Input::Replied(reply.map_err(|error| Failure::of_call(&call, error))));
                });
            }
            Action::Publish { status, version } => {
                let version = Some(version).filter(|_| self.without != Some(Guard::VersionCheck));
                let write = move |world: &mut World| world.api.publish(&id.uid, &status, version.as_deref());
                self.request(replica, Server::Api, write, move |world, reply| {
                    answer(world, Input::Published(reply.unwrap_or(Err(WriteError::Failed))));
                });
            }
            Action::Remove => {
                let write = move |world: &mut World| world.api.remove(&id.uid);
                self.request(replica, Server::Api, write, move |world, reply| {
                    answer(world, Input::Removed(reply.unwrap_or(Err(WriteError::Failed))));
                });
            }
            scripted => {
                let (delay, input) = self.scripted_answer(&pod, scripted);
                self.on(replica, delay, move |world| answer(world, input));
            }
        }
    }

    /// An image is named for its fate. A probe's command gives the times between which it passes; a hook's, how long
    /// it takes and its exit code.
    fn scripted_answer(&self, pod: &Pod, action: Action) -> (Millis, Input) {
        let spec = |name: &str| pod.all_containers().find(|(_, spec)| spec.name == name).unwrap().1.into_owned();
        let numbers = |exec: Option<ExecAction>| -> Vec<u64> {
            exec.unwrap().command.unwrap().iter().map(|word| word.parse().unwrap()).collect()
        };
        let is_stalled = self.now < self.outages.backend_stalled;
        let found = Image { id: "sha256:1".into(), user: String::new(), size: 1 };
        match action {
            Action::FindImage { container, image } => {
                let result = Ok(image.starts_with("local").then_some(found));
                (1, Input::Image { result, container, image, pulled: false })
            }
            Action::PullImage { container, image } => {
                let result =
                    if image == "missing" { Err(Error::new(ErrorKind::Invalid, "not found")) } else { Ok(Some(found)) };
                (1, Input::Image { result, container, image, pulled: true })
            }
            Action::Probe { container, instance, kind } => {
                let window = numbers(kind.of(&spec(&container)).unwrap().exec.clone());
                let result = match (window[0]..window[1]).contains(&self.now) {
                    _ if is_stalled => ProbeResult::Errored("stalled".into()),
                    true => ProbeResult::Passed,
                    false => ProbeResult::Failed("no".into()),
                };
                (1, Input::Probed { container, instance, kind, result })
            }
            Action::Hook { container, instance, kind } => {
                let hooks = spec(&container).lifecycle.unwrap();
                let hook = if kind == HookKind::PostStart { hooks.post_start } else { hooks.pre_stop };
                let script = numbers(hook.unwrap().exec);
                let result = match script[1] {
                    _ if is_stalled => HookResult::Errored("stalled".into()),
                    0 => HookResult::Done,
                    _ => HookResult::Failed("no".into()),
                };
                (script[0], Input::Hooked { container, instance, kind, result })
            }
            other => unreachable!("{other:?} is not scripted"),
        }
    }

    fn call_backend(&mut self, pod: &Arc<Pod>, id: &WorkloadId, call: &Call, sent: Millis) -> Result<Reply, Error> {
        // The model leaves out a create that arrives after its own repeat has been both made and deleted, because no
        // client could guard against one.
        let removed_at = self.backend.removed.get(&(id.uid.clone(), id.attempt));
        if *call == Call::Create && removed_at.is_some_and(|removed| sent <= *removed) {
            return Err(Error::new(ErrorKind::UnknownOutcome, "overtaken"));
        }
        if matches!(call, Call::Signal { .. } | Call::Stop { .. } | Call::Delete) {
            self.check_stop(id);
        }
        let reply = self.backend.call(pod, id, call, self.now);
        if !matches!(call, Call::Observe | Call::Resize { .. }) {
            self.backend_changed(id);
        }
        reply
    }

    pub fn check_stop(&mut self, id: &WorkloadId) {
        let Some(workload) = self.backend.find(id) else { return };
        let is_wanted = self.api.pods.get(&id.uid).is_some_and(|pod| {
            let is_plain = pod.metadata.annotations.as_ref().is_some_and(|notes| notes.contains_key("undisturbed"));
            is_plain && pod.metadata.deletion_timestamp.is_none() && !pod.is_terminal()
        });
        if workload.foreign {
            self.api.broken.push(Broken::ChangedForeign);
        } else if is_wanted && workload.runs(self.now) {
            self.api.broken.push(Broken::StoppedHealthy);
        }
    }

    /// The event stream tells of the change, and of each container's end when it comes.
    pub fn backend_changed(&mut self, id: &WorkloadId) {
        let endings = self.backend.find(id).map(|workload| workload.endings(self.now)).unwrap_or_default();
        for time in endings.into_iter().chain([self.now]) {
            let uid = id.uid.clone();
            self.at(time, move |world| {
                for replica in 0..world.replicas.len() {
                    let (delay, uid) = (world.latency(), uid.clone());
                    world.on(replica, delay, move |world| world.send(replica, &uid, |it| it.workload_changed = true));
                }
            });
        }
    }
}

fn error_for(call: &Call, why: NoReply) -> Error {
    let may_have_changed = why == NoReply::MayHaveLanded && !matches!(call, Call::Observe | Call::Prepare);
    Error::new(if may_have_changed { ErrorKind::UnknownOutcome } else { ErrorKind::Unavailable }, "fault")
}

fn summary(action: &Action) -> String {
    let Action::Publish { status, version } = action else { return format!("{action:?}") };
    let record = status.conditions.iter().flatten().find(|condition| condition.type_.starts_with("davit.dev"));
    format!("Publish over {version}: {:?} {:?}", status.phase, record.and_then(|record| record.message.as_ref()))
}
