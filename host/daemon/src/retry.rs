//! Trying again what was refused, without filling the log.

use std::time::Duration;

const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Retry {
    waited: Duration,
    reason: String,
}

impl Retry {
    /// Whether the reason differs from the last.
    pub fn is_news(&mut self, reason: &str) -> bool {
        std::mem::replace(&mut self.reason, reason.to_owned()) != reason
    }

    pub async fn wait(&mut self) {
        self.waited = (self.waited * 2).clamp(FIRST_WAIT, LONGEST_WAIT);
        tokio::time::sleep(self.waited).await;
    }
}
