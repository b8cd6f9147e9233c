//! The accounts that keep one guest from taking what others need.

mod cpu;
mod lanes;
mod memory;
mod pacer;
mod process;
mod turns;

pub(crate) use cpu::{CpuLimits, CpuMeter};
pub(crate) use lanes::{Lane, NodeLanes, Place};
pub(crate) use memory::{CallMemory, MemoryPool};
pub(crate) use pacer::Pacer;
pub(crate) use process::ProcessLimits;
pub(crate) use turns::{Turn, Turns, Work};
