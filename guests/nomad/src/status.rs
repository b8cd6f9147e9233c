//! From what Nomad says of a job to a report. Nothing here sends a request.

use davit_sdk::*;
use serde_json::Value;

use crate::api::{Allocation, Job, TaskEvent, TaskState};

pub fn of_allocation(job: &Job, allocation: &Allocation, address: Option<String>) -> Report {
    let tasks = allocation.task_states.iter().flatten();
    let containers = tasks.map(|(name, task)| {
        let state = task_state(task);
        ContainerReport {
            id: format!("nomad://{}/{name}", allocation.id),
            ready: matches!(state, ContainerState::Running(_)),
            ..ContainerReport::new(name, state)
        }
    });
    let state = match allocation.client_status.as_str() {
        _ if allocation.has_ended() => WorkloadState::Stopped,
        "pending" => WorkloadState::Pending,
        _ => WorkloadState::Active,
    };
    let report = Report { ips: address.into_iter().collect(), containers: containers.collect(), ..Report::new(state) };
    let why = &allocation.desired_description;
    match (allocation.client_status.as_str(), allocation.desired_status.as_str()) {
        _ if state != WorkloadState::Stopped => report,
        ("lost", _) => report.disrupted("NodeLost", "Nomad lost the pod's client"),
        (_, "evict") => report.disrupted("Preempted", why),
        (_, "stop") if !job.stop => report.disrupted("Evicted", why),
        _ => report,
    }
}

fn task_state(task: &TaskState) -> ContainerState {
    let [started, finished] = [&task.started_at, &task.finished_at].map(|at| at.as_deref().and_then(time::parse));
    let events = || task.events.iter().flatten();
    if task.state != "dead" {
        return match started {
            Some(_) => ContainerState::Running(started),
            None => ContainerState::waiting("", ""),
        };
    }
    let end = Termination { started, finished, ..Termination::default() };
    // The later events only repeat that the task is not restarted.
    let is_failure = |event: &&TaskEvent| event.kind == "Driver Failure" || event.fails_task;
    ContainerState::Terminated(match (events().rfind(|event| event.kind == "Terminated"), events().find(is_failure)) {
        (Some(exit), _) => {
            let out_of_memory =
                exit.details.iter().flatten().any(|(key, value)| key == "oom_killed" && value == "true");
            Termination {
                exit_code: exit.exit_code,
                reason: if out_of_memory { "OOMKilled" } else { "" }.into(),
                ..end
            }
        }
        (None, _) if started.is_some() => {
            Termination { exit_code: 137, reason: "ContainerStatusUnknown".into(), ..end }
        }
        (None, Some(failure)) => {
            Termination { exit_code: 128, reason: "StartError".into(), message: failure.display_message.clone(), ..end }
        }
        // Another task failed, or the job was stopped, before its turn.
        (None, None) => return ContainerState::waiting("", ""),
    })
}

/// A job that has no allocation yet, with the scheduler's reasons.
pub fn unplaced(evaluations: &[Value]) -> Report {
    let blocked = evaluations.iter().find(|evaluation| evaluation["Status"] == "blocked");
    let Some(metrics) = blocked.map(|evaluation| &evaluation["FailedTGAllocs"]["pod"]) else {
        return Report::new(WorkloadState::Pending);
    };
    let counted = |field: &str, what: &str| -> Vec<String> {
        let entries = metrics[field].as_object().into_iter().flatten();
        entries.map(|(name, clients)| format!("{what} {name} ({clients})")).collect()
    };
    let reasons = [counted("DimensionExhausted", "out of"), counted("ConstraintFiltered", "ruled out by")].concat();
    let message = match reasons.is_empty() {
        true => "Nomad has no client in these datacenters and this node pool".into(),
        false => format!("Nomad has no client for the pod: {}", reasons.join(", ")),
    };
    Report { reason: "Unschedulable".into(), message, ..Report::new(WorkloadState::Pending) }
}
