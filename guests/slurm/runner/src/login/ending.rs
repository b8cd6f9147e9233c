//! Stopping a pod's job, and removing its folder.

use anyhow::Result;
use davit_slurm_protocol::login::Job;

use super::node::NodeFolder;
use super::queue::Queue;
use super::submit::SETTLING;
use crate::files;
use crate::folder::{PodFolder, StopOrder};

const SECOND: u64 = 1_000_000_000;
/// How long past the grace period a job may take to end itself, before Slurm ends it.
const OVERTIME: u64 = 20 * SECOND;

/// Returns whether nothing runs any more.
pub fn stop(node: &NodeFolder, key: &str, grace_seconds: u32) -> Result<bool> {
    let pod = node.pod(key)?;
    let status = pod.status()?;
    if pod.end_file().exists() || status.as_ref().is_some_and(|status| status.finished && pod.stop_file().exists()) {
        // A job that Slurm has requeued finds the order if it starts, and `delete` cancels it.
        return Ok(true);
    }
    let deadline = files::now() + u64::from(grace_seconds) * SECOND;
    let earlier = files::read_json::<StopOrder>(&pod.stop_file())?.map(|order| order.deadline);
    let is_news = earlier.is_none_or(|earlier| deadline + 2 * SECOND < earlier);
    // With a full quota there can be no order, and Slurm's own signal must do.
    let is_ordered = !is_news || files::write_json(&pod.stop_file(), &StopOrder { deadline }).is_ok();
    let is_overdue = earlier.is_some_and(|earlier| earlier + OVERTIME < files::now());
    let runs = status.is_some_and(|status| !status.finished);
    if !runs || !is_ordered || is_overdue {
        return cancel(node, &pod);
    }
    if is_news {
        node.wake(key)?;
    }
    Ok(false)
}

/// Returns whether all is gone.
pub fn delete(node: &NodeFolder, key: &str) -> Result<bool> {
    let pod = node.pod(key)?;
    if !pod.end_file().exists() && !cancel(node, &pod)? {
        return Ok(false);
    }
    files::remove_tree(&pod.dir).map(|()| true)
}

/// Returns whether the job has ended, and none can follow.
fn cancel(node: &NodeFolder, pod: &PodFolder) -> Result<bool> {
    let key = pod.key();
    let mut queue = Queue::ask(node, Some(&key))?;
    if queue.of(&key).iter().any(|job| !job.has_ended() && job.state != "COMPLETING") {
        node.scancel(&key, &[])?;
        queue = Queue::ask(node, Some(&key))?;
    }
    let may_yet_come =
        pod.record()?.is_some_and(|record| record.job_id.is_none() && files::since(record.time) < SETTLING);
    if queue.has_live_job(&key) || may_yet_come && queue.of(&key).is_empty() {
        return Ok(false);
    }
    // The stored reading of the queue may show the job alive for a while yet.
    let ended = queue.of(&key).first().cloned().unwrap_or_else(|| Job { state: "CANCELLED".into(), ..Job::default() });
    let _ = files::write_json(&pod.end_file(), &ended);
    Ok(true)
}
