//! The accounts that keep one guest from taking what others need.

mod cpu;
mod lanes;
mod memory;

pub(crate) use cpu::{CpuMeter, Pacer, Ticker};
pub(crate) use lanes::{Lane, NodeLanes, Place, ProcessLanes};
pub(crate) use memory::{CallMemory, MemoryPool};
