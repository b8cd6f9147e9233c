//! How much memory resolving one pod may take. A small pod can name one large key thousands of times.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const MAX_BYTES: usize = 16 << 20;
/// About what a file or a variable takes besides its name and content.
const ENTRY_OVERHEAD_BYTES: usize = 64;

pub(crate) struct ByteBudget {
    limit: usize,
    used: AtomicUsize,
}

impl Default for ByteBudget {
    fn default() -> Self {
        Self::new(MAX_BYTES)
    }
}

impl ByteBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0) }
    }

    /// Counts one file or variable.
    pub(super) fn charge(&self, bytes: usize) -> Result<(), String> {
        self.used.fetch_add(bytes + ENTRY_OVERHEAD_BYTES, Relaxed);
        self.check()
    }

    pub fn is_exceeded(&self) -> bool {
        self.used.load(Relaxed) > self.limit
    }

    pub fn check(&self) -> Result<(), String> {
        if !self.is_exceeded() {
            return Ok(());
        }
        Err(format!(
            "the pod's files and environment variables come to more than {} MiB, with a key counted each time it is \
             used; name each key once, or put the data in an image",
            self.limit >> 20
        ))
    }
}
