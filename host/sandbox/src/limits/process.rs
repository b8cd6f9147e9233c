//! The accounts that all nodes of a process share.

use std::io;
use std::sync::Arc;

use wasmtime::Engine;

use super::cpu::Ticker;
use super::lanes::ProcessLanes;
use super::memory::MemoryPool;
use crate::config::Budget;

pub(crate) struct ProcessLimits {
    pub budget: Budget,
    pub ticker: Ticker,
    pub lanes: ProcessLanes,
    pub memory: Arc<MemoryPool>,
}

impl ProcessLimits {
    pub fn new(budget: Budget, engines: Vec<Engine>) -> io::Result<Self> {
        Ok(Self { ticker: Ticker::start(engines)?, lanes: ProcessLanes::new(&budget), memory: Arc::default(), budget })
    }
}
