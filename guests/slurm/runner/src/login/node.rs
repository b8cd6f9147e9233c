//! One Davit node's share of the account: a folder, and the jobs whose names begin with its mark.

use std::path::{self, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use davit_slurm_protocol::login::Node;

use crate::folder::{CHANGED, PODS, PodFolder};
use crate::{command, files};

/// For one of Slurm's commands. It is within the time that the host gives a call.
pub const LONGEST_CALL: Duration = Duration::from_secs(45);

pub struct NodeFolder {
    pub dir: PathBuf,
    pub mark: String,
    pub poll: Duration,
}

impl NodeFolder {
    pub fn new(node: Node) -> Result<Self> {
        let poll = Duration::from_secs(node.poll_seconds.into());
        Ok(Self { dir: path::absolute(node.dir)?, mark: node.mark, poll })
    }

    pub fn make(&self) -> Result<()> {
        [PODS, CHANGED].iter().try_for_each(|name| files::make_private_dir(&self.dir.join(name)))
    }

    pub fn pod(&self, key: &str) -> Result<PodFolder> {
        ensure!(is_name(key), "{key:?} cannot name a pod's folder");
        Ok(PodFolder::new(self.dir.join(PODS).join(key)))
    }

    pub fn pod_keys(&self) -> Result<Vec<String>> {
        files::names(&self.dir.join(PODS))
    }

    pub fn job_name(&self, key: &str) -> String {
        format!("{}-{key}", self.mark)
    }

    pub fn key_of<'a>(&self, job_name: &'a str) -> Option<&'a str> {
        job_name.strip_prefix(&self.mark)?.strip_prefix('-').filter(|key| is_name(key))
    }

    /// Picks the job by its name. Slurm reuses IDs, so one of those could be another of the user's jobs.
    pub fn scancel(&self, key: &str, options: &[&str]) -> Result<()> {
        let mut scancel = as_account("scancel");
        scancel.arg("--quiet").arg(format!("--name={}", self.job_name(key))).args(options);
        command::stdout(&mut scancel, "", LONGEST_CALL).map(drop)
    }

    /// Makes a running job read its folder now. A job that has yet to listen ignores this signal.
    pub fn wake(&self, key: &str) -> Result<()> {
        self.scancel(key, &["--state=RUNNING", "--batch", "--signal=URG"])
    }
}

/// One of Slurm's commands, limited to the account's jobs.
pub fn as_account(program: &str) -> Command {
    let mut command = command::slurm(program);
    command.arg(format!("--user={}", rustix::process::getuid().as_raw()));
    command
}

/// Whether text is safe as a file's name and as a job's.
pub fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('.') && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}
