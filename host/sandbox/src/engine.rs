//! What all providers of a process share.

use std::path::PathBuf;
use std::sync::Arc;

use davit_egress::{Egress, WeakCache};
use prometheus_client::registry::Registry;

use crate::code_cache::CodeCache;
use crate::component::Slot;
use crate::config::Budget;
use crate::limits::ProcessLimits;
use crate::metrics::Metrics;
use crate::runtimes::Runtimes;

/// Make one for the process, and clone it.
#[derive(Clone)]
pub struct Sandbox(pub(crate) Arc<Process>);

pub(crate) struct Process {
    pub runtimes: Arc<Runtimes>,
    pub code_cache: Option<CodeCache>,
    pub limits: Arc<ProcessLimits>,
    pub metrics: Metrics,
    pub components: WeakCache<Slot>,
    pub egress: Egress,
}

impl Sandbox {
    /// Compiled code is kept in `cache_dir`, if that folder can be made and is private.
    pub fn new(cache_dir: Option<PathBuf>, budget: Budget) -> anyhow::Result<Self> {
        let runtimes = Arc::new(Runtimes::new()?);
        Ok(Self(Arc::new(Process {
            code_cache: cache_dir.and_then(|folder| CodeCache::open(folder, &runtimes.on_demand.engine)),
            limits: Arc::new(ProcessLimits::new(budget, runtimes.engines())?),
            metrics: Metrics::default(),
            components: WeakCache::default(),
            egress: Egress::default(),
            runtimes,
        })))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.metrics.register(registry);
    }
}
