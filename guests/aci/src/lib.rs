//! Runs each pod as one container group of Azure Container Instances.
//!
//! `group` translates a workload into a container group, with a module for each part of one, and `status` turns a
//! group into a report. `workloads`, `logs`, `streams` and `stats` make the calls, through `davit_azure::arm`.

mod analytics;
mod annotations;
mod backoff;
mod capacity;
mod group;
mod images;
mod kube_proxy;
mod logs;
mod network;
mod ports;
mod provider;
mod service;
mod shell;
mod sizing;
mod stats;
mod status;
mod streams;
#[cfg(test)]
mod tests;
mod volumes;
mod workloads;

pub struct Aci;

davit_sdk::export!(Aci: provider, preflight, placement, workloads, logs, exec, attach, stats);
