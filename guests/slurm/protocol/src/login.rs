//! What the provider asks of the runner on the login node. Each request is one line of JSON, and gets one
//! `Result<_, Failure>` in reply.

use serde::{Deserialize, Serialize};

use crate::spec::{Files, Pod, Runtime};
use crate::status::Status;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub node: Node,
    pub call: Call,
}

/// The Davit node that asks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    /// Holds its pods' folders, and nothing of another node's.
    pub dir: String,
    /// The start of its jobs' names, and the mark on its volumes.
    pub mark: String,
    pub poll_seconds: u32,
}

/// `pod` is a key: the pod's UID, a dot and its attempt. Each comment gives the reply.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// [`Site`].
    Describe {
        partition: Option<String>,
    },
    /// Warnings.
    Preflight {
        runtime: Runtime,
        options: Vec<String>,
        private_network: bool,
    },
    /// [`Submitted`].
    Submit(Box<Submission>),
    /// A `Result<Option<Observation>, Failure>` for each pod.
    Observe {
        pods: Vec<String>,
    },
    /// The keys of the pods that have a folder or a job.
    List,
    /// Whether nothing runs any more.
    Stop {
        pod: String,
        grace_seconds: u32,
    },
    /// Whether all is gone.
    Delete {
        pod: String,
    },
    UpdateFiles {
        pod: String,
        files: Vec<Files>,
    },
    UpdateSpec {
        pod: String,
        spec: Box<Pod>,
    },
    /// [`LogPage`].
    Logs(LogQuery),
    /// A list of `Usage` for each pod.
    Usage {
        pods: Vec<String>,
    },
    /// A line for each poll and each change, with the keys of the pods that changed. It ends when its input does, or
    /// has been silent for [`WATCH_SILENCE_SECONDS`].
    Watch,
    CreateVolume {
        volume_dir: String,
        name: String,
    },
    DeleteVolume {
        volume_dir: String,
        name: String,
    },
    /// The volumes' names.
    ListVolumes {
        volume_dir: String,
    },
}

pub const WATCH_SILENCE_SECONDS: u32 = 120;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// For the pod's status; may be empty.
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FailureKind {
    Invalid,
    NoCapacity,
    Unavailable,
    UnknownOutcome,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub slurm_version: String,
    pub architecture: String,
    pub cpus: u64,
    pub memory_bytes: u64,
    pub gpus: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    pub pod: String,
    pub spec: Pod,
    pub files: Vec<Files>,
    /// For sbatch.
    pub options: Vec<String>,
    /// Shell text that the job runs first.
    pub prologue: String,
    /// The job's time limit is the pod's `activeDeadlineSeconds`.
    pub has_deadline: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Submitted {
    Job(String),
    /// This image is being pulled on the login node.
    Pulling(String),
    /// An earlier sbatch may yet take effect.
    Unsettled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub job: Job,
    pub status: Option<Status>,
    pub has_deadline: bool,
    /// Davit asked for the job to end.
    pub stop_ordered: bool,
}

/// A job as Slurm last showed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// Empty until it has been submitted.
    pub id: String,
    /// Such as `PENDING` or `TIMEOUT`, or [`FORGOTTEN`].
    pub state: String,
    /// Why it waits or, once it has ended, the end of its output.
    pub reason: String,
    /// When a waiting job is expected to start, in seconds since 1970.
    pub expected_start: Option<u64>,
}

/// The state of a job that ended in a way that nothing recorded.
pub const FORGOTTEN: &str = "FORGOTTEN";

impl Job {
    /// A state that is unknown here counts as alive, so that a newer Slurm cannot make a pod look lost.
    pub fn has_ended(&self) -> bool {
        let ends = "COMPLETED FAILED CANCELLED TIMEOUT DEADLINE OUT_OF_MEMORY PREEMPTED NODE_FAIL BOOT_FAIL";
        self.state == FORGOTTEN || ends.split(' ').any(|end| end == self.state)
    }

    pub fn is_queued(&self) -> bool {
        ["PENDING", "REQUEUE", "RESV_DEL_HOLD", "SPECIAL_EXIT"].iter().any(|state| self.state.starts_with(state))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogQuery {
    pub pod: String,
    pub container: String,
    pub instance: u32,
    /// The number of last lines to start with, if there is no cursor.
    pub tail: Option<u32>,
    pub cursor: Option<LogCursor>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogCursor {
    /// Rises with each rotation.
    pub file: u32,
    pub offset: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LogPage {
    /// Whole records, as in [`crate::log`].
    #[serde(with = "crate::base64_bytes")]
    pub records: Vec<u8>,
    pub cursor: LogCursor,
    /// More had been written than fits in a page.
    pub more: bool,
    /// The instance may yet write more.
    pub running: bool,
}
