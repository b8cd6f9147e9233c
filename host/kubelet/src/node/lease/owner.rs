//! Keeping the Lease, and releasing it.

use std::time::Duration;

use davit_lifecycle::{LeaseHolder, RENEW_EVERY};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::client::{LeaseClient, OWNER, OWNER_PROCESS, SUCCESSOR, view_of};
use crate::requests::{describe, status_code};

const RETRY_AFTER: Duration = Duration::from_millis(500);
const RENEW_WITHIN: Duration = Duration::from_secs(4);
/// Keeps the renewals of many nodes from falling together.
const JITTER: f64 = 0.04;

enum Renewal {
    Kept,
    /// Another replica has owned the node since the Lease was read.
    Lost,
}

impl LeaseClient<'_> {
    /// Renews until `served`, then releases. Cancels `ending` if another replica has taken the node or asked for it.
    pub async fn hold(&self, lease: Lease, ending: &CancellationToken, served: &CancellationToken) {
        let was_lost = served.run_until_cancelled(self.renew_until_lost(lease, ending)).await.is_some();
        self.node.lease.send_modify(LeaseHolder::give_up);
        if was_lost {
            tracing::warn!("another replica has taken this node; standing by");
            ending.cancel();
        } else {
            // If this fails the Lease expires, which is only slower.
            let _ = timeout(RENEW_WITHIN, Box::pin(self.release())).await;
        }
    }

    async fn renew_until_lost(&self, mut lease: Lease, ending: &CancellationToken) {
        let mut views = self.node.view.subscribe();
        let mut due = Instant::now() + RENEW_EVERY;
        loop {
            // A Node that was made anew has a new UID, which the Lease must name at once.
            let node_uid = lease.owner_references().first().map(|owner| owner.uid.clone());
            tokio::select! {
                () = sleep_until(due) => {}
                _ = views.wait_for(|view| view.uid.is_some() && view.uid != node_uid) => {}
            }

            let turn = self.node.cluster.renewal_turns.acquire().await;
            let started = Instant::now();
            let renewal = self.try_to_renew(&mut lease).await;
            drop(turn);
            due = match renewal {
                Ok(Renewal::Kept) => started + RENEW_EVERY.mul_f64(1.0 - JITTER * fastrand::f64()),
                Ok(Renewal::Lost) => return,
                Err(error) => {
                    self.note_failure(format!("cannot renew the node's Lease: {}", describe(&error)));
                    // A server that refuses this replica is not away, and may well be serving a successor.
                    if !matches!(status_code(&error), Some(401 | 403)) {
                        self.node.lease.send_modify(|holder| holder.renewal_failed(started - self.node.epoch));
                    }
                    sleep(RETRY_AFTER).await;
                    Instant::now()
                }
            };
            if let Some(successor) = lease.annotations().get(SUCCESSOR).filter(|_| !ending.is_cancelled()) {
                tracing::info!("handing this node to the replica at {successor}, which has fewer");
                ending.cancel();
            }
        }
    }

    async fn try_to_renew(&self, lease: &mut Lease) -> kube::Result<Renewal> {
        let renewal = timeout(RENEW_WITHIN, Box::pin(self.renew_or_reread(lease))).await;
        renewal.map_err(|_| kube::Error::Service("timed out".into()))?
    }

    async fn renew_or_reread(&self, lease: &mut Lease) -> kube::Result<Renewal> {
        *lease = match self.renew(lease.clone()).await {
            Ok(renewed) => renewed,
            Err(error) if matches!(status_code(&error), Some(404 | 409)) => {
                let found = self.read().await?;
                // A Lease that is missing cannot show who had it while this replica was not looking.
                if !found.as_ref().map_or(self.node.holds_lease(), |found| self.is_mine(found)) {
                    return Ok(Renewal::Lost);
                }
                self.renew(found.unwrap_or_default()).await?
            }
            Err(error) => return Err(error),
        };
        Ok(Renewal::Kept)
    }

    fn is_mine(&self, lease: &Lease) -> bool {
        view_of(lease).owner.as_ref() == Some(&self.me)
    }

    async fn release(&self) -> kube::Result<()> {
        while let Some(mut lease) = self.read().await?.filter(|lease| self.is_mine(lease)) {
            lease.annotations_mut().retain(|key, _| key != OWNER && key != OWNER_PROCESS);
            match self.write(&lease).await {
                // A standby has just left a note.
                Err(error) if status_code(&error) == Some(409) => {}
                written => return written.map(drop),
            }
        }
        Ok(())
    }
}
