//! The result of each check.

use anyhow::Result;

/// How a check ended, if it did not fail.
pub enum Verdict {
    Kept,
    /// With the reason why it cannot be tried on this provider.
    Unchecked(String),
}

/// Hears of each check as it ends.
pub trait Reporter {
    fn add(&mut self, promise: &str, verdict: Result<Verdict>) -> Result<()>;
}
