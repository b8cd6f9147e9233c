//! Has a node's provider make and delete volumes, as `davit_lifecycle::provisioning` decides.

mod audit;
mod host;
mod service;

pub(crate) use service::run;
