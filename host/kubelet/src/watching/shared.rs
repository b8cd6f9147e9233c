//! One watch on all objects of a kind, whose changes go to the nodes that they belong to. It keeps no object.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backon::BackoffBuilder;
use futures::{AsyncBufReadExt, TryStreamExt};
use kube::Client;
use kube::api::{ListParams, WatchParams};
use kube::core::{ListMeta, Request};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::selected::{PAUSES, select_name};
use crate::requests::{describe, status_code, with_timeout};

/// A node that falls further behind lists again, and so never holds up the others.
const MOST_QUEUED_BYTES: usize = 8 << 20;
/// The API server is asked to end each watch before this.
const SILENCE_LIMIT: Duration = Duration::from_secs(300);

/// The field that names an object's node.
#[derive(Clone, Copy)]
pub(crate) enum NodeField {
    Name,
    NodeName,
}

impl NodeField {
    pub(super) fn select(self, node: &str) -> String {
        match self {
            Self::Name => select_name(node),
            Self::NodeName => format!("spec.nodeName={node}"),
        }
    }
}

pub(super) struct Change {
    pub is_deletion: bool,
    pub object: Box<RawValue>,
    version: String,
}

impl Change {
    /// Whether a list at that version shows it already.
    pub fn is_older_than(&self, listed_version: &str) -> bool {
        matches!((self.version.parse::<u128>(), listed_version.parse()), (Ok(own), Ok(listed)) if own <= listed)
    }
}

/// A change or an error, and the room that it takes in its queue.
type Delivery = (Result<Change, String>, OwnedSemaphorePermit);

struct Queue {
    sender: mpsc::UnboundedSender<Delivery>,
    room: Arc<Semaphore>,
}

impl Queue {
    /// False if it is full or has no reader.
    fn push(&self, news: Result<Change, String>) -> bool {
        let bytes = size_of::<Delivery>() + news.as_ref().map_or_else(String::len, |change| change.object.get().len());
        let room = self.room.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
        room.is_ok_and(|room| self.sender.send((news, room)).is_ok())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It has no version to watch from, so a list that is made now could be older than its first change.
    Starting,
    Open,
    Forbidden,
}

struct Subscribers {
    phase: watch::Sender<Phase>,
    by_node: Mutex<HashMap<String, Vec<Queue>>>,
}

pub(super) struct SharedWatch {
    subscribers: Arc<Subscribers>,
    _task: AbortOnDropHandle<()>,
}

impl SharedWatch {
    pub fn start(client: Client, path: &str, field: NodeField) -> Arc<Self> {
        let subscribers =
            Arc::new(Subscribers { phase: watch::Sender::new(Phase::Starting), by_node: Mutex::default() });
        let reader = Reader {
            client,
            requests: Request::new(path),
            field,
            subscribers: subscribers.clone(),
            has_watched: false,
        };
        Arc::new(Self { subscribers, _task: AbortOnDropHandle::new(tokio::spawn(reader.run())) })
    }

    /// The node's changes from now on, until some are lost. None if the watch is forbidden.
    pub async fn subscribe(&self, node: &str) -> Option<mpsc::UnboundedReceiver<Delivery>> {
        let mut phases = self.subscribers.phase.subscribe();
        // The phase cannot change while it is borrowed.
        let phase = phases.wait_for(|phase| *phase != Phase::Starting).await.ok()?;
        (*phase == Phase::Open).then(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            let mut by_node = self.subscribers.by_node.lock();
            let queues = by_node.entry(node.to_owned()).or_default();
            queues.retain(|earlier| !earlier.sender.is_closed());
            queues.push(Queue { sender, room: Arc::new(Semaphore::new(MOST_QUEUED_BYTES)) });
            receiver
        })
    }
}

impl Subscribers {
    fn deliver(&self, node: &str, change: impl Fn() -> Change) {
        let mut by_node = self.by_node.lock();
        let Some(queues) = by_node.get_mut(node) else { return };
        queues.retain(|queue| queue.push(Ok(change())));
        if queues.is_empty() {
            by_node.remove(node);
        }
    }

    fn report(&self, error: &str) {
        for queue in self.by_node.lock().values().flatten() {
            // A node with a full queue has enough to do.
            queue.push(Err(error.to_owned()));
        }
    }

    fn end_subscriptions(&self, phase: Phase) {
        self.phase.send_replace(phase);
        self.by_node.lock().clear();
    }
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// As much of an object as says whose it is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
}

#[derive(Deserialize)]
struct List {
    metadata: ListMeta,
}

struct Reader {
    client: Client,
    requests: Request,
    field: NodeField,
    subscribers: Arc<Subscribers>,
    has_watched: bool,
}

impl Reader {
    async fn run(mut self) {
        let (mut version, mut pauses) = (String::new(), PAUSES.build());
        loop {
            let before = version.clone();
            match self.follow(&mut version).await.map_err(|error| (status_code(&error), describe(&error))) {
                Ok(()) => {}
                // An API server that has just started refuses everyone, so a later refusal is not final.
                Err((Some(403), error)) if !self.has_watched => {
                    tracing::info!("each node keeps a watch of its own, since they may not share one: {error}");
                    return self.subscribers.end_subscriptions(Phase::Forbidden);
                }
                // The version has expired, or is ahead of an API server that was restored.
                Err((Some(410 | 504), _)) => {
                    self.subscribers.end_subscriptions(Phase::Starting);
                    version.clear();
                }
                Err((_, error)) if version.is_empty() => {
                    tracing::warn!("cannot begin the nodes' shared watch: {error}")
                }
                Err((_, error)) => self.subscribers.report(&error),
            }
            if !before.is_empty() && !version.is_empty() && version != before {
                pauses = PAUSES.build();
            }
            tokio::time::sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    /// Makes one watch request, and keeps `version` at the last change that it has passed on.
    async fn follow(&mut self, version: &mut String) -> kube::Result<()> {
        if version.is_empty() {
            let request = self.requests.list(&ListParams::default().limit(1)).map_err(kube::Error::BuildRequest)?;
            let list: List = with_timeout(self.client.request(request)).await?;
            *version = list.metadata.resource_version.unwrap_or_default();
            self.subscribers.phase.send_replace(Phase::Open);
        }
        let request = self.requests.watch(&WatchParams::default(), version).map_err(kube::Error::BuildRequest)?;
        let mut lines = pin!(with_timeout(self.client.request_stream(request)).await?.lines());
        self.has_watched = true;
        while let Ok(line) = tokio::time::timeout(SILENCE_LIMIT, lines.try_next()).await
            && let Some(line) = line.map_err(kube::Error::ReadEvents)?
        {
            *version = self.pass_on(&line)?;
            // The nodes' tasks get to empty their queues.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn pass_on(&self, line: &str) -> kube::Result<String> {
        let Line { kind, object } = serde_json::from_str(line).map_err(kube::Error::SerdeError)?;
        if kind == "ERROR" {
            return Err(serde_json::from_str(object.get()).map_or_else(kube::Error::SerdeError, kube::Error::Api));
        }
        let Outline { metadata, spec } = serde_json::from_str(object.get()).map_err(kube::Error::SerdeError)?;
        let node = match self.field {
            NodeField::Name => &metadata.name,
            NodeField::NodeName => &spec.node_name,
        };
        let (is_deletion, version) = (kind == "DELETED", metadata.resource_version);
        // A bookmark names no node.
        self.subscribers.deliver(node, || Change { is_deletion, object: object.to_owned(), version: version.clone() });
        Ok(version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(version: usize) -> Change {
        Change {
            is_deletion: false,
            object: serde_json::value::to_raw_value(&"x".repeat(1 << 20)).unwrap(),
            version: version.to_string(),
        }
    }

    #[tokio::test]
    async fn a_node_that_does_not_read_loses_its_subscription_and_no_other_does() {
        let subscribers = Arc::new(Subscribers { phase: watch::Sender::new(Phase::Open), by_node: Mutex::default() });
        let shared = SharedWatch { subscribers, _task: AbortOnDropHandle::new(tokio::spawn(async {})) };
        let (stuck, mut keen) = (shared.subscribe("stuck").await.unwrap(), shared.subscribe("keen").await.unwrap());
        for version in 0..=MOST_QUEUED_BYTES >> 20 {
            for node in ["stuck", "keen", "another replica's"] {
                shared.subscribers.deliver(node, || change(version));
            }
            assert_eq!(keen.try_recv().unwrap().0.unwrap().version, version.to_string());
        }
        assert_eq!((stuck.is_closed(), keen.is_closed()), (true, false));
    }

    #[test]
    fn versions_are_compared_as_numbers_and_any_other_kind_is_taken_as_news() {
        assert_eq!(["8", "9", "10", "x"].map(|listed| change(9).is_older_than(listed)), [false, true, true, false]);
    }
}
