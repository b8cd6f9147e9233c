//! Kubernetes events, sent from a bounded queue that gives way to status writes.
//!
//! They go to the core group, the only one that a node's identity may write.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use davit_lifecycle::Event;
use futures::future::join_all;
use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::requests::{describe, status_code};

const MOST_QUEUED: usize = 4096;
const LONGEST_MESSAGE: usize = 4096;
/// The kubelet's token bucket for each object and type: a burst, then one every five minutes.
const BURST: u32 = 25;
const REFILL_EVERY: Duration = Duration::from_secs(300);
const MOST_SERIES: usize = 64;
/// While pods' own requests are under way, one event is let through this often.
const GIVE_WAY_FOR: Duration = Duration::from_millis(200);
/// An event usually comes just before the status write for the same change, which matters more.
const STATUS_HEAD_START: Duration = Duration::from_millis(20);
/// Sent together, events take fewer wakings. Those about one object still go in order.
const SENT_TOGETHER: usize = 32;
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(6);

/// What an event is about.
#[derive(Debug)]
pub(crate) struct Subject {
    pub kind: &'static str,
    /// None for the Node and for a PersistentVolume.
    pub namespace: Option<String>,
    pub name: String,
    pub uid: Arc<str>,
}

struct Queued {
    subject: Arc<Subject>,
    event: Event,
    series: Series,
    last: Timestamp,
}

/// Repeats of one event.
#[derive(Clone, Copy)]
struct Series {
    fingerprint: u64,
    first: Timestamp,
    count: i32,
}

struct History {
    series: Vec<Series>,
    /// Of Normal and of Warning events.
    tokens: [u32; 2],
    refilled: Instant,
}

#[derive(Default)]
struct State {
    /// Normal and Warning events. Warnings go first, and Normal ones cannot crowd them out.
    queues: [VecDeque<Queued>; 2],
    histories: HashMap<Arc<str>, History>,
}

#[derive(Default)]
pub(crate) struct Recorder {
    state: Mutex<State>,
    hasher: RandomState,
    queued: Notify,
}

impl Recorder {
    pub fn record(&self, subject: Arc<Subject>, mut event: Event) {
        event.message.truncate(event.message.floor_char_boundary(LONGEST_MESSAGE));
        let fingerprint = self.hasher.hash_one((&event.reason, &event.message, &event.field_path));
        let (last, kind) = (Timestamp::now(), usize::from(event.warning));
        let mut state = self.state.lock();
        let fresh = || History { series: Vec::new(), tokens: [BURST; 2], refilled: Instant::now() };
        let history = state.histories.entry(subject.uid.clone()).or_insert_with(fresh);
        let series = history.count(fingerprint, last);
        if history.take_token(kind) && state.queues[kind].len() < MOST_QUEUED {
            state.queues[kind].push_back(Queued { subject, event, series, last });
            self.queued.notify_one();
        }
    }

    pub fn forget(&self, uid: &str) {
        self.state.lock().histories.remove(uid);
    }

    pub fn backlog(&self) -> usize {
        self.state.lock().queues.iter().map(VecDeque::len).sum()
    }

    pub async fn deliver(&self, cluster: &Cluster, node: &str) {
        loop {
            self.flush(cluster, node).await;
            self.queued.notified().await;
            tokio::time::sleep(STATUS_HEAD_START).await;
        }
    }

    pub async fn flush(&self, cluster: &Cluster, node: &str) {
        while let Some(first) = self.next() {
            if !first.event.warning && cluster.writes.busy_until() > Instant::now() {
                // Waiting with a turn in hand keeps the trickles of many nodes from adding up to a flood.
                let _turn = cluster.event_turns.acquire().await;
                tokio::time::sleep_until(cluster.writes.busy_until().min(Instant::now() + GIVE_WAY_FOR)).await;
            }
            let room = if cluster.writes.busy_until() > Instant::now() { 0 } else { SENT_TOGETHER - 1 };
            let mut by_subject: Vec<Vec<Queued>> = vec![vec![first]];
            for queued in std::iter::from_fn(|| self.next()).take(room) {
                match by_subject.iter_mut().find(|others| others[0].subject.uid == queued.subject.uid) {
                    Some(others) => others.push(queued),
                    None => by_subject.push(vec![queued]),
                }
            }
            join_all(by_subject.iter().map(|events| send_in_order(cluster, node, events))).await;
        }
    }

    fn next(&self) -> Option<Queued> {
        let mut state = self.state.lock();
        let next = state.queues.iter_mut().rev().find_map(VecDeque::pop_front);
        if next.is_none() {
            // Gives back the room that a burst took.
            state.queues = Default::default();
        }
        next
    }
}

impl History {
    fn count(&mut self, fingerprint: u64, now: Timestamp) -> Series {
        let known = self.series.iter().position(|series| series.fingerprint == fingerprint);
        let mut series = known.map_or(Series { fingerprint, first: now, count: 0 }, |index| self.series.remove(index));
        series.count = series.count.saturating_add(1);
        if self.series.len() == MOST_SERIES {
            self.series.remove(0);
        }
        self.series.push(series);
        series
    }

    fn take_token(&mut self, kind: usize) -> bool {
        let refills = u32::try_from(self.refilled.elapsed().as_secs() / REFILL_EVERY.as_secs()).unwrap_or(BURST);
        self.refilled += REFILL_EVERY * refills;
        self.tokens = self.tokens.map(|left| left.saturating_add(refills).min(BURST));
        let allowed = self.tokens[kind] > 0;
        self.tokens[kind] -= u32::from(allowed);
        allowed
    }
}

async fn send_in_order(cluster: &Cluster, node: &str, events: &[Queued]) {
    for queued in events {
        for pause in RETRIES.build() {
            let Err(error) = send(cluster, node, queued).await else { break };
            tracing::debug!(reason = queued.event.reason, "sending an event: {}", describe(&error));
            if status_code(&error).is_some_and(|code| code < 429) {
                break;
            }
            tokio::time::sleep(pause).await;
        }
    }
}

async fn send(cluster: &Cluster, node: &str, queued: &Queued) -> kube::Result<()> {
    let Queued { subject, event, series, last } = queued;
    let _turn = cluster.event_turns.acquire().await;
    let path = format!("/api/v1/namespaces/{}/events", subject.namespace.as_deref().unwrap_or("default"));
    // A name holds 253 characters, and a pod's may already have as many.
    let stem = subject.name[..subject.name.floor_char_boundary(230)].trim_end_matches(['-', '.']);
    let name = format!("{stem}.{:x}", series.first.as_nanosecond() + i128::from(series.fingerprint % 1000));
    if series.count > 1 {
        let patch = json!([
            {"op": "add", "path": "/count", "value": series.count},
            {"op": "add", "path": "/lastTimestamp", "value": Time(*last)},
        ]);
        match cluster.write(Method::PATCH, &format!("{path}/{name}"), patch.to_string().into()).await {
            Err(error) if status_code(&error) == Some(404) => {}
            other => return other.map(drop),
        }
    }
    let whole = core::Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: (subject.kind != "Node").then(|| "v1".into()),
            kind: Some(subject.kind.into()),
            namespace: subject.namespace.clone(),
            name: Some(subject.name.clone()),
            uid: Some(subject.uid.to_string()),
            field_path: event.field_path.clone(),
            resource_version: None,
        },
        type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(event.reason.clone()),
        message: Some(event.message.clone()),
        count: Some(series.count),
        first_timestamp: Some(Time(series.first)),
        last_timestamp: Some(Time(*last)),
        source: Some(EventSource { component: Some("kubelet".into()), host: Some(node.into()) }),
        reporting_component: Some("kubelet".into()),
        reporting_instance: Some(node.into()),
        ..core::Event::default()
    };
    cluster.write(Method::POST, &path, serde_json::to_vec(&whole).map_err(kube::Error::SerdeError)?).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn repeats_are_counted_and_a_flood_of_one_type_leaves_room_for_the_other() {
        let recorder = Recorder::default();
        let record = |warning| {
            let subject = Subject { kind: "Pod", namespace: Some("ns".into()), name: "pod".into(), uid: "uid".into() };
            recorder.record(
                subject.into(),
                Event { warning, reason: format!("{warning}"), message: "m".into(), field_path: None },
            );
        };
        for _ in 0..100 {
            record(false);
        }
        record(true);
        let sent: Vec<_> =
            std::iter::from_fn(|| recorder.next()).map(|queued| (queued.event.warning, queued.series.count)).collect();
        assert_eq!(sent, [(true, 1)].into_iter().chain((1..=25).map(|count| (false, count))).collect::<Vec<_>>());
    }
}
