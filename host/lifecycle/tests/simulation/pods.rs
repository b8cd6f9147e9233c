//! A replica's pod watch, and its workers.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_lifecycle::{Allowances, Arrival, Gate, Inbox, Input, Machine, NodeFacts, PodExt, Usage, Verdict};
use davit_model::ProviderInfo;
use k8s_openapi::api::core::v1::Pod;

use crate::api::Change;
use crate::worker::Worker;
use crate::world::{PodManager, World};

/// The node takes pods of this namespace alone.
pub const NAMESPACE: &str = "ns";

fn judge(pod: &Pod, provider: &ProviderInfo) -> Verdict {
    let gate = Gate {
        pressure: Default::default(),
        name: "node",
        os: "linux",
        labels: &BTreeMap::new(),
        taints: &[],
        allocatable: &BTreeMap::new(),
        advertised: &[],
        namespaces: Some(&[NAMESPACE.to_owned()]),
        allow: Allowances::default(),
        tokens: false,
        provider,
    };
    gate.admit(pod, &Usage::default())
}

impl World {
    fn uids(&self, replica: usize) -> Vec<String> {
        self.replicas[replica].pods.iter().flat_map(|pods| pods.workers.keys().cloned()).collect()
    }

    pub fn expire_watch(&mut self, replica: usize) {
        if let Some(pods) = self.replicas[replica].pods.as_mut().filter(|pods| !pods.is_fetching) {
            pods.cursor = None;
        }
    }

    pub fn swap(&mut self, replica: usize) {
        let Some(pods) = self.replicas[replica].pods.as_mut() else { return };
        let provider = Arc::new(ProviderInfo::clone(&pods.facts.provider));
        let facts = Arc::new(NodeFacts { provider, ..NodeFacts::clone(&pods.facts) });
        pods.facts = facts.clone();
        for uid in self.uids(replica) {
            let verdict = self.api.pods.get(&uid).map(|pod| Box::new(judge(pod, &facts.provider)));
            self.send(replica, &uid, |inbox| {
                inbox.node = Some(facts.clone());
                inbox.verdict = verdict;
                inbox.workload_changed = true;
            });
        }
    }

    /// Starts a list, or the delivery of the next change, for each replica that is behind.
    pub fn wake_watches(&mut self) {
        if self.now < self.outages.api_away.max(self.outages.watches_silent) {
            return;
        }
        for replica in 0..self.replicas.len() {
            let head = self.api.log.len();
            let is_behind = |pods: &&mut PodManager| !pods.is_fetching && pods.cursor != Some(head);
            let Some(pods) = self.replicas[replica].pods.as_mut().filter(is_behind) else { continue };
            pods.is_fetching = true;
            let (changes, arrival, seen) = match pods.cursor {
                Some(cursor) => (vec![self.api.log[cursor].clone()], Arrival::New, cursor + 1),
                None => (self.list(replica), Arrival::Found, head),
            };
            let delay = self.latency();
            self.on(replica, delay, move |world| {
                for change in changes {
                    world.dispatch(replica, change, arrival);
                }
                let pods = world.replicas[replica].pods.as_mut().unwrap();
                (pods.cursor, pods.is_fetching) = (Some(seen), false);
            });
        }
    }

    fn list(&self, replica: usize) -> Vec<Change> {
        let gone = self.uids(replica).into_iter().filter(|uid| !self.api.pods.contains_key(uid));
        gone.map(Change::Deleted).chain(self.api.pods.values().cloned().map(Change::Applied)).collect()
    }

    fn dispatch(&mut self, replica: usize, change: Change, arrival: Arrival) {
        match change {
            Change::Deleted(uid) => self.send(replica, &uid, |inbox| inbox.pod_deleted = true),
            Change::Applied(pod) => {
                let (uid, now) = (pod.pod_uid().to_owned(), self.backend.clock.now(self.now));
                let PodManager { facts, workers, .. } = self.replicas[replica].pods.as_mut().unwrap();
                workers.entry(uid.clone()).or_insert_with(|| {
                    let verdict = judge(&pod, &facts.provider);
                    Worker::new(Machine::new(pod.clone(), facts.clone(), arrival, verdict, now), now)
                });
                self.send(replica, &uid, |inbox| inbox.pod = Some(pod));
            }
        }
    }

    fn worker(&mut self, replica: usize, uid: &str) -> Option<&mut Worker> {
        self.replicas[replica].pods.as_mut()?.workers.get_mut(uid)
    }

    pub fn send(&mut self, replica: usize, uid: &str, write: impl FnOnce(&mut Inbox)) {
        if let Some(worker) = self.worker(replica, uid) {
            worker.send(write);
            self.wake(replica, uid);
        }
    }

    pub fn answer(&mut self, replica: usize, uid: &str, input: Input) {
        self.log(|| format!("r{replica} {uid} <- {:.200}", format!("{input:?}")));
        if let Some(worker) = self.worker(replica, uid) {
            worker.answer(input);
            self.wake(replica, uid);
        }
    }

    pub fn wake_all(&mut self, replica: usize) {
        for uid in self.uids(replica) {
            self.wake(replica, &uid);
        }
    }

    fn wake(&mut self, replica: usize, uid: &str) {
        let (now, authority) = (self.backend.clock.now(self.now), self.authority(replica));
        let Some(worker) = self.worker(replica, uid) else { return };
        let progress = worker.run(now, authority);
        if progress.has_ended {
            self.replicas[replica].pods.as_mut().unwrap().workers.remove(uid);
        } else if let Some(alarm) = progress.wake_at.filter(|at| worker.alarm.replace(*at) != Some(*at)) {
            let uid = uid.to_owned();
            self.on(replica, alarm - self.now, move |world| world.wake(replica, &uid));
        }
        for request in progress.requests {
            self.carry_out(replica, request);
        }
    }
}
