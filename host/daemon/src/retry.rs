//! Trying again what was refused, without filling the log.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST_WAIT: Duration = Duration::from_secs(5);

pub struct Retry {
    waits: ExponentialBackoff,
    last_reason: String,
}

impl Retry {
    /// For an edit or a swap, which an operator is waiting for.
    pub fn for_change() -> Self {
        Self::up_to(Duration::from_secs(30))
    }

    /// For a node that the cluster refuses. There may be thousands, each of which costs the API server requests.
    pub fn for_node() -> Self {
        Self::up_to(Duration::from_secs(300))
    }

    fn up_to(longest: Duration) -> Self {
        let waits = ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_max_delay(longest).without_max_times();
        Self { waits: waits.build(), last_reason: String::new() }
    }

    /// Whether the reason differs from the last one.
    pub fn is_new_reason(&mut self, reason: &str) -> bool {
        std::mem::replace(&mut self.last_reason, reason.to_owned()) != reason
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.waits.next().unwrap_or(FIRST_WAIT)).await;
    }
}
