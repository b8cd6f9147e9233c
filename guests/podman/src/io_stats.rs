//! Pods' traffic, and the disk of Podman's storage.

use std::collections::{BTreeMap, HashMap};

use davit_sdk::*;
use serde::{Deserialize, Serialize};

use crate::names::Names;
use crate::{Podman, api, rootless};

/// Podman runs the package manager to answer `info`. A kubelet measures its disks once a minute too.
const DISK_LIFETIME_MS: u32 = 60_000;
/// A pod with `NET_ADMIN` can make any number, and too many would spoil the answer for every pod.
const MOST_INTERFACES: usize = 16;
/// These releases give what a pod sent as its input.
const SWAPS_DIRECTIONS: [&str; 4] = ["4.0.", "4.1.", "4.2.", "4.3."];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Samples {
    stats: Option<Vec<Sample>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Sample {
    name: String,
    system_nano: Timestamp,
    /// From Podman 5.
    network: Option<BTreeMap<String, Interface>>,
    /// Before it: one interface's counters, which are 0 on the machine's own network.
    net_input: u64,
    net_output: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Interface {
    rx_bytes: u64,
    tx_bytes: u64,
    rx_errors: Option<u64>,
    tx_errors: Option<u64>,
}

#[derive(Deserialize)]
struct Info {
    store: Store,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Store {
    graph_root_allocated: u64,
    graph_root_used: u64,
    #[serde(default = "host::now")]
    measured: Timestamp,
}

impl IoStats for Podman {
    fn read(ids: Vec<WorkloadId>) -> Result<IoUsage> {
        let Some(response) = rootless::stats()? else {
            return Ok(IoUsage { networks: vec![Vec::new(); ids.len()], disk: Some(disk()?) });
        };
        let is_swapped = SWAPS_DIRECTIONS.iter().any(|release| api::version(&response).starts_with(release));
        let samples = response.json::<Samples>()?.stats.into_iter().flatten();
        let mut by_name: HashMap<_, _> = samples.map(|sample| (sample.name.clone(), sample)).collect();
        let networks = ids.iter().map(|id| by_name.remove(&Names::of(id).infra()).unwrap_or_default());
        Ok(IoUsage { networks: networks.map(|infra| infra.interfaces(is_swapped)).collect(), disk: Some(disk()?) })
    }
}

impl Sample {
    fn interfaces(self, is_swapped: bool) -> Vec<InterfaceUsage> {
        let (mut interfaces, time) = (self.network.unwrap_or_default(), self.system_nano);
        let counters = (self.net_input, self.net_output);
        if counters != (0, 0) {
            let (rx_bytes, tx_bytes) = if is_swapped { (counters.1, counters.0) } else { counters };
            interfaces.insert("eth0".into(), Interface { rx_bytes, tx_bytes, rx_errors: None, tx_errors: None });
        }
        let usage = |(name, Interface { rx_bytes, tx_bytes, rx_errors, tx_errors })| InterfaceUsage {
            name,
            time,
            rx_bytes,
            tx_bytes,
            rx_errors,
            tx_errors,
        };
        let own = interfaces.remove_entry("eth0");
        own.into_iter().chain(interfaces).take(MOST_INTERFACES).map(usage).collect()
    }
}

pub fn disk() -> Result<DiskUsage> {
    let key = format!("disk/{}", Settings::load().require("socket")?);
    let store = match cache::get(&key) {
        Some(store) => store,
        None => {
            let store = api::get("/info").fetch::<Info>()?.store;
            cache::set(&key, &store, DISK_LIFETIME_MS);
            store
        }
    };
    let Store { graph_root_allocated: capacity_bytes, graph_root_used: used_bytes, measured: time } = store;
    Ok(DiskUsage { time, capacity_bytes, used_bytes, available_bytes: capacity_bytes.saturating_sub(used_bytes) })
}
