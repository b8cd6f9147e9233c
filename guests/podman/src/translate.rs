//! From a workload to what Podman is asked to make. Nothing here does I/O.

pub mod accounts;
pub mod claims;
pub mod container;
pub mod devices;
pub mod files;
pub mod image;
pub mod layout;
pub mod nesting;
pub mod network;
pub mod pod;
pub mod readings;
pub mod resources;
pub mod security;
