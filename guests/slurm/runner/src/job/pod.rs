//! The state that the job's threads share, and its publication in the pod's folder.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use davit_slurm_protocol::spec::{self, Role};
use davit_slurm_protocol::status::{ContainerStatus, Ending, Event, Status};
use parking_lot::{Condvar, Mutex};

use super::instance::Instance;
use super::scratch::Scratch;
use crate::files;
use crate::folder::PodFolder;

const EVENTS_KEPT: usize = 48;
const LONGEST_EVENT: usize = 1024;
/// Each event is a write to the shared file system and another to the API server.
const BETWEEN_REPEATS: Duration = Duration::from_secs(10);
const ALIKE_IN_A_MINUTE: usize = 5;
const BETWEEN_WRITES: Duration = Duration::from_millis(100);
/// How long the last status waits for a full or failing file system.
const LAST_WRITE_SECONDS: u32 = 60;
/// Space that is given back for the last status, in case the quota has filled since the job began.
const RESERVE_BYTES: usize = 64 << 10;

pub struct State {
    pub spec: Arc<spec::Pod>,
    pub status: Status,
    /// When all containers must have ended. Set once the pod is ending.
    pub deadline: Option<Instant>,
    /// The containers that have a keeper.
    pub kept: HashSet<String>,
    /// Those whose first start has succeeded or failed.
    pub tried: HashSet<String>,
    /// The sidecars whose turn it is to stop.
    pub dismissed: HashSet<String>,
    pub instances: HashMap<String, Arc<Instance>>,
    /// The forwarded connections that either side still has open.
    pub open_forwards: usize,
}

impl State {
    pub fn names(&self, role: Role) -> impl Iterator<Item = &String> {
        self.spec.containers.iter().filter(move |container| container.role == role).map(|container| &container.name)
    }

    pub fn container(&self, name: &str) -> Option<&ContainerStatus> {
        self.status.containers.iter().find(|container| container.name == name)
    }
}

pub struct Pod {
    pub folder: PodFolder,
    pub scratch: Scratch,
    /// Set by the signal's handler itself, and so before any container can have ended of the same signal.
    pub signalled: Arc<AtomicBool>,
    state: Mutex<State>,
    changed: Condvar,
    published: Mutex<Status>,
}

impl Pod {
    pub fn new(folder: PodFolder, spec: spec::Pod, status: Status, scratch: Scratch) -> Self {
        let _ = files::create(&folder.dir.join("reserve"), &[1; RESERVE_BYTES], 0o600);
        let (deadline, kept, tried, dismissed, instances, open_forwards) = Default::default();
        let state = Mutex::new(State {
            spec: Arc::new(spec),
            status,
            deadline,
            kept,
            tried,
            dismissed,
            instances,
            open_forwards,
        });
        Self { folder, scratch, signalled: Arc::default(), state, changed: Condvar::new(), published: Mutex::default() }
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock())
    }

    /// Wakes every thread that waits.
    pub fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let result = edit(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    pub fn spec(&self) -> Arc<spec::Pod> {
        self.read(|state| state.spec.clone())
    }

    pub fn change_container<T>(&self, name: &str, edit: impl FnOnce(&mut ContainerStatus) -> T) -> T {
        self.change(|state| {
            let containers = &mut state.status.containers;
            let index = containers.iter().position(|container| container.name == name).unwrap_or(containers.len());
            if index == containers.len() {
                containers.push(ContainerStatus { name: name.into(), ..ContainerStatus::default() });
            }
            edit(&mut containers[index])
        })
    }

    /// Returns whether the condition came to hold in time.
    pub fn wait(&self, until: Option<Instant>, condition: impl Fn(&State) -> bool) -> bool {
        self.wait_until(|_| until, condition)
    }

    /// Waits until the pod's deadline, which may move forward meanwhile, but at least until `earliest`.
    pub fn wait_within_grace(&self, earliest: Instant, condition: impl Fn(&State) -> bool) -> bool {
        self.wait_until(|state| Some(state.deadline?.max(earliest)), condition)
    }

    pub fn wait_until(&self, until: impl Fn(&State) -> Option<Instant>, condition: impl Fn(&State) -> bool) -> bool {
        let mut state = self.state.lock();
        while !condition(&state) {
            match until(&state) {
                Some(until) if until <= Instant::now() => return false,
                Some(until) => drop(self.changed.wait_until(&mut state, until)),
                None => self.changed.wait(&mut state),
            }
        }
        true
    }

    /// The first reason to end stands. A later one can only shorten the grace period, which is by default the pod's.
    pub fn end(&self, ending: Ending, grace: Option<Duration>) {
        self.change(|state| {
            let usual = Duration::from_secs(state.spec.grace_seconds.into());
            let deadline = Instant::now() + grace.unwrap_or(usual);
            state.deadline =
                Some(state.deadline.map_or(deadline, |it| if grace.is_some() { it.min(deadline) } else { it }));
            state.status.ending.get_or_insert(ending);
        });
    }

    pub fn fail(&self, reason: &str, message: &str) {
        self.end(Ending::Failed { reason: reason.into(), message: message.into() }, None);
    }

    /// Returns whether a signal is what ends the pod.
    pub fn notice_signal(&self) -> bool {
        if self.signalled.load(Ordering::SeqCst) {
            self.end(Ending::Signalled, None);
        }
        self.read(|state| state.status.ending == Some(Ending::Signalled))
    }

    pub fn event(&self, container: &str, reason: &str, message: &str) {
        self.add_event(container, false, reason, message);
    }

    pub fn warn(&self, container: &str, reason: &str, message: &str) {
        self.add_event(container, true, reason, message);
    }

    /// An empty `container` stands for the pod.
    fn add_event(&self, container: &str, warning: bool, reason: &str, message: &str) {
        let container = Some(container.to_owned()).filter(|name| !name.is_empty());
        let message = message[..message.floor_char_boundary(LONGEST_EVENT)].to_owned();
        self.change(|state| {
            let events = &mut state.status.events;
            let alike = events.iter().filter(|it| it.reason == reason && it.container == container);
            let recent: Vec<_> = alike.filter(|it| files::since(it.time) < Duration::from_secs(60)).collect();
            let is_repeat = recent.iter().any(|it| it.message == message && files::since(it.time) < BETWEEN_REPEATS);
            if !is_repeat && recent.len() < ALIKE_IN_A_MINUTE {
                let time = files::now().max(events.last().map_or(0, |last| last.time + 1));
                events.push(Event { time, container, warning, reason: reason.into(), message });
                events.drain(..events.len().saturating_sub(EVENTS_KEPT));
            }
        });
    }

    /// Writes the status if it has changed, and returns it.
    pub fn publish(&self) -> Result<Status> {
        let mut published = self.published.lock();
        let status = self.read(|state| state.status.clone());
        if status != *published {
            files::write_json(&self.folder.status_file(), &status)?;
            self.folder.announce_change();
            published.clone_from(&status);
        }
        Ok(status)
    }

    pub fn keep_publishing(self: &Arc<Self>) {
        let pod = self.clone();
        thread::spawn(move || {
            loop {
                match pod.publish() {
                    Ok(published) => drop(pod.wait(None, |state| state.status != published)),
                    Err(_) => thread::sleep(BETWEEN_REPEATS),
                }
                thread::sleep(BETWEEN_WRITES);
            }
        });
    }

    pub fn publish_last(&self) -> Result<()> {
        self.change(|state| state.status.finished = true);
        let _ = fs::remove_file(self.folder.dir.join("reserve"));
        for _ in 0..LAST_WRITE_SECONDS {
            if self.publish().is_ok() {
                break;
            }
            thread::sleep(Duration::from_secs(1));
        }
        self.publish().map(drop)
    }
}
