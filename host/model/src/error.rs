use crate::{Error, ErrorKind};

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
