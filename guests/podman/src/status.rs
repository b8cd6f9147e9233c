//! From what Podman says of a container to what the host is told. Nothing here does I/O.

use davit_sdk::{ContainerReport, ContainerState, Termination, time};

use crate::api::{Event, Inspected};
use crate::names::{self, InstanceName};

const KILLED: i32 = 128 + 9;
const START_FAILED: i32 = 128;
/// What containerd reports for a container whose end nobody saw, as after a reboot.
const UNSEEN: i32 = 255;

pub const START_ERROR: &str = "StartError";

/// What is fetched besides, for an instance that is not running.
#[derive(Default)]
pub struct ExitDetails {
    /// The contents of its message file.
    pub message: String,
    /// Its events, if [`needs_history`].
    pub history: Vec<Event>,
}

pub fn needs_history(container: &Inspected) -> bool {
    lost_exit_code(container) || may_hide_oom_kill(container)
}

/// An attach that arrives as a container ends makes Podman prepare it afresh, which forgets how it ended.
fn lost_exit_code(container: &Inspected) -> bool {
    container.started().is_some() && matches!(container.state.status.as_str(), "created" | "initialized")
}

/// Podman 4 looks for conmon's note of an OOM kill where some versions of conmon do not put it.
fn may_hide_oom_kill(container: &Inspected) -> bool {
    container.podman_major == 4 && container.state.exit_code == KILLED && container.host_config.memory > 0
}

pub fn report(name: &InstanceName<'_>, container: &Inspected, exit_details: ExitDetails) -> ContainerReport {
    ContainerReport {
        instance: name.number,
        id: format!("podman://{}", container.id),
        image: container.label(names::IMAGE).into(),
        image_id: container.label(names::IMAGE_ID).into(),
        ..ContainerReport::new(name.container, state(container, exit_details))
    }
}

fn state(container: &Inspected, ExitDetails { message, history }: ExitDetails) -> ContainerState {
    let started = container.started();
    if container.is_alive() {
        return ContainerState::Running(started);
    }
    if started.is_none() {
        if message.is_empty() {
            return ContainerState::waiting("", "");
        }
        let reason = START_ERROR.into();
        return ContainerState::Terminated(Termination {
            exit_code: START_FAILED,
            reason,
            message,
            started,
            finished: None,
        });
    }
    let finished = time::parse(&container.state.finished_at);
    let exit_code = if lost_exit_code(container) {
        history.iter().find_map(|event| event.actor.attributes.get("containerExitCode")?.parse().ok())
    } else {
        finished.map(|_| container.state.exit_code).filter(|code| *code >= 0)
    };
    let was_told_to_end = history.iter().any(|event| matches!(event.action.as_str(), "kill" | "stop"));
    let reason = match exit_code {
        None => "Unknown",
        Some(_) if container.state.oom_killed || may_hide_oom_kill(container) && !was_told_to_end => "OOMKilled",
        Some(_) => "",
    };
    ContainerState::Terminated(Termination {
        exit_code: exit_code.unwrap_or(UNSEEN),
        reason: reason.into(),
        message,
        started,
        // Podman notes the start only afterwards, so a brief process can seem to end first.
        finished: finished.and(finished.max(started)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, from_value, json};

    const NEVER: &str = "0001-01-01T00:00:00Z";
    const EARLY: &str = "2024-01-01T00:00:01Z";
    const LATE: &str = "2024-01-01T00:00:02Z";

    fn inspected(status: &str, exit_code: i32, started: &str, finished: &str) -> Inspected {
        let state = json!({ "Status": status, "ExitCode": exit_code, "StartedAt": started, "FinishedAt": finished });
        from_value(json!({ "State": state, "HostConfig": { "Memory": 1 << 26 } })).unwrap()
    }

    fn after(action: &str, attributes: Value) -> ExitDetails {
        let event = from_value(json!({ "Action": action, "Actor": { "Attributes": attributes } })).unwrap();
        ExitDetails { history: vec![event], ..ExitDetails::default() }
    }

    fn ending(container: &Inspected, exit_details: ExitDetails) -> (i32, String) {
        match state(container, exit_details) {
            ContainerState::Terminated(ended) => (ended.exit_code, ended.reason),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn an_unstarted_instance_waits_unless_its_start_failed() {
        let container = inspected("created", 0, NEVER, NEVER);
        assert_eq!(state(&container, ExitDetails::default()), ContainerState::waiting("", ""));
        let failed = ExitDetails { message: "no such file".into(), ..ExitDetails::default() };
        assert_eq!(ending(&container, failed), (128, "StartError".into()));
    }

    #[test]
    fn an_oom_kill_is_inferred_only_on_podman_4_and_only_if_podman_sent_no_signal() {
        for (podman_major, action, reason) in [(4, "died", "OOMKilled"), (4, "kill", ""), (5, "died", "")] {
            let container = Inspected { podman_major, ..inspected("exited", 137, EARLY, LATE) };
            assert_eq!(ending(&container, after(action, json!({}))), (137, reason.into()));
        }
    }

    #[test]
    fn a_forgotten_exit_is_never_taken_for_success() {
        let prepared_afresh = inspected("initialized", 0, EARLY, LATE);
        assert_eq!(ending(&prepared_afresh, after("died", json!({ "containerExitCode": "3" }))), (3, String::new()));
        assert_eq!(ending(&prepared_afresh, ExitDetails::default()), (255, "Unknown".into()));
        assert_eq!(ending(&inspected("exited", 0, EARLY, NEVER), ExitDetails::default()), (255, "Unknown".into()));
    }

    #[test]
    fn nothing_finishes_before_it_starts() {
        let state = state(&inspected("exited", 0, LATE, EARLY), ExitDetails::default());
        assert!(matches!(state, ContainerState::Terminated(ended) if ended.finished == time::parse(LATE)));
    }
}
