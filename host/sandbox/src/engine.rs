//! What all providers of a process share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use prometheus_client::registry::Registry;
use wasmtime::component::Linker;
use wasmtime::{Config, Engine};

use crate::Budget;
use crate::code_cache::CodeCache;
use crate::component::Slot;
use crate::credentials::Credential;
use crate::egress::RequestBudget;
use crate::imports::{self, Guest};
use crate::limits::{MemoryPool, ProcessLanes, Ticker};
use crate::metrics::Metrics;
use crate::shared::Shared;

const GUEST_STACK_BYTES: usize = 512 << 10;
/// Imports run on the guest's stack, TLS handshakes included.
const HOST_STACK_BYTES: usize = 2 << 20;

/// Make one for the process, and clone it.
#[derive(Clone)]
pub struct Sandbox(pub(crate) Arc<Process>);

pub(crate) struct Process {
    pub engine: Engine,
    pub linker: Linker<Guest>,
    pub ticker: Ticker,
    pub code_cache: Option<CodeCache>,
    pub budget: Budget,
    pub lanes: ProcessLanes,
    pub memory: MemoryPool,
    pub metrics: Metrics,
    pub components: Shared<Slot>,
    pub credentials: Shared<dyn Credential>,
    pub request_budgets: Shared<RequestBudget>,
}

impl Sandbox {
    /// Compiled code is kept in `cache_dir`, if that folder can be made and is private.
    pub fn new(cache_dir: Option<PathBuf>, budget: Budget) -> anyhow::Result<Self> {
        // Fails only when another part of the program has installed it already.
        #[expect(deprecated, reason = "ring lacks post-quantum algorithms, but builds with no extra tools")]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .max_wasm_stack(GUEST_STACK_BYTES)
            .async_stack_size(GUEST_STACK_BYTES + HOST_STACK_BYTES)
            .wasm_backtrace_max_frames(NonZeroUsize::new(12))
            .generate_address_map(false);
        let engine = Engine::new(&config)?;
        Ok(Self(Arc::new(Process {
            linker: imports::linker(&engine)?,
            ticker: Ticker::start(&engine)?,
            code_cache: cache_dir.and_then(|folder| CodeCache::open(folder, &engine)),
            lanes: ProcessLanes::new(&budget),
            memory: MemoryPool::default(),
            metrics: Metrics::default(),
            components: Shared::default(),
            credentials: Shared::default(),
            request_budgets: Shared::default(),
            budget,
            engine,
        })))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.metrics.register(registry);
    }
}
