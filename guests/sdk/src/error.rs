//! Making errors.

use crate::{Error, ErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! constructors {
    ($($name:ident: $kind:ident),+) => {
        $(
            #[doc = concat!("An error of kind [`ErrorKind::", stringify!($kind), "`].")]
            pub fn $name(message: impl Into<String>) -> Self {
                Self::new(ErrorKind::$kind, message)
            }
        )+
    };
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), reason: String::new(), retry_after_ms: None }
    }

    constructors!(
        invalid: Invalid,
        unsupported: Unsupported,
        no_capacity: NoCapacity,
        throttled: Throttled,
        unavailable: Unavailable,
        denied: Denied,
        unknown_outcome: UnknownOutcome
    );

    #[must_use]
    pub fn with_reason(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    #[must_use]
    pub fn with_retry_after_ms(self, delay: u32) -> Self {
        Self { retry_after_ms: Some(delay), ..self }
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(self, doing: impl std::fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }
}
