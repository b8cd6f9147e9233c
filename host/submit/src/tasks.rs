//! What a submission's pods say of its tasks.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

/// The command did not run, or its status is unknown. As with `env` and `docker run`.
pub const NOT_RUN: u8 = 125;

#[derive(Debug, Clone, PartialEq)]
pub enum TaskState {
    /// With the reason, if it is more than the usual.
    Waiting(Option<String>),
    /// Waiting for something that will not come by itself.
    Stuck(String),
    Running,
    /// With a reason where the code does not tell all.
    Exited(i32, Option<String>),
    /// Ended with no exit code.
    Lost(String),
}

impl TaskState {
    pub fn of(pod: &Pod) -> Self {
        let Some(status) = &pod.status else { return Self::Waiting(None) };
        let container = status.container_statuses.iter().flatten().next();
        let state = container.and_then(|container| container.state.clone()).unwrap_or_default();
        let cause = reason_with_message(&status.reason, &status.message);
        if let Some(end) = state.terminated {
            let reason = end.reason.clone().filter(|reason| !matches!(reason.as_str(), "Completed" | "Error"));
            let why = cause.or_else(|| reason_with_message(&reason, &end.message));
            return match reason.as_deref() {
                Some("ContainerStatusUnknown") => Self::Lost(why.unwrap_or_default()),
                _ => Self::Exited(end.exit_code, why),
            };
        }
        if status.phase.as_deref() == Some("Failed") {
            return Self::Lost(cause.unwrap_or("its pod failed before the command started".into()));
        }
        if state.running.is_some() {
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

    pub fn has_log(&self) -> bool {
        matches!(self, Self::Running | Self::Exited(..))
    }

    pub fn has_ended(&self) -> bool {
        self.status().is_some()
    }

    fn status(&self) -> Option<u8> {
        match self {
            Self::Exited(code, _) => Some(u8::try_from(*code).unwrap_or(u8::MAX)),
            Self::Lost(_) => Some(NOT_RUN),
            _ => None,
        }
    }

    /// What the user should hear of a task that has just come to this state.
    pub fn announcement(&self, index: u32) -> Option<String> {
        match self {
            Self::Running | Self::Waiting(None) | Self::Exited(0, _) => None,
            Self::Waiting(Some(why)) | Self::Stuck(why) => Some(format!("waiting: {why}")),
            Self::Exited(code, None) => Some(format!("task {index} exited with status {code}")),
            Self::Exited(code, Some(why)) => Some(format!("task {index} exited with status {code}: {why}")),
            Self::Lost(why) => Some(format!("task {index} failed: {why}")),
        }
    }
}

fn reason_with_message(reason: &Option<String>, message: &Option<String>) -> Option<String> {
    let reason = reason.as_ref()?;
    Some(message.as_ref().map_or(reason.clone(), |message| format!("{reason}: {message}")))
}

pub fn index_of(pod: &Pod) -> Option<u32> {
    pod.annotations().get("batch.kubernetes.io/job-completion-index")?.parse().ok()
}

pub struct Tasks {
    count: u32,
    states: BTreeMap<u32, TaskState>,
    running: u32,
    succeeded: u32,
    failed: u32,
    any_ran: bool,
}

impl Tasks {
    pub fn new(count: u32) -> Self {
        Self { count, states: BTreeMap::new(), running: 0, succeeded: 0, failed: 0, any_ran: false }
    }

    /// False if that is no change. A task that has ended stays so.
    pub fn set(&mut self, index: u32, state: &TaskState) -> bool {
        let before = self.states.get(&index);
        if index >= self.count || before.is_some_and(|before| before.has_ended() || before == state) {
            return false;
        }
        self.running -= u32::from(before == Some(&TaskState::Running));
        self.running += u32::from(*state == TaskState::Running);
        self.succeeded += u32::from(state.status() == Some(0));
        self.failed += u32::from(state.status().is_some_and(|status| status != 0));
        self.any_ran |= state.has_log();
        self.states.insert(index, state.clone());
        true
    }

    pub fn any_ran(&self) -> bool {
        self.any_ran
    }

    /// Once all have ended: the status of the lowest-numbered task that failed, or 0.
    pub fn status(&self) -> Option<u8> {
        let first_failure =
            || self.states.values().filter_map(TaskState::status).find(|status| *status != 0).unwrap_or(0);
        (self.succeeded + self.failed == self.count).then(first_failure)
    }

    pub fn progress(&self) -> String {
        let Self { count, running, succeeded, failed, .. } = self;
        let waiting = count - running - succeeded - failed;
        format!("{succeeded}/{count} succeeded, {failed} failed, {running} running, {waiting} waiting")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn state(mut status: Value, container: Value) -> TaskState {
        let fields =
            json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": container});
        status["containerStatuses"] = json!([fields]);
        TaskState::of(&serde_json::from_value(json!({"status": status})).unwrap())
    }

    #[test]
    fn only_a_real_exit_gives_a_code() {
        let ended = |reason| json!({"terminated": {"exitCode": 137, "reason": reason}});
        assert_eq!(state(json!({}), ended("Error")), TaskState::Exited(137, None));
        assert_eq!(state(json!({}), ended("OOMKilled")), TaskState::Exited(137, Some("OOMKilled".into())));
        assert!(matches!(state(json!({}), ended("ContainerStatusUnknown")), TaskState::Lost(_)));
        let refused = json!({"phase": "Failed", "reason": "NoNodeFits", "message": "too big"});
        assert_eq!(state(refused, json!({"waiting": {}})), TaskState::Lost("NoNodeFits: too big".into()));
    }

    #[test]
    fn the_lowest_failed_task_gives_the_status() {
        let mut tasks = Tasks::new(3);
        for (index, state) in
            [(2, TaskState::Exited(9, None)), (1, TaskState::Running), (1, TaskState::Exited(7, None))]
        {
            assert!(tasks.set(index, &state));
        }
        assert!(!tasks.set(1, &TaskState::Lost("deleted".into())));
        assert_eq!(
            (tasks.status(), tasks.progress().as_str()),
            (None, "0/3 succeeded, 2 failed, 0 running, 1 waiting")
        );
        tasks.set(0, &TaskState::Exited(0, None));
        assert_eq!(tasks.status(), Some(7));
    }
}
