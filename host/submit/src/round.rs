//! One Job of a run, and the record that it carries in an annotation.

use anyhow::{Context, Result};
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::commands::MOST_TASKS;
use crate::ranges;

/// Holds the run's name, on its Jobs, pods and Secrets.
pub const RUN_LABEL: &str = "davit.dev/run";
pub const RECORD_ANNOTATION: &str = "davit.dev/run-record";
/// Tells a Job that the user has stopped from one that a queue, such as Kueue, has suspended.
pub const CANCELLED_ANNOTATION: &str = "davit.dev/cancelled";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Tells the run from an earlier one of its name.
    pub id: String,
    /// Of the round, from 0.
    pub number: usize,
    /// Of all the run's tasks.
    pub count: u32,
    pub digest: String,
    /// The round's tasks, as a bitmap in hex, which fits in an annotation however they are scattered. Empty for all.
    pub tasks: String,
    pub secrets: Vec<String>,
    /// Whether each log ends with the task's files.
    pub has_outputs: bool,
}

impl Record {
    pub fn bitmap(tasks: &[u32], count: u32) -> String {
        if tasks.len() == count as usize {
            return String::new();
        }
        let mut bytes = vec![0u8; count.div_ceil(8) as usize];
        for task in tasks {
            bytes[*task as usize / 8] |= 1 << (task % 8);
        }
        hex::encode(bytes)
    }

    fn tasks(&self) -> Option<Vec<u32>> {
        let bytes = hex::decode(&self.tasks).ok()?;
        let is_set = |task: &u32| bytes.get(*task as usize / 8).is_some_and(|byte| byte & (1 << (task % 8)) != 0);
        (self.count <= MOST_TASKS).then(|| (0..self.count).filter(|task| bytes.is_empty() || is_set(task)).collect())
    }

    /// The line that comes before and after a task's files in its log.
    pub fn boundary(&self) -> String {
        format!("--davit-files-{}--", self.id)
    }
}

/// A Job as it was when it was read.
#[derive(Clone)]
pub struct Round {
    pub job: String,
    pub uid: String,
    pub record: Record,
    /// The task for each of the Job's indexes.
    pub tasks: Vec<u32>,
    pub retries: u32,
    pub is_cancelled: bool,
    /// Nothing runs, and nothing more will.
    pub is_over: bool,
    pub has_active_pods: bool,
    succeeded: String,
    failed: String,
}

impl Round {
    pub fn of(job: Job) -> Result<Self> {
        let name = job.name_any();
        let damaged = || format!("Job {name} has no valid {RECORD_ANNOTATION} annotation; choose another --name");
        let record = job.annotations().get(RECORD_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
        let record: Record = record.with_context(damaged)?;
        let tasks = record.tasks().with_context(damaged)?;
        let (uid, is_marked) = (job.uid().unwrap_or_default(), job.annotations().contains_key(CANCELLED_ANNOTATION));
        let (spec, status) = (job.spec.unwrap_or_default(), job.status.unwrap_or_default());
        let holds =
            |kind| status.conditions.iter().flatten().any(|found| found.type_ == kind && found.status == "True");
        let is_cancelled = is_marked && spec.suspend == Some(true);
        let has_active_pods = status.active.unwrap_or(0) > 0;
        let has_stopped = holds("Suspended") && !has_active_pods && status.terminating.unwrap_or(0) == 0;
        Ok(Self {
            is_over: holds("Complete") || holds("Failed") || (is_cancelled && has_stopped),
            retries: spec.backoff_limit_per_index.and_then(|limit| limit.try_into().ok()).unwrap_or(0),
            succeeded: status.completed_indexes.unwrap_or_default(),
            failed: status.failed_indexes.unwrap_or_default(),
            job: name,
            uid,
            record,
            tasks,
            is_cancelled,
            has_active_pods,
        })
    }

    pub fn pod_selector(&self) -> String {
        format!("batch.kubernetes.io/controller-uid={}", self.uid)
    }

    /// Each task that the Job has counted, and whether it succeeded. This outlasts the pods.
    pub fn verdicts(&self) -> impl Iterator<Item = (u32, bool)> {
        [(&self.succeeded, true), (&self.failed, false)].into_iter().flat_map(move |(indexes, verdict)| {
            ranges::parse(indexes, self.tasks.len()).map(move |index| (self.tasks[index], verdict))
        })
    }
}

pub fn random_word() -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(8).collect()
}
