//! What a job says of itself. It stays on the shared file system after Slurm has forgotten the job.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub job_id: String,
    /// Slurm's name for the compute node.
    pub node: String,
    /// Where the job takes sessions, on that node.
    pub socket: String,
    pub ips: Vec<String>,
    pub containers: Vec<ContainerStatus>,
    /// The newest ones.
    pub events: Vec<Event>,
    /// Set as soon as the job knows how it ends.
    pub ending: Option<Ending>,
    /// No container runs any more.
    pub finished: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// The pod ran its course, or Davit stopped it.
    Orderly,
    /// Slurm or a person signalled the job.
    Signalled,
    /// The job could not go on.
    Failed { reason: String, message: String },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerStatus {
    pub name: String,
    /// How often it was restarted.
    pub instance: u32,
    pub image: String,
    pub image_id: String,
    /// Since when the newest instance runs.
    pub running: Option<Timestamp>,
    /// How the newest instance ended.
    pub ended: Option<Termination>,
    /// How the instance before it did.
    pub previous: Option<Termination>,
    /// Why the next instance does not start: a reason and a message.
    pub waiting: Option<(String, String)>,
    /// The newest instance ended before the job began to.
    pub is_settled: bool,
    pub started: bool,
    pub ready: bool,
}

impl ContainerStatus {
    pub fn has_run(&self) -> bool {
        self.running.is_some() || self.ended.is_some()
    }

    pub fn succeeded(&self) -> bool {
        self.ended.as_ref().is_some_and(|ended| ended.exit_code == 0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Termination {
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// Rises with each event of the pod.
    pub time: Timestamp,
    pub container: Option<String>,
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

/// What one container uses, or one of its tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub container: String,
    pub time: Timestamp,
    pub cpu_nanoseconds: u64,
    /// With shared pages divided among the processes that map them.
    pub memory_bytes: u64,
    pub anonymous_bytes: u64,
}
