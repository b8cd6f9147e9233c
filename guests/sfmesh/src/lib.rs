//! Runs each pod as one application of Service Fabric Mesh, which Azure has retired.
//!
//! `translate` turns a workload into an application, a network and a gateway, and `status` turns them into a report.
//! `workloads` makes the calls, through `davit_azure::arm`.

mod provider;
mod status;
#[cfg(test)]
mod tests;
mod translate;
mod workloads;

pub struct Mesh;

davit_sdk::export!(Mesh: provider, workloads, update, logs);
