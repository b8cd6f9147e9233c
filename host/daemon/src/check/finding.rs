//! One line of what `davit check` prints.

use anyhow::Result;
use davit_config::text::describe;

pub struct Finding {
    /// What was tried.
    pub subject: &'static str,
    pub verdict: Verdict,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Ok,
    /// It works, and is probably not what the operator wants.
    Warning,
    Failure,
}

impl Finding {
    pub(super) fn of(subject: &'static str, outcome: Result<String>) -> Self {
        match outcome {
            Ok(text) => Self { subject, verdict: Verdict::Ok, text },
            Err(error) => Self::failure(subject, describe(&error)),
        }
    }

    pub(super) fn warning(subject: &'static str, text: String) -> Self {
        Self { subject, verdict: Verdict::Warning, text }
    }

    pub(super) fn failure(subject: &'static str, text: String) -> Self {
        Self { subject, verdict: Verdict::Failure, text }
    }
}
