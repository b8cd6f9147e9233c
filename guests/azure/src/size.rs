//! Kubernetes' amounts in Azure's units. All round up, so that a container never gets less than it asked for.

use davit_sdk::{Container, amount};
use serde_json::{Value, json};

/// Azure sizes memory in tenths of a gigabyte.
pub const MEMORY_STEP: u64 = 100_000_000;
pub const GIGABYTE: u64 = 10 * MEMORY_STEP;

/// A request and a limit of one resource, in millicores or bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub request: u64,
    pub limit: Option<u64>,
}

impl Size {
    /// Azure demands a request above zero, and a limit no lower.
    pub fn of(container: &Container, resource: &str, step: u64, default: u64) -> Self {
        let round = |amount: u64| amount.div_ceil(step).max(1).saturating_mul(step);
        let limit = amount(&container.limits, resource).filter(|limit| *limit > 0).map(round);
        let request = round(amount(&container.requests, resource).or(limit).unwrap_or(default));
        Self { request, limit: limit.map(|limit| limit.max(request)) }
    }
}

pub fn cores(millicores: u64) -> f64 {
    millicores as f64 / 1000.0
}

pub fn gigabytes(bytes: u64) -> f64 {
    bytes as f64 / GIGABYTE as f64
}

/// A container's `resources`, with nulls for what is not limited.
pub fn resources(cpu: Size, memory: Size) -> Value {
    let limits = json!({"cpu": cpu.limit.map(cores), "memoryInGB": memory.limit.map(gigabytes)});
    json!({
        "requests": {"cpu": cores(cpu.request), "memoryInGB": gigabytes(memory.request)},
        "limits": cpu.limit.or(memory.limit).map(|_| limits),
    })
}
