//! The result of each check.

use anyhow::Result;

/// How a check ended, if it did not fail.
pub enum Verdict {
    Kept,
    /// With the reason why it cannot be tried on this provider.
    Unchecked(String),
}

/// Hears of the plan, and of each check as it ends.
pub trait Reporter {
    /// Hears what the checks will create, before they do. An error calls them off.
    fn agree(&mut self, plan: &str) -> impl Future<Output = Result<()>>;
    fn add(&mut self, promise: &str, verdict: Result<Verdict>) -> Result<()>;
}
