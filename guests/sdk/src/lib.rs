//! Everything needed to write a Davit provider in Rust.
//!
//! Implement [`Provider`] and a trait for each capability, then name them in [`export!`]. The comments in `wit/` are
//! the specification of every call and type. [`http`] and [`ssh`] reach the backend, [`marks`] tells this node's
//! objects there from others', and [`host`] has settings, the clock, logs and events.
//!
//! A provider also builds natively, so `cargo test` covers its pure code: [`host`] is then an in-memory stand-in
//! (see `testing`). HTTP, SSH and pipes exist only in the sandbox, where scenarios cover them.
//!
//! Later 0.1 releases only add to what is documented here. Hidden items serve the macros, and may change.

#[doc(hidden)]
pub mod bindings;
mod builders;
pub mod cache;
mod defaults;
mod error;
pub mod host;
pub mod http;
pub mod lines;
pub mod logs;
mod macros;
pub mod marks;
pub mod network;
mod pipe;
pub mod pods;
mod provisioned;
pub mod relay;
mod settings;
pub mod ssh;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
pub mod time;

/// Unlike the standard library's copy, this starts with the heap that `davit build` sets aside.
#[cfg(all(target_arch = "wasm32", feature = "allocator"))]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

pub use bindings::attach::Guest as Attach;
pub use bindings::containers::Guest as Containers;
pub use bindings::dial::Guest as Dial;
pub use bindings::exec::Guest as Exec;
pub use bindings::images::Guest as Images;
pub use bindings::images::exports::davit::provider::images::UnusedImage;
pub use bindings::io::{Interest, Pipe, wait};
pub use bindings::io_stats::Guest as IoStats;
pub use bindings::io_stats::exports::davit::provider::io_stats::{DiskUsage, InterfaceUsage, IoUsage};
pub use bindings::logs::Guest as Logs;
pub use bindings::node_groups::Guest as NodeGroups;
pub use bindings::placement::Guest as Placement;
pub use bindings::placement::exports::davit::provider::placement::NodePlacement;
pub use bindings::port_forward::Guest as PortForward;
pub use bindings::preflight::Guest as Preflight;
pub use bindings::provider::Guest as Provider;
pub use bindings::resize::Guest as Resize;
pub use bindings::resize::exports::davit::provider::resize::{ContainerSize, ResizeOutcome};
pub use bindings::session::Terminal;
pub use bindings::stats::Guest as Stats;
pub use bindings::tunnel_relay::Guest as TunnelRelay;
pub use bindings::types::*;
pub use bindings::update::Guest as Update;
pub use bindings::usage::Guest as Usage;
pub use bindings::usage::exports::davit::provider::usage::{
    ContainerFiles, FileSystem, FilesUsage, MachineMemory, MachineUsage, PodFiles, VolumeFiles,
};
pub use bindings::users::Guest as Users;
pub use bindings::users::exports::davit::provider::users::ContainerUser;
pub use bindings::volumes::Guest as Volumes;
pub use bindings::volumes::exports::davit::provider::volumes::{VolumeOutcome, VolumeRequest};
pub use bindings::watch::Guest as Watch;
pub use bindings::workloads::Guest as Workloads;
pub use builders::{amount, lookup, pairs, strings};
pub use error::Result;
pub use provisioned::ProvisionedVolume;
pub use settings::Settings;
