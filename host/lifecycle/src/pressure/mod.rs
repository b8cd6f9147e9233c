//! What a node does when its disk or memory runs short, as a kubelet does it.
//!
//! `thresholds` says when a resource is short, and `conditions` what the Node then shows. `ranking` chooses the pod to
//! evict, `limits` finds a pod that is past its own storage limits, and `images` chooses the images to remove.

mod conditions;
mod eviction;
mod images;
mod limits;
mod ranking;
mod thresholds;

pub use conditions::{Pressure, PressureHistory};
pub(crate) use eviction::EVICTED;
pub use eviction::Eviction;
pub use images::ImagePolicy;
pub use limits::exceeded_limit;
pub(crate) use limits::has_storage_limits;
pub use ranking::Candidate;
pub use thresholds::{BadThreshold, Resource, Shortage, Threshold};

#[cfg(test)]
mod tests;
