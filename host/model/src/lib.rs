//! The plain types and traits through which the host's parts meet. Nothing here does I/O or knows of Wasm.
//!
//! A pod goes to a provider as a [`Workload`], and facts about it come back as a [`Report`] or an [`Error`].
//! [`ProviderInfo`] says what the provider can do, and [`PodDirectory`] is how other crates look up a node's pods.
//!
//! The values that cross the sandbox mirror `wit/types.wit` field for field, and the comments there are their
//! specification. `davit-sandbox` converts them at its edge, and fails to compile if the two differ.

mod aliases;
mod containers;
mod error;
mod io_stats;
pub mod names;
mod network;
mod node_groups;
mod placement;
mod pods;
mod provider;
mod provisioning;
mod report;
mod resize;
pub mod text;
mod usage;
mod workload;

pub use aliases::{Amounts, Pairs, Timestamp};
pub use containers::{ContainerUsage, ContainerUser, Image, LogChunk, LogRequest, Signal};
pub use error::{Error, ErrorKind, Result};
pub use io_stats::{DiskUsage, InterfaceUsage, IoUsage};
pub use network::{DialError, PodNetwork};
pub use node_groups::{
    GroupListing, Growth, Instance, InstanceFailure, InstanceState, NodeGroup, NodeGroups, NodeTemplate, Taint,
};
pub use placement::NodePlacement;
pub use pods::{PodDirectory, PodEntry};
pub use provider::{
    Capabilities, Description, Health, Polling, Profile, ProviderInfo, Setting, SettingKind, WantedCredential,
    WantedEndpoint,
};
pub use provisioning::{VolumeOutcome, VolumeRequest};
pub use report::{ContainerReport, ContainerState, Outcome, Report, Termination, Waiting, WorkloadState};
pub use resize::{ContainerSize, ResizeOutcome};
pub use usage::{
    ContainerFiles, FileSystem, FilesUsage, MachineMemory, MachineUsage, PodFiles, UnusedImage, VolumeFiles,
};
pub use workload::{
    Container, Dns, EmptyDir, EnvValue, EnvVar, File, HostPath, HttpGet, Mount, OtherVolume, Port, Probe, ProbeAction,
    PullPolicy, RegistryCredential, RestartPolicy, Role, Security, Volume, VolumeSource, Workload, WorkloadId,
};
