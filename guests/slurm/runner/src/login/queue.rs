//! The node's jobs, as squeue shows them. All requests share one stored reading, which the watch renews.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use davit_slurm_protocol::Timestamp;
use davit_slurm_protocol::login::Job;
use serde::{Deserialize, Serialize};

use super::node::{LONGEST_CALL, NodeFolder, as_account};
use crate::{command, files};

/// How late the watch may be with a reading before a request takes its own.
const PATIENCE: Duration = Duration::from_secs(15);
/// Slurm revises its estimates all the time, and each revision would be a write to the API server.
const SMALLEST_REVISION_SECONDS: u64 = 600;

#[derive(Default, Serialize, Deserialize)]
pub struct Queue {
    /// When squeue was started. A job that was submitted before then, and is not listed, has ended.
    pub time: Timestamp,
    /// By pod. A pod has several only if Slurm took a submission long after it seemed to fail.
    pub jobs: BTreeMap<String, Vec<Job>>,
}

fn file(node: &NodeFolder) -> PathBuf {
    node.dir.join("queue.json")
}

impl Queue {
    pub fn stored(node: &NodeFolder) -> Self {
        files::read_json(&file(node)).ok().flatten().unwrap_or_default()
    }

    pub fn recent(node: &NodeFolder) -> Result<Self> {
        let stored = Self::stored(node);
        if files::since(stored.time) < node.poll + PATIENCE { Ok(stored) } else { stored.renew(node) }
    }

    pub fn renew(&self, node: &NodeFolder) -> Result<Self> {
        let mut fresh = Self::ask(node, None)?;
        for (key, jobs) in &mut fresh.jobs {
            for (job, before) in jobs.iter_mut().zip(self.of(key)) {
                if let (Some(new), Some(old)) = (job.expected_start, before.expected_start) {
                    let wait = new.saturating_sub(fresh.time / 1_000_000_000);
                    if new.abs_diff(old) < SMALLEST_REVISION_SECONDS.max(wait / 5) {
                        job.expected_start = Some(old);
                    }
                }
            }
        }
        // With a full quota, pods must still be observed and deleted.
        let _ = files::write_json(&file(node), &fresh);
        Ok(fresh)
    }

    /// Asks Slurm now, about all the node's jobs or one pod's.
    pub fn ask(node: &NodeFolder, key: Option<&str>) -> Result<Self> {
        let time = files::now();
        let mut squeue = as_account("squeue");
        squeue.args(["--noheader", "--all", "--states=all", "--sort=i", "--format=%j|%i|%T|%S|%r"]);
        squeue.args(key.map(|key| format!("--name={}", node.job_name(key))));
        Ok(Self { time, jobs: parse(node, &command::stdout(&mut squeue, "", LONGEST_CALL)?) })
    }

    pub fn of(&self, key: &str) -> &[Job] {
        self.jobs.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn has_live_job(&self, key: &str) -> bool {
        self.of(key).iter().any(|job| !job.has_ended())
    }
}

fn parse(node: &NodeFolder, output: &str) -> BTreeMap<String, Vec<Job>> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for line in output.lines() {
        let [name, id, state, start, reason] = line.splitn(5, '|').collect::<Vec<_>>()[..] else { continue };
        let Some(key) = node.key_of(name) else { continue };
        let mut job = Job { id: id.into(), state: state.into(), ..Job::default() };
        if job.is_queued() {
            (job.reason, job.expected_start) = (reason.into(), start.parse().ok());
        }
        jobs.entry(key.to_owned()).or_default().push(job);
    }
    jobs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_jobs_with_the_nodes_mark_are_read() {
        let node = NodeFolder { dir: PathBuf::new(), mark: "davit-1".into(), poll: Duration::ZERO };
        let output = "davit-1-a.0|7|PENDING|1700000000|ReqNodeNotAvail, a|b\nmine|8|RUNNING|1|None\n\
            davit-12-b.0|9|RUNNING|1|None\ndavit-1-../x|10|RUNNING|1|None\ndavit-1-c.1|11|TIMEOUT|N/A|TimeLimit\n";
        let jobs = parse(&node, output);
        assert_eq!(jobs.keys().collect::<Vec<_>>(), ["a.0", "c.1"]);
        let waiting = &jobs["a.0"][0];
        assert_eq!((waiting.reason.as_str(), waiting.expected_start), ("ReqNodeNotAvail, a|b", Some(1_700_000_000)));
        assert!(jobs["c.1"][0].has_ended());
    }
}
