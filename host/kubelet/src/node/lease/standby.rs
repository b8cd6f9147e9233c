//! Waiting for the Lease, and taking it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::bail;
use davit_lifecycle::{Claim, LeaseHolder, LeaseView, ReplicaId};
use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::sleep;

use super::client::{LeaseClient, STANDBY, SUCCESSOR, view_of};
use crate::requests::{describe, status_code};
use crate::watching::states_of;

/// A node's own identity may not watch Leases, so a standby that has only that polls.
const POLL_EVERY: Duration = Duration::from_secs(1);
const RETRY_CONFLICT_AFTER: Duration = Duration::from_millis(50);
const SHUFFLE_WITHIN: Duration = Duration::from_secs(1);
const CLONE_MESSAGE: &str = "another machine runs this node at this same address, with a backend of its own, so this \
                             process will never take it over. Give this machine its own node name, and restart Davit";

#[derive(Default)]
struct Standby {
    /// Kept when the Lease is missing: deleting the Node deletes its Lease, and that does not stop the owner.
    last_seen: LeaseView,
    has_seen_an_owner: bool,
    /// What the watch has just brought, which saves reading it. A write that rests on an outdated one is refused.
    watched: Option<Box<Lease>>,
}

enum Attempt {
    Acquired(Box<Lease>),
    Wait(Duration),
    /// This machine is a clone of the owner's.
    Never,
}

impl LeaseClient<'_> {
    /// Returns once this replica owns the node. On the first try, a refusal by the API server is final.
    pub async fn acquire(&self, is_first_try: bool) -> anyhow::Result<Lease> {
        // Nothing is sent until the stream is polled, which a node with one replica never does.
        let mut changes = states_of(self.node.cluster.leases.of(&self.node.name));
        let mut standby = Standby::default();
        let mut is_watching = false;
        if self.node.cluster.claim_turns.available_permits() == 0 {
            // Replicas that start together then each take other nodes, and need not hand them over.
            sleep(SHUFFLE_WITHIN.mul_f64(fastrand::f64())).await;
        }
        loop {
            let wait = match self.try_to_acquire(&mut standby).await {
                Ok(Attempt::Acquired(lease)) => return Ok(*lease),
                Ok(Attempt::Wait(wait)) => wait,
                Ok(Attempt::Never) => {
                    self.note_failure(CLONE_MESSAGE.into());
                    std::future::pending().await
                }
                Err(error) if status_code(&error) == Some(409) => RETRY_CONFLICT_AFTER,
                Err(error) => {
                    let message = format!("cannot take Lease kube-node-lease/{}: {}", self.node.name, describe(&error));
                    let is_refused = matches!(status_code(&error), Some(401 | 403 | 422));
                    if is_refused && is_first_try && !standby.has_seen_an_owner {
                        bail!("{message}; check the node's name, and that this identity may run it");
                    }
                    self.note_failure(message);
                    POLL_EVERY
                }
            };
            // A predecessor at this address may be about to end, which no change of the Lease would show.
            let awaits_predecessor = standby.last_seen.owner.as_ref().is_some_and(|it| it.address == self.me.address);
            tokio::select! {
                () = sleep(if is_watching && !awaits_predecessor { wait } else { wait.min(POLL_EVERY) }) => {}
                Some(change) = changes.next() => {
                    is_watching = change.is_ok();
                    standby.watched = change.ok().flatten().map(Box::new);
                }
            }
        }
    }

    async fn try_to_acquire(&self, standby: &mut Standby) -> kube::Result<Attempt> {
        let turns = &self.node.cluster.claim_turns;
        let (found, turn) = match standby.watched.take() {
            Some(lease) => (Some(*lease), None),
            None => {
                let failures = &self.node.cluster.failed_lease_reads;
                let failures_before = failures.load(Ordering::Relaxed);
                let turn = turns.acquire().await;
                let found = self.read().await;
                // The reads that this one waited for show an outage as well as its own would have.
                let is_outage = found.as_ref().is_err_and(|error| !matches!(status_code(error), Some(400..500)));
                let failures_since = failures.fetch_add(is_outage.into(), Ordering::Relaxed) - failures_before;
                if found.is_err() || failures_since > 0 {
                    self.node.lease.send_modify(LeaseHolder::read_failed);
                }
                (found?, Some(turn))
            }
        };
        if let Some(lease) = found.as_ref().map(view_of) {
            if self.shows_a_living_clone(&standby.last_seen, &lease) {
                return Ok(Attempt::Never);
            }
            standby.last_seen = lease;
        }
        let Claim::NotBefore(due) = self.consider(&standby.last_seen) else {
            let _turn = match turn {
                Some(turn) => turn,
                None => turns.acquire().await,
            };
            let lease = self.renew(found.unwrap_or_default()).await?;
            return Ok(Attempt::Acquired(Box::new(lease)));
        };
        *self.node.lease_error.lock() = None;

        let LeaseView { owner, successor, .. } = &standby.last_seen;
        let next_owner = successor.as_ref().or(owner.as_ref().map(|owner| &owner.address));
        self.replica.note_owner(&self.node.name, next_owner.map(String::as_str));
        if let Some(owner) = owner {
            if !standby.has_seen_an_owner {
                standby.has_seen_an_owner = true;
                self.announce(owner);
            }
            if let Some(lease) = found {
                self.leave_notes(lease, owner).await?;
            }
        }
        Ok(Attempt::Wait(due.saturating_sub(self.node.epoch.elapsed())))
    }

    /// Whether the owner has this replica's address and has just renewed from another machine. A local backend here then
    /// has none of the node's workloads, so taking over would lose them or run them twice.
    fn shows_a_living_clone(&self, before: &LeaseView, now: &LeaseView) -> bool {
        let has_renewed = before.owner == now.owner && before.renewal != now.renewal;
        let is_clone =
            |owner: &ReplicaId| owner.address == self.me.address && self.replica.is_on_another_machine(owner);
        has_renewed && self.backend_is_local() && now.owner.as_ref().is_some_and(is_clone)
    }

    fn consider(&self, lease: &LeaseView) -> Claim {
        let mut claim = Claim::Now;
        // Looking changes nobody's authority, so nobody is woken.
        self.node.lease.send_if_modified(|holder| {
            claim = holder.consider(lease, self.node.epoch.elapsed(), |owner| self.replica.has_outlived(owner));
            false
        });
        claim
    }

    fn announce(&self, owner: &ReplicaId) {
        let address = &owner.address;
        if *address == self.me.address {
            self.node.errors.note(format!(
                "the Lease names another process with this one's address, {address}; standing by until it stops \
                 renewing. That is brief after a reboot. If it lasts, this machine is a clone and needs its own node name"
            ));
        } else {
            tracing::info!(
                "the replica at {address} holds this node; standing by to take over when it stops renewing its Lease"
            );
        }
    }

    /// Writes into the Lease what the owner should know of this standby, if there is anything.
    async fn leave_notes(&self, mut lease: Lease, owner: &ReplicaId) -> kube::Result<()> {
        let annotations = lease.annotations_mut();
        let count_before = annotations.len();
        if !annotations.contains_key(SUCCESSOR)
            && self.replica.should_ask_for(&self.node.name, &owner.address, &self.me.address)
        {
            annotations.insert(SUCCESSOR.into(), self.me.address.clone());
        }
        if self.backend_is_local() {
            annotations.entry(STANDBY.into()).or_insert_with(|| self.me.process.clone().unwrap_or_default());
        }
        if annotations.len() > count_before {
            self.write(&lease).await?;
        }
        Ok(())
    }
}
