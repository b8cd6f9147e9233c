//! A task's state, and what its runner noted of each container, as a report.

use davit_sdk::{ContainerReport, ContainerState, Report, Termination, WorkloadState, time};
use serde::Deserialize;

use crate::notes::replay;
use crate::runs::{Runs, Stage};
use crate::task::Handle;

/// What to select when listing tasks. Their command lines and environments would be most of the bytes.
pub const FIELDS: &str = "id,displayName,state,executionInfo";

pub const REQUEUED: &str = "Requeued";
pub const BACK_IN_QUEUE: &str = "Batch took the task off its VM, and queued it again.";

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: String,
    pub display_name: Option<String>,
    state: Option<String>,
    execution_info: Option<Execution>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Execution {
    start_time: Option<String>,
    end_time: Option<String>,
    exit_code: Option<i32>,
    failure_info: Option<Failure>,
    requeue_count: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Failure {
    code: Option<String>,
    message: Option<String>,
}

impl Task {
    pub fn is_running(&self) -> bool {
        self.state.as_deref() == Some("running")
    }

    pub fn is_completed(&self) -> bool {
        self.state.as_deref() == Some("completed")
    }

    pub fn start_time(&self) -> Option<&str> {
        self.execution_info.as_ref()?.start_time.as_deref()
    }

    pub fn has_succeeded(&self) -> bool {
        self.is_completed() && self.execution_info.as_ref().is_some_and(|execution| execution.exit_code == Some(0))
    }

    /// What the handle knew of the task's runs, brought up to date.
    pub fn runs(&self, handle: &Handle) -> Runs {
        let requeues = self.execution_info.as_ref().and_then(|execution| execution.requeue_count).unwrap_or(0);
        let stage = match self.state.as_deref() {
            Some("running") => Stage::Running(self.start_time().and_then(time::parse)),
            Some("completed") => Stage::Completed,
            _ => Stage::Queued,
        };
        handle.runs.unwrap_or(Runs::after(requeues)).advance(stage, requeues)
    }

    /// Without `notes`, which are the lines of the runner's `containers.state`, every container shares the task's state.
    pub fn report(&self, handle: &Handle, notes: Option<&str>) -> Report {
        let mut runs = self.runs(handle);
        let handle_with = |runs| Some(Handle { runs: Some(runs), ..handle.clone() }.text());
        // A second run that has already succeeded is past preventing, and its result is true.
        if runs.interrupted && !handle.restarts && !self.has_succeeded() {
            let message = "Batch took the task off its VM, and the pod's restart policy forbids another run.";
            let report = Report { handle: handle_with(runs), ..Report::new(WorkloadState::Stopped) };
            return report.disrupted(REQUEUED, message);
        }
        let execution = self.execution_info.clone().unwrap_or_default();
        let failure = execution.failure_info.unwrap_or_default();
        let started = self.start_time().and_then(time::parse);
        let end = Termination {
            exit_code: execution.exit_code.unwrap_or(1),
            message: failure.message.unwrap_or_default(),
            started,
            finished: execution.end_time.as_deref().and_then(time::parse),
            ..Termination::default()
        };
        let (state, shared) = match self.state.as_deref() {
            Some("running") => (WorkloadState::Active, ContainerState::Running(started)),
            Some("completed") => (WorkloadState::Stopped, ContainerState::Terminated(end.clone())),
            Some("preparing") => {
                (WorkloadState::Pending, ContainerState::waiting("Preparing", "The VM is being prepared."))
            }
            _ => (WorkloadState::Pending, ContainerState::waiting("Queued", "The task is waiting for a VM.")),
        };
        let passed = match state {
            WorkloadState::Pending => shared.clone(),
            _ => ContainerState::Terminated(Termination { started, finished: started, ..Termination::default() }),
        };
        let inits = handle.inits.iter().map(|name| (name, &passed));
        let container = |(name, shared): (&String, &ContainerState)| {
            let mut report =
                notes.map_or_else(|| ContainerReport::new(name, shared.clone()), |notes| replay(name, notes));
            if let (ContainerState::Running(since), true) = (&report.state, self.is_completed()) {
                report.state =
                    ContainerState::Terminated(Termination { exit_code: 137, started: *since, ..end.clone() });
            }
            report.instance = report.instance.saturating_add(runs.first_instance);
            report.started = matches!(report.state, ContainerState::Running(_));
            report.ready = report.started;
            if !matches!(report.state, ContainerState::Waiting(_)) {
                report.id = format!("batch://{}/{name}/{}", handle.task, report.instance);
            }
            report
        };
        let containers: Vec<_> = inits.chain(handle.apps.iter().map(|name| (name, &shared))).map(container).collect();
        let (reason, message) = match failure.code.filter(|code| code != "FailureExitCode") {
            _ if !self.is_completed() || self.has_succeeded() => Default::default(),
            Some(code) => (code, end.message),
            None => unexplained_failure(&containers),
        };
        runs.highest_instance = containers.iter().map(|it| it.instance).fold(runs.highest_instance, u32::max);
        let report = Report { state, reason, message, containers, handle: handle_with(runs), ..Report::default() };
        if runs.interrupted && state == WorkloadState::Pending {
            report.disrupted(REQUEUED, BACK_IN_QUEUE)
        } else {
            report
        }
    }
}

/// The reason and message for a failed task, unless a container's exit code says it all.
fn unexplained_failure(containers: &[ContainerReport]) -> (String, String) {
    let cause = containers.iter().find_map(|container| match &container.state {
        ContainerState::Terminated(end) if end.reason == "ErrImagePull" => {
            Some((end.reason.clone(), format!("The image of container {} could not be pulled.", container.name)))
        }
        ContainerState::Terminated(end) if end.reason == "CreateContainerConfigError" => {
            let why = "has runAsNonRoot, and its image's user is root or is not a number; set runAsUser";
            Some((end.reason.clone(), format!("Container {} {why}.", container.name)))
        }
        ContainerState::Terminated(end) if end.exit_code != 0 => Some(Default::default()),
        _ => None,
    });
    cause.unwrap_or_else(|| {
        ("ProviderFailed".into(), "The task failed outside its containers: see its stderr.txt.".into())
    })
}
