//! Errors that cross the sandbox.

use serde::{Deserialize, Serialize};

/// Tells the host what to do next. Every kind but `UnknownOutcome` promises that nothing was started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Invalid,
    Unsupported,
    NoCapacity,
    Throttled,
    Unavailable,
    Denied,
    UnknownOutcome,
}

/// A provider's failure. Absence is an answer, never an error.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub reason: String,
    pub message: String,
    pub retry_after_ms: Option<u32>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, reason: String::new(), message: message.into(), retry_after_ms: None }
    }

    #[must_use]
    pub fn with_reason(mut self, reason: impl Into<String>) -> Self {
        self.reason = reason.into();
        self
    }

    /// Whether the same request would be refused again.
    pub fn is_permanent(&self) -> bool {
        matches!(self.kind, ErrorKind::Invalid | ErrorKind::Unsupported)
    }
}
