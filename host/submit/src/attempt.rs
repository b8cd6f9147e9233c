//! What a pod says of one attempt at a task.

use std::fmt;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::slim_pod::SlimPod;

/// The command did not run, or its result is unknown. As with `env` and `docker run`.
pub const NOT_RUN: u8 = 125;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// Not the same as code 0, with which a command may also answer a time-out.
    pub succeeded: bool,
    pub exit_code: Option<i32>,
    /// Where the code does not tell all.
    pub reason: Option<String>,
}

impl Outcome {
    pub fn lost(why: impl Into<String>) -> Self {
        Self { succeeded: false, exit_code: None, reason: Some(why.into()) }
    }

    pub fn status(&self) -> u8 {
        match self.exit_code {
            _ if self.succeeded => 0,
            None | Some(0) => NOT_RUN,
            Some(code) => u8::try_from(code).unwrap_or(u8::MAX),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.exit_code {
            Some(code) => write!(out, "exited with status {code}")?,
            None => write!(out, "failed")?,
        }
        self.reason.iter().try_for_each(|why| write!(out, ": {why}"))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum State {
    /// With the reason, if it is more than the usual.
    Waiting(Option<String>),
    /// Waiting for something that will not come by itself.
    Stuck(String),
    Running,
    Ended(Outcome),
}

impl State {
    fn of(pod: &SlimPod) -> Self {
        let Some(status) = &pod.status else { return Self::Waiting(None) };
        let container = status.container_statuses.iter().flatten().next();
        let state = container.and_then(|container| container.state.clone()).unwrap_or_default();
        let cause = reason_with_message(&status.reason, &status.message);
        // The Job goes by the phase, which may follow the container's end.
        let succeeded = status.phase.as_deref() == Some("Succeeded");
        if succeeded || status.phase.as_deref() == Some("Failed") {
            return Self::Ended(match state.terminated {
                _ if succeeded => Outcome { succeeded, exit_code: Some(0), reason: None },
                None => Outcome::lost(cause.unwrap_or("its pod failed before the command started".into())),
                Some(end) => {
                    let reason = end.reason.filter(|reason| !matches!(reason.as_str(), "Completed" | "Error"));
                    let exit_code = (reason.as_deref() != Some("ContainerStatusUnknown")).then_some(end.exit_code);
                    Outcome {
                        succeeded,
                        exit_code,
                        reason: cause.or_else(|| reason_with_message(&reason, &end.message)),
                    }
                }
            });
        }
        if state.running.is_some() || state.terminated.is_some() {
            return Self::Running;
        }
        let waiting = state.waiting.unwrap_or_default();
        let why = reason_with_message(&waiting.reason, &waiting.message);
        match waiting.reason.as_deref() {
            Some("ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => Self::Stuck(why.unwrap_or_default()),
            Some("ContainerCreating" | "PodInitializing") => Self::Waiting(None),
            Some(_) => Self::Waiting(why),
            None => {
                let mut conditions = status.conditions.iter().flatten();
                let unplaced =
                    conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
                Self::Waiting(unplaced.and_then(|condition| reason_with_message(&condition.reason, &condition.message)))
            }
        }
    }
}

pub struct Attempt {
    pub pod: String,
    /// In the Job, which in a later round is not the task's number.
    pub index: usize,
    /// How many attempts came before, and how many of those used up a retry.
    pub number: u32,
    pub failures: u32,
    pub state: State,
    pub is_disrupted: bool,
    pub is_deleted: bool,
    was_refused: bool,
}

impl Attempt {
    pub fn of(pod: &SlimPod, is_gone: bool) -> Option<Self> {
        let number = |name| pod.annotations().get(&format!("batch.kubernetes.io/job-{name}"))?.parse::<u32>().ok();
        let failures = number("index-failure-count").unwrap_or(0);
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let reason = pod.status.as_ref().and_then(|status| status.reason.as_deref());
        Some(Self {
            pod: pod.name_any(),
            index: number("completion-index")? as usize,
            number: failures.saturating_add(number("index-ignored-failure-count").unwrap_or(0)),
            failures,
            state: match State::of(pod) {
                state @ State::Ended(_) => state,
                _ if is_gone => State::Ended(Outcome::lost("its pod was deleted")),
                state => state,
            },
            is_disrupted: conditions.any(|found| found.type_ == "DisruptionTarget" && found.status == "True"),
            is_deleted: is_gone || pod.metadata.deletion_timestamp.is_some(),
            was_refused: reason.is_some_and(|reason| reason != "DeadlineExceeded"),
        })
    }

    pub fn has_log(&self) -> bool {
        matches!(self.state, State::Running | State::Ended(Outcome { exit_code: Some(_), .. }))
    }

    /// Whether the Job is sure to make no further attempt. It may or may not count a pod that is deleted.
    pub fn is_last(&self, retries: u32) -> bool {
        let State::Ended(outcome) = &self.state else { return false };
        !self.is_deleted && (outcome.succeeded || (!self.is_disrupted && self.failures >= retries))
    }

    /// Why the command did not start, if other tasks would fare the same.
    pub fn obstacle(&self) -> Option<&str> {
        match &self.state {
            State::Stuck(why) => Some(why),
            State::Ended(outcome) if self.was_refused && !self.is_disrupted && !self.has_log() => {
                outcome.reason.as_deref()
            }
            _ => None,
        }
    }
}

fn reason_with_message(reason: &Option<String>, message: &Option<String>) -> Option<String> {
    let reason = reason.as_ref()?;
    Some(message.as_ref().map_or(reason.clone(), |message| format!("{reason}: {message}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn failed(mut status: Value, container: Value) -> Attempt {
        let fields =
            json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": container});
        status["containerStatuses"] = json!([fields]);
        status["phase"] = "Failed".into();
        let metadata = json!({"annotations": {"batch.kubernetes.io/job-completion-index": "0"}});
        Attempt::of(&serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap(), false).unwrap()
    }

    fn ending(attempt: Attempt) -> (u8, String) {
        let State::Ended(outcome) = attempt.state else { panic!("it has not ended") };
        (outcome.status(), outcome.to_string())
    }

    #[test]
    fn only_a_real_exit_gives_a_code() {
        let ended = |reason| ending(failed(json!({}), json!({"terminated": {"exitCode": 137, "reason": reason}})));
        assert_eq!(ended("Error"), (137, "exited with status 137".into()));
        assert_eq!(ended("OOMKilled"), (137, "exited with status 137: OOMKilled".into()));
        assert_eq!(ended("ContainerStatusUnknown").0, NOT_RUN);
        let refused = failed(json!({"reason": "NoNodeFits", "message": "too big"}), json!({"waiting": {}}));
        assert_eq!(refused.obstacle(), Some("NoNodeFits: too big"));
    }

    #[test]
    fn a_polite_answer_to_a_timeout_is_no_success() {
        let late = failed(json!({"reason": "DeadlineExceeded"}), json!({"terminated": {"exitCode": 0}}));
        assert!(late.is_last(0) && !late.is_last(1));
        assert_eq!(ending(late).0, NOT_RUN);
    }

    #[test]
    fn a_disruption_is_neither_the_end_nor_an_obstacle() {
        let status = json!({"reason": "Preempted", "conditions": [{"type": "DisruptionTarget", "status": "True"}]});
        let preempted = failed(status, json!({"waiting": {}}));
        assert!(!preempted.is_last(0) && preempted.obstacle().is_none());
    }
}
