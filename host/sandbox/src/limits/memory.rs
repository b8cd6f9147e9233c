//! Memory, counted for the call, its node and the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wasmtime::ResourceLimiter;

use crate::call::Fault;
use crate::config::{MIB, mebibytes};
use crate::scope::Scope;

/// Each call has this much outside the shared accounts, so that a hoarder cannot fail its neighbours' small calls.
const OWN_BYTES: usize = 4 * MIB;

#[derive(Default)]
pub(crate) struct MemoryPool(AtomicUsize);

impl MemoryPool {
    fn take(&self, bytes: usize, limit: usize) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|&sum| sum <= limit)).is_ok()
    }

    fn give_back(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }
}

/// Memory that is held for one call, until this is dropped.
pub(crate) struct CallMemory {
    scope: Arc<Scope>,
    used: usize,
}

impl CallMemory {
    pub fn new(scope: Arc<Scope>) -> Self {
        Self { scope, used: 0 }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        let (limits, process) = (&self.scope.limits, &self.scope.sandbox.0);
        let total = self.used.saturating_add(bytes);
        if total > mebibytes(limits.memory_mib) {
            return Err(Fault::Memory { mebibytes: limits.memory_mib.get(), limit: "limits.memory_mib" });
        }
        let shared = total.saturating_sub(OWN_BYTES) - self.used.saturating_sub(OWN_BYTES);
        if shared > 0 {
            if !self.scope.usage.memory.take(shared, mebibytes(limits.node_memory_mib)) {
                return Err(Fault::Memory { mebibytes: limits.node_memory_mib.get(), limit: "limits.node_memory_mib" });
            }
            if !process.memory.take(shared, mebibytes(process.budget.memory_mib)) {
                self.scope.usage.memory.give_back(shared);
                return Err(Fault::Memory { mebibytes: process.budget.memory_mib.get(), limit: "budget.memory_mib" });
            }
        }
        self.used = total;
        Ok(())
    }
}

impl Drop for CallMemory {
    fn drop(&mut self) {
        let shared = self.used.saturating_sub(OWN_BYTES);
        self.scope.usage.memory.give_back(shared);
        self.scope.sandbox.0.memory.give_back(shared);
    }
}

/// A refusal ends the call, which names the limit better than a guest's own abort would.
impl ResourceLimiter for CallMemory {
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))?;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))?;
        Ok(true)
    }

    fn instances(&self) -> usize {
        128
    }

    fn tables(&self) -> usize {
        32
    }

    /// Each reserves gibibytes of address space.
    fn memories(&self) -> usize {
        4
    }
}
