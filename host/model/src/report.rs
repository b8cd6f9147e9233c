//! What a provider reports about a workload.

use serde::{Deserialize, Serialize};

use crate::aliases::Timestamp;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Termination {
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ContainerState {
    Waiting(Waiting),
    Running(Option<Timestamp>),
    Terminated(Termination),
}

/// The newest instance of one container.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ContainerReport {
    pub name: String,
    pub instance: u32,
    pub id: String,
    pub image: String,
    pub image_id: String,
    pub state: ContainerState,
    pub previous: Option<Termination>,
    pub started: bool,
    pub ready: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkloadState {
    Pending,
    Active,
    Stopped,
}

/// Facts about one workload, from which the host derives its pod's phase and conditions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub state: WorkloadState,
    pub reason: String,
    pub message: String,
    pub ips: Vec<String>,
    pub containers: Vec<ContainerReport>,
    pub handle: Option<String>,
    pub recheck_ms: Option<u32>,
}

impl Report {
    /// The word after `Disrupted/` in its reason, if the backend interrupted the workload through no fault of the pod.
    pub fn disruption(&self) -> Option<&str> {
        self.reason.strip_prefix("Disrupted/")
    }
}

/// The answer to a change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub handle: Option<String>,
    pub again_ms: Option<u32>,
    pub report: Option<Report>,
}
