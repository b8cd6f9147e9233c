//! ConfigMaps and Secrets. Each is followed once, however many pods use it, and by name, because a node's identity
//! may not list them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use davit_lifecycle::{AdmittedPod, ObjectKind, PodExt, Reference};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::budget::{Budget, CacheRoom, MEBIBYTES_PER_NAMESPACE, NamespaceBudget, Permit};
use super::following::follow;

const FIRST_ANSWER_WITHIN: Duration = Duration::from_secs(3);
/// How long an object for which its namespace had no room waits to be read again.
const RETRY_FOR_ROOM_AFTER: Duration = Duration::from_secs(60);

#[derive(Default, PartialEq, Eq)]
pub(crate) struct Object {
    pub data: BTreeMap<String, Vec<u8>>,
    /// A ConfigMap's `binaryData`, which volumes see and env does not.
    pub binary: BTreeMap<String, Vec<u8>>,
    pub secret_type: String,
}

impl Object {
    fn size(&self) -> usize {
        self.data.iter().chain(&self.binary).map(|(key, value)| key.len() + value.len()).sum()
    }
}

pub(crate) trait Listener: Send + Sync {
    fn source_changed(&self);
}

/// An error says that it is not known whether the object exists, which is never the same as its absence.
pub(crate) type ObjectState = Result<Option<Arc<Object>>, String>;
type Listeners = Arc<Mutex<HashMap<usize, Weak<dyn Listener>>>>;
type Key = (ObjectKind, String, String);
type Registry = Arc<Mutex<HashMap<Key, Weak<Watched>>>>;

pub(crate) struct Objects {
    client: Client,
    budget: Budget,
    watched: Registry,
}

struct Watched {
    key: Key,
    registry: Registry,
    state: watch::Receiver<ObjectState>,
    listeners: Listeners,
    _task: AbortOnDropHandle<()>,
}

/// The watch ends with its last subscription.
pub(crate) struct Subscription {
    watched: Arc<Watched>,
    listener: usize,
}

impl Objects {
    pub fn new(client: Client) -> Self {
        Self { client, budget: Budget::default(), watched: Registry::default() }
    }

    /// For a read of something else that the pod names, which counts against the same limits.
    /// The budget comes with the permit, because a namespace's limits last only while somebody has them.
    pub(super) async fn turn_to_read(&self, pod: &AdmittedPod) -> (Permit, Arc<NamespaceBudget>) {
        let budget = self.budget.of(pod.pod_namespace());
        (budget.room_to_read().await, budget)
    }

    /// Takes the pod, and not only its namespace, so that nothing can be read for one that was not admitted.
    pub fn subscribe(&self, pod: &AdmittedPod, reference: &Reference, listener: Weak<dyn Listener>) -> Subscription {
        let (kind, namespace, name) = (reference.0, pod.pod_namespace(), reference.1.as_str());
        let key = (kind, namespace.to_owned(), name.to_owned());
        let mut registry = self.watched.lock();
        let watched = registry.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (sender, state) = watch::channel(Err("timed out waiting for the condition".into()));
            let listeners = Listeners::default();
            let follower = Follower {
                client: self.client.clone(),
                key: key.clone(),
                budget: self.budget.of(namespace),
                room: CacheRoom::default(),
                sender,
                listeners: listeners.clone(),
                started: Instant::now(),
            };
            let task = tokio::spawn(follower.run());
            let _task = AbortOnDropHandle::new(task);
            let watched =
                Arc::new(Watched { key: key.clone(), registry: self.watched.clone(), state, listeners, _task });
            registry.insert(key, Arc::downgrade(&watched));
            watched
        });
        let id = listener.as_ptr().addr();
        watched.listeners.lock().insert(id, listener);
        Subscription { watched, listener: id }
    }
}

/// The task that keeps one object's state up to date.
struct Follower {
    client: Client,
    key: Key,
    budget: Arc<NamespaceBudget>,
    room: CacheRoom,
    sender: watch::Sender<ObjectState>,
    listeners: Listeners,
    started: Instant,
}

impl Follower {
    async fn run(mut self) {
        loop {
            self.follow_while_there_is_room().await;
            self.publish(Err(format!(
                "the ConfigMaps and Secrets that this namespace's pods use come to more than {MEBIBYTES_PER_NAMESPACE} \
                 MiB; use fewer or smaller ones"
            )));
            tokio::time::sleep(RETRY_FOR_ROOM_AFTER).await;
        }
    }

    async fn follow_while_there_is_room(&mut self) {
        let mut states = self.states();
        while let Some(state) = states.next().await {
            if let Ok(object) = &state
                && !self.budget.resize(&mut self.room, object.as_ref().map_or(0, Object::size))
            {
                return;
            }
            self.publish(state.map(|object| object.map(Arc::new)));
        }
    }

    fn states(&self) -> BoxStream<'static, Result<Option<Object>, String>> {
        let (kind, namespace, name) = &self.key;
        let (client, budget) = (self.client.clone(), self.budget.clone());
        match kind {
            ObjectKind::ConfigMap => {
                follow(Api::namespaced(client, namespace), name, budget).map_ok(|map| map.map(config_map)).boxed()
            }
            ObjectKind::Secret => {
                follow(Api::namespaced(client, namespace), name, budget).map_ok(|found| found.map(secret)).boxed()
            }
        }
    }

    /// Stores the state, and tells the listeners if it has changed. An error never replaces an answer.
    fn publish(&self, state: ObjectState) {
        let (answered, was_answered) = (state.is_ok(), self.sender.borrow().is_ok());
        if !answered && was_answered || *self.sender.borrow() == state {
            return;
        }
        self.sender.send_modify(|known| *known = state);
        // A prompt first answer reaches those who wait for it in `get`.
        if answered && (was_answered || self.started.elapsed() >= FIRST_ANSWER_WITHIN) {
            // Collected first, because dropping a listener's last reference takes this lock.
            let alive: Vec<_> = self.listeners.lock().values().filter_map(Weak::upgrade).collect();
            for listener in alive {
                listener.source_changed();
            }
        }
    }
}

impl Subscription {
    pub fn is_for(&self, (kind, name): &Reference) -> bool {
        self.watched.key.0 == *kind && self.watched.key.2 == *name
    }

    pub async fn get(&self) -> ObjectState {
        let mut state = self.watched.state.clone();
        // Whether it came in time or not, the state says what is known.
        let _ = tokio::time::timeout(FIRST_ANSWER_WITHIN, state.wait_for(Result::is_ok)).await;
        state.borrow().clone()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.watched.listeners.lock().remove(&self.listener);
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut registry = self.registry.lock();
        if registry.get(&self.key).is_some_and(|entry| entry.strong_count() == 0) {
            registry.remove(&self.key);
        }
    }
}

pub(crate) fn config_map(map: ConfigMap) -> Object {
    Object {
        data: map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())).collect(),
        binary: map.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect(),
        secret_type: String::new(),
    }
}

pub(crate) fn secret(secret: Secret) -> Object {
    Object {
        data: secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect(),
        binary: BTreeMap::new(),
        secret_type: secret.type_.unwrap_or_default(),
    }
}
