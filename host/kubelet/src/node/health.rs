//! Asks the provider whether its backend is usable.

use std::time::Duration;

use davit_backend::Backend;
use davit_model::{ErrorKind, Health};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Node;

const CHECK_EVERY: Duration = Duration::from_secs(10);
/// For a backend whose reads are rationed.
const CHECK_SPARINGLY_EVERY: Duration = Duration::from_secs(60);
const RECHECK_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Default, Clone, PartialEq)]
pub(super) struct Checked {
    /// The last good answer, kept through an outage.
    pub health: Option<Health>,
    pub failure: Option<String>,
}

pub(super) async fn run(node: &Node, backend: &dyn Backend, checked: watch::Sender<Checked>) {
    let mut provider = backend.info();
    let mut failures = 0_u32;
    loop {
        let rationed = provider.borrow_and_update().profile.polling.per_minute > 0;
        let answer = tokio::select! {
            answer = backend.check() => answer,
            // The component that hangs may be the one that was replaced.
            Ok(()) = provider.changed() => continue,
        };
        let mut next = checked.borrow().clone();
        let mut pause = if rationed { CHECK_SPARINGLY_EVERY } else { CHECK_EVERY };
        match answer {
            Ok(health) => (next, failures) = (Checked { health: Some(health), failure: None }, 0),
            Err(error) if error.kind == ErrorKind::Throttled && next.health.is_some() => {}
            Err(error) => {
                failures = failures.saturating_add(1);
                pause = (RECHECK_AFTER * failures).min(CHECK_EVERY / if rationed { 1 } else { 2 });
                node.note_error(format!("the backend is not usable: {}", error.message));
                // One failure of a backend that was working is no outage.
                if failures > 1 || next.health.is_none() {
                    next.failure = Some(error.message);
                }
            }
        }
        checked.send_if_modified(|known| std::mem::replace(known, next) != *known);
        let suspected = async {
            sleep(if rationed { CHECK_EVERY } else { RECHECK_AFTER }).await;
            node.suspicion.notified().await;
        };
        tokio::select! {
            () = sleep(pause) => {}
            () = suspected => {}
            Ok(()) = provider.changed() => {}
        }
    }
}
