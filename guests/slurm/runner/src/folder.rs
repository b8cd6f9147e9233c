//! A pod's folder on the shared file system. Each file has one writer: the login node or the job.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use davit_slurm_protocol::Timestamp;
use davit_slurm_protocol::spec::Pod;
use davit_slurm_protocol::status::Status;
use serde::{Deserialize, Serialize};

use crate::files;

/// The folders in a node's folder.
pub const PODS: &str = "pods";
pub const CHANGED: &str = "changed";

/// What the login node did about the job.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// None while the outcome of sbatch is unknown.
    pub job_id: Option<String>,
    /// When sbatch began or, with an ID, ended.
    pub time: Timestamp,
    /// The job's own runner, which speaks its version of the sessions.
    pub runner: PathBuf,
    pub has_deadline: bool,
}

/// Davit's order to end the pod.
#[derive(Serialize, Deserialize)]
pub struct StopOrder {
    pub deadline: Timestamp,
}

#[derive(Clone)]
pub struct PodFolder {
    pub dir: PathBuf,
}

impl PodFolder {
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    pub fn key(&self) -> String {
        self.dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn spec_file(&self) -> PathBuf {
        self.dir.join("spec.json")
    }

    pub fn record_file(&self) -> PathBuf {
        self.dir.join("record.json")
    }

    pub fn stop_file(&self) -> PathBuf {
        self.dir.join("stop.json")
    }

    /// The job as it ended, kept because Slurm forgets it.
    pub fn end_file(&self) -> PathBuf {
        self.dir.join("end.json")
    }

    /// The ID of the one job that may run the pod.
    pub fn claim_file(&self) -> PathBuf {
        self.dir.join("claim.json")
    }

    pub fn status_file(&self) -> PathBuf {
        self.dir.join("status.json")
    }

    /// What Slurm and the job's script print.
    pub fn output_file(&self) -> PathBuf {
        self.dir.join("job.out")
    }

    pub fn volume(&self, name: &str) -> PathBuf {
        self.dir.join("volumes").join(name)
    }

    pub fn logs(&self, container: &str) -> PathBuf {
        self.dir.join("logs").join(container)
    }

    pub fn log_file(&self, container: &str, instance: u32, file: u32) -> PathBuf {
        self.logs(container).join(format!("{instance}.{file}.log"))
    }

    pub fn usage(&self) -> PathBuf {
        self.dir.join("usage")
    }

    /// How the tasks of a container that spans nodes are to start.
    pub fn launch_file(&self, container: &str) -> PathBuf {
        self.dir.join(format!("launch-{container}.json"))
    }

    pub fn spec(&self) -> Result<Pod> {
        files::read_json(&self.spec_file())?.with_context(|| format!("{} is missing", self.spec_file().display()))
    }

    pub fn record(&self) -> Result<Option<Record>> {
        files::read_json(&self.record_file())
    }

    pub fn status(&self) -> Result<Option<Status>> {
        files::read_json(&self.status_file())
    }

    /// Leaves a note for the node's watch, which then reads one folder however many pods there are.
    pub fn announce_change(&self) {
        let node = self.dir.ancestors().nth(2).unwrap_or(Path::new(""));
        // A lost note only delays the news until the next poll.
        let _ = File::create(node.join(CHANGED).join(self.key()));
    }
}

/// The contents of a claim's volume.
pub fn claim_data(volume_dir: &str, name: &str) -> PathBuf {
    Path::new(volume_dir).join(name).join("data")
}
