//! What has become of pods, from the queue and from their folders.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use davit_slurm_protocol::login::{FORGOTTEN, Failure, Job, Observation};
use davit_slurm_protocol::status::{Ending, Status, Usage};

use super::node::{LONGEST_CALL, NodeFolder};
use super::queue::Queue;
use crate::folder::{PodFolder, Record};
use crate::{command, failure, files};

/// How long a job's last write may take to show on the login node, when nothing else says how it ended.
const LATE_WRITE: Duration = Duration::from_secs(60);
const CLOCK_SKEW: Duration = Duration::from_secs(1);
/// Older figures are from a container that has gone.
const OLDEST_USAGE: Duration = Duration::from_secs(120);

pub fn observe(node: &NodeFolder, keys: &[String]) -> Result<Vec<Result<Option<Observation>, Failure>>> {
    // The queue is read first, so the status of a job that it shows as ended is the last one.
    let queue = Queue::recent(node)?;
    Ok(keys.iter().map(|key| one(node, &queue, key).map_err(|error| failure::describe(&error))).collect())
}

fn one(node: &NodeFolder, queue: &Queue, key: &str) -> Result<Option<Observation>> {
    let pod = node.pod(key)?;
    if !pod.dir.try_exists()? {
        let runs = queue.has_live_job(key) && Queue::ask(node, Some(key))?.has_live_job(key);
        ensure!(!runs, "the pod's job exists, but its folder {} is missing", pod.dir.display());
        return Ok(None);
    }
    let (record, status) = (pod.record()?, pod.status()?);
    let mut job = match files::read_json(&pod.end_file())? {
        Some(ended) => ended,
        None => job_of(&pod, queue, record.as_ref(), status.as_ref()),
    };
    let lacks_result = status.as_ref().map_or(job.state == "COMPLETED", |status| !status.finished);
    let has_no_cause = ["COMPLETED", "FAILED", FORGOTTEN].contains(&job.state.as_str());
    if lacks_result && has_no_cause && files::age(&pod.end_file()).is_some_and(|age| age < LATE_WRITE) {
        job.state = "COMPLETING".into();
    }
    let has_deadline = record.is_some_and(|record| record.has_deadline);
    Ok(Some(Observation { job, status, has_deadline, stop_ordered: pod.stop_file().exists() }))
}

fn job_of(pod: &PodFolder, queue: &Queue, record: Option<&Record>, status: Option<&Status>) -> Job {
    let id = status.map(|status| &status.job_id).or_else(|| record?.job_id.as_ref());
    let listed = queue.of(&pod.key()).iter().find(|job| id.is_none_or(|id| job.id == *id));
    let in_state = |id: &String, state: &str| Job { id: id.clone(), state: state.into(), ..Job::default() };
    let status_age = files::age(&pod.status_file()).unwrap_or(Duration::MAX);
    let mut job = match (listed, id) {
        // It has started since the reading. A job that waits after it has run was requeued.
        (Some(job), _) if job.is_queued() && status_age < files::since(queue.time) + CLOCK_SKEW => {
            in_state(&job.id, "RUNNING")
        }
        (Some(job), _) => job.clone(),
        (None, None) => Job::default(),
        (None, Some(id)) => {
            // With no ID in the record, only the job's own writes show that it was ever in the queue.
            let known_age = record.filter(|it| it.job_id.is_some()).map_or(status_age, |it| files::since(it.time));
            if known_age <= files::since(queue.time) {
                return in_state(id, if status.is_some() { "RUNNING" } else { "PENDING" });
            }
            let is_orderly = status.is_some_and(|status| status.finished && status.ending != Some(Ending::Signalled));
            let state = if is_orderly { Some("COMPLETED".into()) } else { forgotten_end(pod, id) };
            in_state(id, state.as_deref().unwrap_or(FORGOTTEN))
        }
    };
    if job.has_ended() {
        job.reason = files::tail(&pod.output_file(), 500).trim().into();
        // If the quota is full, the next observation works it out again.
        let _ = files::write_json(&pod.end_file(), &job);
    }
    job
}

/// How a job ended that the controller no longer lists: by Slurm's last words in its output, or else by the accounting.
fn forgotten_end(pod: &PodFolder, id: &str) -> Option<String> {
    state_in_output(&files::tail(&pod.output_file(), 4096)).map(Into::into).or_else(|| {
        let mut sacct = command::slurm("sacct");
        sacct.args(["--noheader", "--allocations", "--parsable2", "--format=JobName,State", "--jobs", id]);
        let output = command::stdout(&mut sacct, "", LONGEST_CALL / 9).ok()?;
        let (_, state) =
            output.lines().filter_map(|line| line.split_once('|')).rfind(|(name, _)| name.ends_with(&pod.key()))?;
        let job = Job { state: state.split(' ').next()?.into(), ..Job::default() };
        job.has_ended().then_some(job.state)
    })
}

fn state_in_output(output: &str) -> Option<&'static str> {
    let signs = [
        ("DUE TO TIME LIMIT", "TIMEOUT"),
        ("DUE TO PREEMPTION", "PREEMPTED"),
        ("DUE TO NODE FAILURE", "NODE_FAIL"),
        ("oom-kill event", "OUT_OF_MEMORY"),
        ("oom_kill event", "OUT_OF_MEMORY"),
        ("exceeded memory limit", "OUT_OF_MEMORY"),
        (" CANCELLED AT ", "CANCELLED"),
    ];
    output.lines().rev().find_map(|line| signs.iter().find(|(sign, _)| line.contains(sign))).map(|(_, state)| *state)
}

/// Slurm goes on listing a job that has ended, but that is no remnant to sweep.
pub fn list(node: &NodeFolder) -> Result<BTreeSet<String>> {
    let queue = Queue::recent(node)?;
    let mut keys: BTreeSet<_> = node.pod_keys()?.into_iter().collect();
    let is_stray = |queue: &Queue, key: &String| queue.has_live_job(key) && !keys.contains(key);
    if queue.jobs.keys().any(|key| is_stray(&queue, key)) {
        let fresh = queue.renew(node)?;
        let strays: Vec<_> = fresh.jobs.keys().filter(|key| is_stray(&fresh, key)).cloned().collect();
        keys.extend(strays);
    }
    Ok(keys)
}

/// Each container's figures, summed over its tasks.
pub fn usage(node: &NodeFolder, keys: &[String]) -> Result<Vec<Vec<Usage>>> {
    let of = |key: &String| -> Result<Vec<Usage>> {
        let dir = node.pod(key)?.usage();
        let parts =
            files::names(&dir)?.into_iter().filter_map(|name| files::read_json::<Usage>(&dir.join(name)).ok()?);
        let mut sums: Vec<Usage> = Vec::new();
        for part in parts.filter(|part| files::since(part.time) < OLDEST_USAGE) {
            let Some(sum) = sums.iter_mut().find(|sum| sum.container == part.container) else {
                sums.push(part);
                continue;
            };
            sum.cpu_nanoseconds += part.cpu_nanoseconds;
            sum.memory_bytes += part.memory_bytes;
            sum.anonymous_bytes += part.anonymous_bytes;
        }
        Ok(sums)
    };
    keys.iter().map(of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_last_words_tell_how_a_job_ended() {
        let cancelled =
            |why: &str| format!("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024-01-01T00:00:00{why} ***\n");
        assert_eq!(state_in_output(&cancelled("")), Some("CANCELLED"));
        assert_eq!(
            state_in_output(&(cancelled(" DUE TO PREEMPTION") + &cancelled(" DUE TO TIME LIMIT"))),
            Some("TIMEOUT")
        );
        assert_eq!(
            state_in_output("slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."),
            Some("OUT_OF_MEMORY")
        );
        assert_eq!(state_in_output("module: command not found\n"), None);
    }
}
