//! Joins a node's pods to the cluster's network. kube-proxy implements Services, and this crate does what is left.
//!
//! [`PodRanges`] checks the ranges that the cluster assigned. For pods on this machine, the provider makes a bridge, and
//! a [`Bridge`] keeps the firewall rules and the hairpin mode that it needs. Remote pods come in through a [`tunnel`].
//! [`diagnose`] finds the machine's settings that would break Services.

mod bridge;
mod command;
mod diagnosis;
mod links;
mod ranges;
mod rules;
pub mod tunnel;

pub use bridge::Bridge;
pub use diagnosis::{diagnose, diagnose_tunnel};
pub use ranges::PodRanges;
