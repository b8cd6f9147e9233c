//! The node's Lease: a heartbeat to Kubernetes, and the title of ownership among replicas.
//!
//! `holderIdentity` is the node's name, as a kubelet's is; the owning replica is in an annotation. Nothing here waits
//! on a provider.

use std::time::Duration;

use anyhow::bail;
use davit_lifecycle::{Claim, LeaseView, RENEW_EVERY};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Node;
use crate::cluster::{describe, status_code, timely};
use crate::watching::watch_one;

const OWNER: &str = "davit.dev/owner";
const SUCCESSOR: &str = "davit.dev/successor";
const DURATION_SECONDS: i32 = 40;
/// A node's own identity may not watch Leases, so a standby that has only that polls.
const POLL_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const RENEW_WITHIN: Duration = Duration::from_secs(4);

fn api(node: &Node) -> Api<Lease> {
    Api::namespaced(node.cluster.client.clone(), "kube-node-lease")
}

fn view_of(lease: &Lease) -> LeaseView {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    LeaseView {
        owner: lease.annotations().get(OWNER).cloned(),
        successor: lease.annotations().get(SUCCESSOR).cloned(),
        renewal: renewed.map(|time| time.0.to_string()).unwrap_or_default(),
    }
}

/// Replaces the Lease if it is still as it was read, or creates it if it was missing.
async fn write(node: &Node, lease: &Lease) -> kube::Result<Lease> {
    let (api, params) = (api(node), PostParams::default());
    match lease.metadata.resource_version {
        Some(_) => timely(api.replace(&node.name, &params, lease)).await,
        None => timely(api.create(&params, lease)).await,
    }
}

async fn renew(node: &Node, mut lease: Lease) -> kube::Result<Lease> {
    let me = node.config().address();
    lease.metadata.name = Some(node.name.clone());
    lease.metadata.managed_fields = None;
    if lease.annotations_mut().insert(OWNER.into(), me.clone()).as_ref() != Some(&me) {
        lease.annotations_mut().remove(SUCCESSOR);
    }
    if let Some(uid) = node.view().uid.clone() {
        let owner = OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: node.name.clone(),
            uid,
            ..Default::default()
        };
        lease.metadata.owner_references = Some(vec![owner]);
    }
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(node.name.clone()),
        lease_duration_seconds: Some(DURATION_SECONDS),
        renew_time: Some(MicroTime(Timestamp::now())),
        ..LeaseSpec::default()
    });
    let sent = node.epoch.elapsed();
    let lease = write(node, &lease).await?;
    node.tenure.send_modify(|tenure| tenure.renewed(sent));
    node.replica.note(&node.name, Some(&me));
    Ok(lease)
}

/// Returns once this replica owns the node. With `first`, a refusal by the API server is final.
pub(super) async fn acquire(node: &Node, first: bool) -> anyhow::Result<Lease> {
    // Nothing is sent until the stream is polled, which a node with one replica never does.
    let mut changes = watch_one(api(node), &node.name);
    let mut standby = Standby { seen: LeaseView::default(), announced: false };
    let mut watching = false;
    loop {
        let wait = match standby.look(node).await {
            Ok(Ok(lease)) => return Ok(lease),
            Ok(Err(wait)) => wait,
            Err(error) if status_code(&error) == Some(409) => Duration::from_millis(50),
            Err(error) => {
                let message = format!("cannot take Lease kube-node-lease/{}: {}", node.name, describe(&error));
                if first && !standby.announced && matches!(status_code(&error), Some(401 | 403 | 422)) {
                    bail!("{message}; check the node's name, and that this identity may run it");
                }
                node.note_error(message);
                POLL_EVERY
            }
        };
        tokio::select! {
            () = sleep(if watching { wait } else { wait.min(POLL_EVERY) }) => {}
            Some(change) = changes.next() => watching = change.is_ok(),
        }
    }
}

struct Standby {
    seen: LeaseView,
    announced: bool,
}

impl Standby {
    /// The Lease if it was taken, or else how long to wait.
    async fn look(&mut self, node: &Node) -> kube::Result<Result<Lease, Duration>> {
        let found = timely(api(node).get_opt(&node.name)).await?;
        // Deleting the Node deletes its Lease, and that does not stop the owner.
        if let Some(lease) = &found {
            self.seen = view_of(lease);
        }
        let (now, mut claim) = (node.epoch.elapsed(), Claim::Now);
        node.tenure.send_if_modified(|tenure| {
            claim = tenure.consider(&self.seen, now);
            false
        });
        let Claim::NotBefore(at) = claim else { return renew(node, found.unwrap_or_default()).await.map(Ok) };
        node.replica.note(&node.name, self.seen.successor.as_deref().or(self.seen.owner.as_deref()));
        if let Some(owner) = &self.seen.owner {
            if !std::mem::replace(&mut self.announced, true) {
                tracing::info!(
                    "the replica at {owner} holds this node; standing by to take over when it stops renewing its Lease"
                );
            }
            let me = node.config().address();
            if let Some(mut lease) = found
                && self.seen.successor.is_none()
                && node.replica.should_ask_for(&node.name, owner, &me)
            {
                lease.annotations_mut().insert(SUCCESSOR.into(), me);
                write(node, &lease).await?;
            }
        }
        Ok(Err(at.saturating_sub(node.epoch.elapsed())))
    }
}

/// Renews until `served`, then releases. Cancels `ending` if another replica has taken the node or asked for it.
pub(super) async fn hold(node: &Node, mut lease: Lease, ending: &CancellationToken, served: &CancellationToken) {
    let me = node.config().address();
    let renewals = async {
        let mut views = node.view.subscribe();
        let mut due = Instant::now() + RENEW_EVERY;
        loop {
            let owned_by = lease.owner_references().first().map(|owner| owner.uid.clone());
            tokio::select! {
                () = sleep_until(due) => {}
                _ = views.wait_for(|view| view.uid.is_some() && view.uid != owned_by) => {}
            }
            let started = Instant::now();
            match timeout(RENEW_WITHIN, Box::pin(renew_or_reread(node, &mut lease, &me))).await {
                Ok(Ok(true)) => due = started + RENEW_EVERY.mul_f64(1.0 - 0.04 * fastrand::f64()),
                Ok(Ok(false)) => return,
                failed => {
                    let why = failed.ok().and_then(Result::err).map_or("timed out".into(), |error| describe(&error));
                    node.note_error(format!("cannot renew the node's Lease: {why}"));
                    sleep(RETRY_AFTER).await;
                    due = Instant::now();
                }
            }
            if let Some(successor) = lease.annotations().get(SUCCESSOR).filter(|_| !ending.is_cancelled()) {
                tracing::info!("handing this node to the replica at {successor}, which has fewer");
                ending.cancel();
            }
        }
    };
    let kept = served.run_until_cancelled(renewals).await.is_none();
    node.tenure.send_modify(|tenure| tenure.give_up());
    if kept {
        // If this fails the Lease expires, which is only slower.
        let _ = timeout(RENEW_WITHIN, Box::pin(release(node, &me))).await;
    } else {
        tracing::warn!("another replica has taken this node; standing by");
        ending.cancel();
    }
}

/// False if another replica has owned the node since `lease` was read.
async fn renew_or_reread(node: &Node, lease: &mut Lease, me: &str) -> kube::Result<bool> {
    match renew(node, lease.clone()).await {
        Err(error) if matches!(status_code(&error), Some(404 | 409)) => {}
        renewed => return renewed.map(|renewed| *lease = renewed).map(|()| true),
    }
    let found = timely(api(node).get_opt(&node.name)).await?;
    // A Lease that is missing cannot show who had it while this replica was not looking.
    let still_mine = found.as_ref().map_or(node.holds_lease(), |found| view_of(found).owner.as_deref() == Some(me));
    if still_mine {
        *lease = renew(node, found.unwrap_or_default()).await?;
    }
    Ok(still_mine)
}

async fn release(node: &Node, me: &str) -> kube::Result<()> {
    let mut lease = timely(api(node).get(&node.name)).await?;
    if lease.annotations_mut().remove(OWNER).as_deref() == Some(me) {
        write(node, &lease).await?;
    }
    Ok(())
}
