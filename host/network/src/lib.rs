//! Joins the pods on this machine's bridge to the cluster's network.
//!
//! The provider makes the bridge and gives pods their addresses, and kube-proxy implements Services. This crate does
//! what is left: [`PodRanges`] checks the ranges that the cluster assigned, a [`Bridge`] keeps the firewall rules and
//! the hairpin mode that they need, and [`diagnose`] finds the machine's settings that would break Services.

mod bridge;
mod command;
mod diagnosis;
mod links;
mod ranges;
mod rules;

pub use bridge::Bridge;
pub use diagnosis::diagnose;
pub use ranges::PodRanges;
