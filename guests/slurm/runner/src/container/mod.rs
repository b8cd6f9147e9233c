//! The runner inside a container.
//!
//! Apptainer would pass a pod's command and variables through a shell, so it is given only `davit-runner start`, and
//! that reads them from a [`Launch`]. Before it becomes the container's first process, it leaves `davit-runner serve`
//! behind for execs, probes and port-forwards. Neither has any right that the container lacks.

mod checks;
mod grpc;
mod http;
mod identity;
mod mounts;
pub mod serve;
pub mod start;
pub mod streams;

use std::os::fd::RawFd;
use std::path::PathBuf;

use davit_slurm_protocol::spec::Container;
use serde::{Deserialize, Serialize};

use crate::images::Config;

/// Holds the runner, the launch and the staged mounts, until `start` hides it.
pub const PRIVATE_DIR: &str = "/.davit";
/// The socket on which `start` greets the job. It is far from the low numbers that MPI's launchers use.
pub const GREETING_FD: RawFd = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    /// With every variable's value, and without the image's logins.
    pub container: Container,
    pub config: Option<Config>,
    /// Empty to keep the machine's.
    pub hostname: String,
    pub user_namespaces: bool,
    /// Outer ones first. Without user namespaces, only those that Apptainer could not put in place itself.
    pub mounts: Vec<StagedMount>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StagedMount {
    /// Where Apptainer has mounted the whole volume.
    pub staged: PathBuf,
    pub sub_path: String,
    pub target: String,
}
