//! From a workload to what Podman is asked to make. Nothing here does I/O.

pub mod claims;
pub mod container;
pub mod files;
pub mod image;
pub mod layout;
mod network;
pub mod pod;
mod security;
