//! What all providers of a process share.

use std::path::PathBuf;
use std::sync::Arc;

use davit_egress::{Egress, Shared};
use prometheus_client::registry::Registry;

use crate::Budget;
use crate::code_cache::CodeCache;
use crate::component::Slot;
use crate::limits::{MemoryPool, ProcessLanes, Ticker};
use crate::metrics::Metrics;
use crate::runtimes::Runtimes;

/// Make one for the process, and clone it.
#[derive(Clone)]
pub struct Sandbox(pub(crate) Arc<Process>);

pub(crate) struct Process {
    pub runtimes: Runtimes,
    pub ticker: Ticker,
    pub code_cache: Option<CodeCache>,
    pub budget: Budget,
    pub lanes: ProcessLanes,
    pub memory: MemoryPool,
    pub metrics: Metrics,
    pub components: Shared<Slot>,
    pub egress: Egress,
}

impl Sandbox {
    /// Compiled code is kept in `cache_dir`, if that folder can be made and is private.
    pub fn new(cache_dir: Option<PathBuf>, budget: Budget) -> anyhow::Result<Self> {
        let runtimes = Runtimes::new()?;
        Ok(Self(Arc::new(Process {
            ticker: Ticker::start(runtimes.engines())?,
            code_cache: cache_dir.and_then(|folder| CodeCache::open(folder, &runtimes.on_demand.engine)),
            lanes: ProcessLanes::new(&budget),
            memory: MemoryPool::default(),
            metrics: Metrics::default(),
            components: Shared::default(),
            egress: Egress::default(),
            budget,
            runtimes,
        })))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.metrics.register(registry);
    }
}
