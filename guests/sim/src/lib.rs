//! A provider that runs nothing. Annotations script what each pod appears to do.
//!
//! `script` reads the annotations, and `pod` keeps a pod's whole state in its handle, from which `workloads`, `logs`
//! and `exec` work out each answer. `groups` simulates node groups for the autoscaler.

mod exec;
mod groups;
mod logs;
mod pod;
mod provider;
mod resize;
mod script;
#[cfg(test)]
mod tests;
mod volumes;
mod workloads;

pub struct Sim;

davit_sdk::export!(Sim: provider, placement, workloads, containers, resize, logs, exec, stats, volumes, node_groups);
