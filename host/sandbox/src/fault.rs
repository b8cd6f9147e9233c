//! How a guest can fail, as opposed to answering with an error.

use davit_model::text;
use wasmtime::Trap;

/// Why a call gave no usable answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it does not export that interface")]
    NotExported,
    #[error("it computed for more than {0} ms (limits.cpu_ms)")]
    Cpu(u32),
    #[error("it did not answer within {0} s")]
    Timeout(u32),
    #[error("it needed more than {mebibytes} MiB of memory ({limit})")]
    Memory { mebibytes: u32, limit: &'static str },
    #[error("it overflowed its stack")]
    Stack,
    #[error("it trapped: {0}")]
    Trap(String),
    #[error("its answer makes no sense: {0}")]
    Nonsense(String),
}

impl Fault {
    pub fn label(&self) -> &'static str {
        match self {
            Self::NotExported => "not-exported",
            Self::Cpu(_) => "cpu",
            Self::Timeout(_) => "timeout",
            Self::Memory { .. } => "memory",
            Self::Stack => "stack",
            Self::Trap(_) => "trap",
            Self::Nonsense(_) => "nonsense",
        }
    }

    pub fn of(error: &wasmtime::Error) -> Self {
        if let Some(fault) = error.downcast_ref::<Self>() {
            return fault.clone();
        }
        tracing::debug!("a guest trapped: {error:?}");
        match error.downcast_ref::<Trap>() {
            Some(Trap::StackOverflow) => Self::Stack,
            Some(Trap::UnreachableCodeReached) => Self::Trap("it panicked or aborted".into()),
            _ => Self::Trap(text::line(&error.root_cause().to_string(), 300)),
        }
    }
}
