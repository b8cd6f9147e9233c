//! The accounts that keep one guest from taking what others need.

mod cpu;
mod lanes;
mod memory;
mod rate;

pub(crate) use cpu::{CpuMeter, Pacer, Ticker};
pub(crate) use lanes::{Lane, NodeLanes, Place, ProcessLanes};
pub(crate) use memory::{CallMemory, MemoryPool};
pub(crate) use rate::Rate;
