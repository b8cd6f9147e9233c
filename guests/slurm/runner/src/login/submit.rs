//! Submitting a pod's job, once.
//!
//! The record is written before sbatch runs, so a later request knows to look for the job. Should Slurm ever hold two
//! jobs for a pod, only the one that claims the folder runs it.

use std::fs;
use std::path::{self, Path};
use std::time::Duration;

use anyhow::Result;
use davit_slurm_protocol::login::{FailureKind, Submission, Submitted};
use davit_slurm_protocol::spec::{Pod, Source};

use super::node::{LONGEST_CALL, NodeFolder};
use super::queue::Queue;
use super::{claims, projection, pulls};
use crate::folder::{PodFolder, Record};
use crate::{command, failure, files};

/// After this, an sbatch whose outcome is unknown and whose job is not in the queue has failed.
pub const SETTLING: Duration = LONGEST_CALL.saturating_add(Duration::from_secs(15));

pub fn submit(node: &NodeFolder, mut submission: Submission) -> Result<Submitted> {
    let (key, pod) = (&submission.pod, node.pod(&submission.pod)?);
    if let Some(record) = pod.record()? {
        if let Some(id) = record.job_id {
            return Ok(Submitted::Job(id));
        }
        // In this order, a job that starts and is forgotten meanwhile is still found.
        let listed = Queue::ask(node, Some(key))?.of(key).first().map(|job| job.id.clone());
        match files::read_json(&pod.claim_file())?.or(listed) {
            Some(id) => return Ok(accept(&pod, record, id)),
            None if files::since(record.time) < SETTLING => return Ok(Submitted::Unsettled),
            None => fs::remove_file(pod.record_file())?,
        }
    }
    make_absolute(&mut submission.spec)?;
    claims::check(node, &submission.spec)?;
    node.make()?;
    files::make_private_dir(&pod.dir)?;
    if let Some(image) = pulls::first_missing(&pod, &submission.spec)? {
        return Ok(Submitted::Pulling(image));
    }
    files::write_json(&pod.spec_file(), &submission.spec)?;
    projection::create(&pod, &submission.spec, &submission.files)?;

    let runner = command::own_path()?;
    let record = Record { job_id: None, time: files::now(), runner, has_deadline: submission.has_deadline };
    if !files::write_json_once(&pod.record_file(), &record)? {
        return Ok(Submitted::Unsettled);
    }
    let submitted = sbatch(node, &pod, &submission, &record.runner);
    if submitted.as_ref().is_err_and(|error| failure::describe(error).kind != FailureKind::UnknownOutcome) {
        fs::remove_file(pod.record_file())?;
    }
    Ok(accept(&pod, record, submitted?))
}

fn accept(pod: &PodFolder, record: Record, id: String) -> Submitted {
    // If this fails, the job is still found by its name.
    let _ = files::write_json(&pod.record_file(), &Record { job_id: Some(id.clone()), time: files::now(), ..record });
    Submitted::Job(id)
}

/// Settings may name folders from the account's home, where the job does not start.
fn make_absolute(spec: &mut Pod) -> Result<()> {
    let volume_dirs = spec.volumes.iter_mut().filter_map(|volume| match &mut volume.source {
        Source::Claim { volume_dir, .. } => Some(volume_dir),
        _ => None,
    });
    let agent = spec.network.tunnel.as_mut().map(|tunnel| &mut tunnel.agent);
    for dir in volume_dirs.chain([&mut spec.runtime.images.cache_dir]).chain(agent) {
        *dir = path::absolute(&dir)?.to_string_lossy().into_owned();
    }
    Ok(())
}

fn sbatch(node: &NodeFolder, pod: &PodFolder, submission: &Submission, runner: &Path) -> Result<String> {
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    // sbatch reads no `#SBATCH` line after the first command.
    let script =
        format!("#!/bin/bash\ncd\n{}\nexec {} job {}\n", submission.prologue, quoted(runner), quoted(&pod.dir));
    let mut sbatch = command::slurm("sbatch");
    sbatch.args(&submission.options).args(["--parsable", "--open-mode=append"]);
    sbatch.arg(format!("--job-name={}", node.job_name(&submission.pod)));
    sbatch.arg("--chdir").arg(&pod.dir).arg("--output").arg(pod.output_file()).arg("--error").arg(pod.output_file());
    let output = command::output(&mut sbatch, &script, LONGEST_CALL)?;
    let id = output.stdout.lines().last().and_then(|line| line.trim().split(';').next());
    match id.filter(|id| output.succeeded && id.parse::<u64>().is_ok()) {
        Some(id) => Ok(id.into()),
        None => Err(failure::error(
            classify(&output.complaint),
            "",
            format!("Slurm did not take the job: {}", output.complaint),
        )),
    }
}

/// What sbatch's complaint means. Only one that is known to be a refusal rules out that the job was submitted.
fn classify(complaint: &str) -> FailureKind {
    let complaint = complaint.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
    let in_transit = ["timed out", "zero bytes", "receive failure", "send failure", "communication", "was killed"];
    let garbled = ["unexpected m", "insane message", "header lengths", "connection reset", "broken pipe"];
    let passing = ["unable to contact", "authentication", "credential", "i/o error", "standby", "submissions disabled"];
    // A site's submission filter gives "Unspecified error".
    let refusals = [
        "invalid",
        "not available",
        "violates",
        "denied",
        "not permitted",
        "exceeds",
        "more processors",
        "no partition",
        "unspecified error",
        "unrecognized option",
        "--help",
    ];
    if says(&in_transit) || says(&garbled) {
        FailureKind::UnknownOutcome
    } else if says(&["maxsubmit", "grpsubmit", "temporarily", "unable to add job"]) {
        FailureKind::NoCapacity
    } else if says(&passing) || says(&["inactive or drain"]) {
        FailureKind::Unavailable
    } else if says(&refusals) {
        FailureKind::Invalid
    } else {
        FailureKind::UnknownOutcome
    }
}

/// Takes over changed images and added containers. The rest stays as it was submitted.
pub fn update_spec(node: &NodeFolder, key: &str, edited: Pod) -> Result<()> {
    let pod = node.pod(key)?;
    let before = pod.spec()?;
    let mut spec = before.clone();
    for container in edited.containers {
        match spec.containers.iter_mut().find(|known| known.name == container.name) {
            Some(known) if known.image.name != container.image.name => known.image = container.image,
            Some(_) => {}
            None => spec.containers.push(container),
        }
    }
    if spec == before {
        return Ok(());
    }
    if let Some(image) = pulls::first_missing(&pod, &spec)? {
        return Err(failure::waiting("Pulling", format!("image {image:?} is being pulled on the login node")));
    }
    files::write_json(&pod.spec_file(), &spec)?;
    node.wake(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_refusal_says_that_no_job_was_made() {
        for (complaint, kind) in [
            ("Socket timed out on send/recv operation", FailureKind::UnknownOutcome),
            ("Zero Bytes were transmitted or received", FailureKind::UnknownOutcome),
            ("Unexpected message received", FailureKind::UnknownOutcome),
            ("Words of a later Slurm", FailureKind::UnknownOutcome),
            ("Slurm backup controller in standby mode", FailureKind::Unavailable),
            ("Unable to contact slurm controller (connect failure)", FailureKind::Unavailable),
            ("Invalid partition name specified", FailureKind::Invalid),
            ("Requested node configuration is not available", FailureKind::Invalid),
        ] {
            assert_eq!(classify(&format!("sbatch: error: Batch job submission failed: {complaint}")), kind);
        }
        let limit =
            "sbatch: error: QOSMaxSubmitJobPerUserLimit sbatch: error: Batch job submission failed: Job violates";
        assert_eq!([classify(limit), classify("")], [FailureKind::NoCapacity, FailureKind::UnknownOutcome]);
    }
}
