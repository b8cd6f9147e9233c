//! A replica's life: starting, and taking and keeping the Lease.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use davit_lifecycle::{Claim, LeaseHolder, LeaseView, NodeFacts, RENEW_EVERY, ReplicaId};

use crate::clock::Millis;
use crate::invariants::Guard;
use crate::world::{PodManager, Replica, Server, World};

const RETRY_AFTER: Millis = 500;

fn in_millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap()
}

/// How the IDs of one boot of one machine begin.
fn process_prefix(replica: usize, boots: u32) -> String {
    format!("{replica}/{boots}/")
}

impl World {
    pub fn new_process(&self, replica: usize, boots: u32, life: u32) -> Replica {
        let address = if self.twins { "twin".into() } else { replica.to_string() };
        let id = ReplicaId { address, process: Some(format!("{}{life}", process_prefix(replica, boots))) };
        Replica { life, boots, paused_until: 0, lease: LeaseHolder::new(id), pods: None }
    }

    /// Forgets everything, and starts again after `delay`.
    pub fn restart(&mut self, replica: usize, delay: Millis) {
        self.log(|| format!("r{replica} starts in {delay}"));
        let Replica { life, boots, .. } = self.replicas[replica];
        self.replicas[replica] = self.new_process(replica, boots, life + 1);
        self.tend_lease_in(replica, delay);
    }

    fn tend_lease_in(&mut self, replica: usize, delay: Millis) {
        self.on(replica, delay, move |world| {
            let sent = world.elapsed();
            let read = |world: &mut World| world.api.lease.clone();
            world.request(replica, Server::Api, read, move |world, lease| match lease {
                Ok(lease) => world.consider_lease(replica, lease),
                Err(_) => {
                    world.replicas[replica].lease.read_failed();
                    world.lease_request_failed(replica, sent);
                }
            });
        });
    }

    fn consider_lease(&mut self, replica: usize, read: LeaseView) {
        let (now, trusts_address) = (self.elapsed(), self.without == Some(Guard::ProcessId));
        let me = &mut self.replicas[replica];
        if me.pods.is_some() && read.owner.as_ref() != Some(me.lease.id()) {
            return self.restart(replica, 0);
        }
        let prefix = process_prefix(replica, me.boots);
        let has_ended = |owner: &ReplicaId| trusts_address || owner.process.as_ref().unwrap().starts_with(&prefix);
        if let Claim::NotBefore(at) = me.lease.consider(&read, now, has_ended) {
            return self.tend_lease_in(replica, in_millis(at - now).min(6000));
        }

        let renewed =
            LeaseView { owner: Some(me.lease.id().clone()), renewal: format!("{replica}@{now:?}"), successor: None };
        let write = move |world: &mut World| (world.api.lease == read).then(|| world.api.lease = renewed);
        self.request(replica, Server::Api, write, move |world, written| match written {
            Ok(Some(())) => {
                world.replicas[replica].lease.renewed(now);
                world.serve(replica);
                world.tend_lease_in(replica, in_millis(RENEW_EVERY));
            }
            Ok(None) => world.tend_lease_in(replica, RETRY_AFTER),
            Err(_) => world.lease_request_failed(replica, now),
        });
    }

    fn lease_request_failed(&mut self, replica: usize, sent: Duration) {
        let before = self.authority(replica);
        if self.replicas[replica].pods.is_some() {
            self.replicas[replica].lease.renewal_failed(sent);
        }
        if self.authority(replica) > before {
            self.wake_all(replica);
        }
        self.tend_lease_in(replica, RETRY_AFTER);
    }

    fn serve(&mut self, replica: usize) {
        if self.replicas[replica].pods.is_some() {
            return self.wake_all(replica);
        }
        self.log(|| format!("r{replica} owns the node"));
        let mut provider = self.backend.kind.provider();
        provider.profile.deduplicates |= self.without == Some(Guard::Intent);
        let facts = NodeFacts { ip: "10.0.0.1".into(), provider: Arc::new(provider), owner_id: self.random.u32(..) };
        self.replicas[replica].pods =
            Some(PodManager { facts: Arc::new(facts), workers: BTreeMap::new(), cursor: None, is_fetching: false });
        self.on(replica, 100, move |world| world.sweep(replica));
    }
}
