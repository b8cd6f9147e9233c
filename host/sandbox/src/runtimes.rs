//! Where instances are made. A small pool serves most calls, since mapping fresh memory costs as much as a short call.
//! What the pool cannot take is mapped on demand, so the pool limits nobody.

use std::num::NonZeroUsize;
use std::sync::OnceLock;

use tokio::sync::{Semaphore, SemaphorePermit};
use wasmtime::component::Linker;
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::imports::{self, Guest};

const GUEST_STACK_BYTES: usize = 512 << 10;
/// Imports run on the guest's stack, TLS handshakes included.
const HOST_STACK_BYTES: usize = 2 << 20;
const POOLED_CALLS: u32 = 16;
/// As many as the components that the usual tools make have.
const POOLED_INSTANCES: u32 = 32;
const POOLED_TABLES: u32 = 4;
/// How much of a used memory is wiped in place, which saves the next call its page faults.
const KEPT_RESIDENT_BYTES: usize = 256 << 10;

pub(crate) struct Runtime {
    pub engine: Engine,
    linker: OnceLock<Linker<Guest>>,
}

impl Runtime {
    fn new(config: &Config) -> wasmtime::Result<Self> {
        Ok(Self { engine: Engine::new(config)?, linker: OnceLock::new() })
    }

    pub fn linker(&self) -> wasmtime::Result<&Linker<Guest>> {
        match self.linker.get() {
            Some(linker) => Ok(linker),
            None => imports::linker(&self.engine).map(|linker| self.linker.get_or_init(|| linker)),
        }
    }
}

/// Code compiled for either runs in both.
pub(crate) struct Runtimes {
    pub on_demand: Runtime,
    /// None where the address space is too small.
    pub pooled: Option<Runtime>,
    places: Semaphore,
}

impl Runtimes {
    pub fn new() -> wasmtime::Result<Self> {
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .max_wasm_stack(GUEST_STACK_BYTES)
            .async_stack_size(GUEST_STACK_BYTES + HOST_STACK_BYTES)
            .wasm_backtrace_max_frames(NonZeroUsize::new(12))
            .generate_address_map(false);
        let on_demand = Runtime::new(&config)?;
        let pooled = Runtime::new(config.allocation_strategy(pool()))
            .inspect_err(|error| tracing::debug!("instances will not be pooled: {error:#}"))
            .ok();
        Ok(Self { on_demand, pooled, places: Semaphore::new(POOLED_CALLS as usize) })
    }

    pub fn engines(&self) -> Vec<Engine> {
        self.pooled.iter().chain([&self.on_demand]).map(|runtime| runtime.engine.clone()).collect()
    }

    pub fn place_in_pool(&self) -> Option<SemaphorePermit<'_>> {
        self.places.try_acquire().ok()
    }
}

/// A component that could take more than one call's share is refused by the pool when it is loaded.
fn pool() -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(POOLED_CALLS)
        .total_stacks(POOLED_CALLS)
        .max_memories_per_component(1)
        .total_memories(POOLED_CALLS)
        .max_tables_per_component(POOLED_TABLES)
        .total_tables(POOLED_CALLS * POOLED_TABLES)
        .max_core_instances_per_component(POOLED_INSTANCES)
        .total_core_instances(POOLED_CALLS * POOLED_INSTANCES);
    if PoolingAllocationConfig::is_pagemap_scan_available() {
        pool.pagemap_scan(Enabled::Yes).linear_memory_keep_resident(KEPT_RESIDENT_BYTES);
    }
    pool.table_keep_resident(16 << 10);
    pool
}
