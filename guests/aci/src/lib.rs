//! Runs each pod as one container group of Azure Container Instances.
//!
//! `group` translates a workload into a container group, with `volumes`, `network` and `analytics`, and `status` turns
//! a group into a report. `workloads`, `logs` and `streams` make the calls, through `davit_azure::arm`.

mod analytics;
mod capacity;
mod group;
mod logs;
mod network;
mod provider;
mod service;
mod status;
mod streams;
#[cfg(test)]
mod tests;
mod volumes;
mod workloads;

pub struct Aci;

davit_sdk::export!(Aci: provider, workloads, logs, exec, attach);
