//! Errors that tell the provider what to do next.

use std::{fmt, io};

use davit_slurm_protocol::login::{Failure, FailureKind};

/// Travels inside an `anyhow::Error`.
#[derive(Debug)]
struct Classified(Failure);

impl fmt::Display for Classified {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for Classified {}

pub fn error(kind: FailureKind, reason: &str, message: impl Into<String>) -> anyhow::Error {
    Classified(Failure { kind, reason: reason.into(), message: message.into() }).into()
}

/// Something that may pass, with the reason for which a container waits meanwhile.
pub fn waiting(reason: &str, message: impl Into<String>) -> anyhow::Error {
    error(FailureKind::Unavailable, reason, message)
}

pub fn describe(error: &anyhow::Error) -> Failure {
    let message = format!("{error:#}");
    if let Some(Classified(failure)) = error.downcast_ref() {
        return Failure { message, ..failure.clone() };
    }
    let is_full = |error: &io::Error| matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_full) {
        let message =
            format!("{message}. The account's disk or quota is full: free some space, or delete finished pods");
        return Failure { kind: FailureKind::NoCapacity, reason: "QuotaExceeded".into(), message };
    }
    Failure { kind: FailureKind::Unavailable, reason: String::new(), message }
}
