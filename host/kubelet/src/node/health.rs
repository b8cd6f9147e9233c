//! Asks the provider whether its backend is usable, and for the labels and taints that follow from it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use davit_backend::Backend;
use davit_model::{Error, ErrorKind, Health, NodePlacement};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::context::NodeContext;

const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Default, Clone, PartialEq)]
pub(super) struct BackendHealth {
    /// The last good answer, kept through an outage.
    pub last_good: Option<Health>,
    pub failure: Option<Error>,
    /// The last good answer, if there has been one.
    pub placement: Option<NodePlacement>,
}

/// How often to check.
struct Schedule {
    usual: Duration,
    /// The least pause, even if a failed call asks for a check.
    least: Duration,
    longest_retry: Duration,
}

const OFTEN: Schedule =
    Schedule { usual: Duration::from_secs(10), least: Duration::from_secs(1), longest_retry: Duration::from_secs(5) };
/// For a backend whose reads are rationed.
const SPARINGLY: Schedule =
    Schedule { usual: Duration::from_secs(60), least: Duration::from_secs(10), longest_retry: Duration::from_secs(10) };

impl Schedule {
    fn retries(&self) -> ExponentialBackoff {
        let retries = ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(self.longest_retry);
        retries.without_max_times().build()
    }
}

pub(super) async fn run(node: &NodeContext, backend: &dyn Backend, published: watch::Sender<BackendHealth>) {
    let mut providers = backend.info();
    // Some while checks are failing.
    let mut retries: Option<ExponentialBackoff> = None;
    loop {
        let is_rationed = providers.borrow_and_update().profile.polling.per_minute > 0;
        let schedule = if is_rationed { SPARINGLY } else { OFTEN };
        let mut health = published.borrow().clone();
        let asking = async {
            let answer = backend.check().await;
            // Some labels need no backend, and matter most while the Node is NotReady.
            let is_due = answer.is_ok() || health.placement.is_none();
            (answer, if is_due { Some(backend.placement().await) } else { None })
        };
        let (answer, placement) = tokio::select! {
            answers = asking => answers,
            // The component that hangs may be the one that was replaced.
            Ok(()) = providers.changed() => continue,
        };

        match placement {
            Some(Ok(placement)) => health.placement = Some(placement),
            Some(Err(error)) if answer.is_ok() && error.kind != ErrorKind::Throttled => {
                node.errors.note(format!("cannot read the provider's labels and taints: {}", error.message));
            }
            _ => {}
        }
        let mut pause = schedule.usual;
        match answer {
            Ok(good) => {
                (health.last_good, health.failure) = (Some(good), None);
                retries = None;
            }
            Err(error) if error.kind == ErrorKind::Throttled && health.last_good.is_some() => {}
            Err(error) => {
                node.errors.note(format!("the backend is not usable: {}", error.message));
                // One failure of a backend that was working is no outage.
                if retries.is_some() || health.last_good.is_none() {
                    health.failure = Some(error);
                }
                pause = retries.get_or_insert_with(|| schedule.retries()).next().unwrap_or(schedule.longest_retry);
            }
        }
        if health != *published.borrow() {
            published.send_replace(health);
        }

        let asked_for = async {
            sleep(schedule.least).await;
            node.health_check_wanted.notified().await;
        };
        tokio::select! {
            () = sleep(pause) => {}
            () = asked_for => {}
            Ok(()) = providers.changed() => {}
        }
    }
}
