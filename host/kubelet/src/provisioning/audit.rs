//! Reports the provider's volumes that have no PersistentVolume, since they may be billed.

use std::time::Duration;

use davit_lifecycle::Event;
use davit_lifecycle::provisioning::orphans;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::host::Host;

/// Only a crash or a person makes an orphan, so one search serves for this many sweeps.
const SWEEPS_APART: u32 = 10;
/// Whatever tenants do to their claims, the backend is not asked more often than this.
const LEAST_APART: Duration = Duration::from_secs(5);
const MOST_NAMED: usize = 20;

pub(super) async fn run(host: &Host<'_>, wanted: &Notify) {
    let node = host.node;
    let mut reported = Vec::new();
    loop {
        node.until_holds_lease().await;
        let mut pause = node.config().sweep_interval;
        let makes_volumes = host.backend.info().borrow().capabilities.volumes;
        let found = if makes_volumes { orphans(host, |name| host.is_known(name)).await } else { Ok(Vec::new()) };
        match found {
            Ok(found) => {
                report(host, &found, found != reported);
                reported = found;
                pause = pause.saturating_mul(SWEEPS_APART);
            }
            Err(error) => node.errors.note(format!("cannot look for volumes with no owner: {}", error.message)),
        }
        sleep(LEAST_APART).await;
        let _ = timeout(pause.saturating_sub(LEAST_APART), wanted.notified()).await;
    }
}

/// The event is repeated so that it does not expire.
fn report(host: &Host<'_>, orphans: &[String], is_news: bool) {
    if orphans.is_empty() {
        return;
    }
    let named = orphans[..orphans.len().min(MOST_NAMED)].join(", ");
    let more = if orphans.len() > MOST_NAMED { " and more" } else { "" };
    let message = format!(
        "the backend keeps volumes that have no PersistentVolume: {named}{more}; \
         delete them there, or write a PersistentVolume for each"
    );
    if is_news {
        host.node.errors.note(message.clone());
    }
    host.node.record_node_event(Event::warning("OrphanedVolumes", message));
}
