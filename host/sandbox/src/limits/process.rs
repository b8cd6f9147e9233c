//! The accounts that all nodes of a process share.

use std::io;
use std::sync::Arc;

use tokio::sync::Semaphore;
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
    pub kept_pipes: Arc<Semaphore>,
}

impl ProcessLimits {
    pub fn new(budget: Budget, engines: Vec<Engine>) -> io::Result<Self> {
        Ok(Self {
            ticker: Ticker::start(engines)?,
            lanes: ProcessLanes::new(&budget),
            memory: Arc::default(),
            kept_pipes: Arc::new(Semaphore::new(budget.streams.get() as usize)),
            budget,
        })
    }
}
