//! Use of networks and disks, as in the `io-stats` interface.

use serde::Serialize;

use crate::aliases::Timestamp;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct InterfaceUsage {
    pub name: String,
    pub time: Timestamp,
    pub rx_bytes: u64,
    pub tx_bytes: u64,
    pub rx_errors: Option<u64>,
    pub tx_errors: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct DiskUsage {
    pub time: Timestamp,
    pub capacity_bytes: u64,
    pub used_bytes: u64,
    pub available_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct IoUsage {
    pub networks: Vec<Vec<InterfaceUsage>>,
    pub disk: Option<DiskUsage>,
}
