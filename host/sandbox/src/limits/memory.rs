//! Memory, counted for the call, its node and the process.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wasmtime::ResourceLimiter;

use crate::config::{Budget, Limits, MIB, mebibytes};
use crate::fault::Fault;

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

/// The memory of one call, which is given back when this is dropped.
pub(crate) struct CallMemory {
    used: usize,
    call_mib: NonZeroU32,
    node: Arc<MemoryPool>,
    node_mib: NonZeroU32,
    process: Arc<MemoryPool>,
    process_mib: NonZeroU32,
}

impl CallMemory {
    pub fn new(limits: &Limits, node: Arc<MemoryPool>, budget: &Budget, process: Arc<MemoryPool>) -> Self {
        Self {
            used: 0,
            call_mib: limits.memory_mib,
            node,
            node_mib: limits.node_memory_mib,
            process,
            process_mib: budget.memory_mib,
        }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        let total = self.used.saturating_add(bytes);
        if total > mebibytes(self.call_mib) {
            return Err(Fault::Memory { mebibytes: self.call_mib.get(), limit: "limits.memory_mib" });
        }
        let shared = total.saturating_sub(OWN_BYTES) - self.used.saturating_sub(OWN_BYTES);
        if shared > 0 {
            if !self.node.take(shared, mebibytes(self.node_mib)) {
                return Err(Fault::Memory { mebibytes: self.node_mib.get(), limit: "limits.node_memory_mib" });
            }
            if !self.process.take(shared, mebibytes(self.process_mib)) {
                self.node.give_back(shared);
                return Err(Fault::Memory { mebibytes: self.process_mib.get(), limit: "budget.memory_mib" });
            }
        }
        self.used = total;
        Ok(())
    }
}

impl Drop for CallMemory {
    fn drop(&mut self) {
        let shared = self.used.saturating_sub(OWN_BYTES);
        self.node.give_back(shared);
        self.process.give_back(shared);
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
