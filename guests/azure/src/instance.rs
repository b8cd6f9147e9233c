//! A container's `instanceView`, which Container Instances and Mesh report alike. Any field may be missing.

use davit_sdk::{ContainerReport, ContainerState, Termination, Timestamp, time};
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceView {
    restart_count: Option<u32>,
    current_state: Option<State>,
    previous_state: Option<State>,
    events: Option<Vec<Event>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    state: Option<String>,
    start_time: Option<String>,
    finish_time: Option<String>,
    /// A number, or in Mesh a string.
    exit_code: Option<Value>,
    detail_status: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub name: Option<String>,
    pub message: Option<String>,
    last_timestamp: Option<String>,
}

/// Mesh leaves the zone off some times, which are in UTC.
fn parse_time(text: Option<&str>) -> Option<Timestamp> {
    text.and_then(|text| time::parse(text).or_else(|| time::parse(&format!("{text}Z"))))
}

impl Event {
    pub fn time(&self) -> Option<Timestamp> {
        parse_time(self.last_timestamp.as_deref())
    }
}

impl State {
    fn termination(&self) -> Option<Termination> {
        let detail = self.detail_status.as_deref().unwrap_or_default();
        let unstated_code = match (self.state.as_deref()?, detail) {
            ("Succeeded", _) | ("Terminated", "Completed") => 0,
            ("Failed" | "Canceled", _) | ("Terminated", "Error") => 1,
            ("Terminated", _) => 137,
            _ => return None,
        };
        let stated_code =
            self.exit_code.as_ref().and_then(|code| code.as_i64().or_else(|| code.as_str()?.parse().ok()));
        let (reason, message) = match detail {
            "Completed" | "Error" => ("", ""),
            "OOMKilled" => (detail, ""),
            _ => ("", detail),
        };
        Some(Termination {
            // Windows' codes are unsigned, and wrap as they do in a kubelet.
            exit_code: stated_code.map_or(unstated_code, |code| code as i32),
            reason: reason.into(),
            message: message.into(),
            started: parse_time(self.start_time.as_deref()),
            finished: parse_time(self.finish_time.as_deref()),
        })
    }
}

impl InstanceView {
    pub fn events(&self) -> &[Event] {
        self.events.as_deref().unwrap_or_default()
    }

    /// Azure tells nothing of readiness, so a container that runs is ready.
    pub fn report(&self, name: &str, image: Option<&str>) -> ContainerReport {
        let state = self.state();
        let running = matches!(state, ContainerState::Running(_));
        ContainerReport {
            instance: self.restart_count.unwrap_or(0),
            image: image.unwrap_or_default().into(),
            previous: self.previous_state.as_ref().and_then(State::termination),
            started: running,
            ready: running,
            ..ContainerReport::new(name, state)
        }
    }

    fn state(&self) -> ContainerState {
        let unknown = State::default();
        let current = self.current_state.as_ref().unwrap_or(&unknown);
        if let Some(termination) = current.termination() {
            return ContainerState::Terminated(termination);
        }
        if current.state.as_deref() == Some("Running") {
            let starts =
                self.events().iter().filter(|event| matches!(event.name.as_deref(), Some("Created" | "Started")));
            let stated = parse_time(current.start_time.as_deref());
            return ContainerState::Running(stated.or_else(|| starts.filter_map(Event::time).max()));
        }
        let detail = current.detail_status.as_deref().unwrap_or_default();
        if let Some(rest) = detail.strip_prefix("CrashLoopBackOff") {
            return ContainerState::waiting("CrashLoopBackOff", rest.trim_start_matches([':', ' ']));
        }
        let newest = self.events().iter().max_by_key(|event| event.time());
        match newest.and_then(|event| event.message.as_deref()) {
            Some(message) if message.starts_with("Failed to pull") => ContainerState::waiting("ErrImagePull", message),
            _ => ContainerState::waiting("", detail),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report(view: Value) -> ContainerReport {
        serde_json::from_value::<InstanceView>(view).unwrap().report("main", None)
    }

    #[test]
    fn a_finished_container_keeps_its_exit_code() {
        for (state, code) in [
            (json!({"state": "Terminated", "exitCode": 7, "detailStatus": "Error"}), 7),
            (json!({"state": "Terminated", "exitCode": "3"}), 3),
            (json!({"state": "Terminated", "exitCode": 3_221_225_786_u32}), -1_073_741_510),
            (json!({"state": "Terminated", "detailStatus": "Completed"}), 0),
            (json!({"state": "Terminated", "exitCode": null}), 137),
            (json!({"state": "Succeeded"}), 0),
            (json!({"state": "Canceled"}), 1),
        ] {
            let found = report(json!({"currentState": state}));
            assert!(matches!(&found.state, ContainerState::Terminated(end) if end.exit_code == code), "{found:?}");
            assert!(!found.ready);
        }
    }

    #[test]
    fn a_crashing_container_does_not_show_as_running() {
        let found = report(json!({
            "restartCount": 4,
            "currentState": {"state": "Waiting", "detailStatus": "CrashLoopBackOff: Back-off restarting failed"},
            "previousState": {"state": "Terminated", "exitCode": 2, "finishTime": "2024-01-01T00:00:09Z"},
        }));
        assert_eq!(found.state, ContainerState::waiting("CrashLoopBackOff", "Back-off restarting failed"));
        assert_eq!((found.instance, found.ready), (4, false));
        assert_eq!(found.previous.unwrap().finished, time::parse("2024-01-01T00:00:09Z"));
    }

    #[test]
    fn a_start_time_comes_from_an_event_without_a_zone() {
        let found = report(json!({
            "currentState": {"state": "Running", "exitCode": "0"},
            "previousState": {"state": "NotSpecified", "exitCode": "0"},
            "events": [{"name": "Created", "lastTimestamp": "2018-04-06T06:36:06.0887046"}],
        }));
        assert_eq!(found.state, ContainerState::Running(time::parse("2018-04-06T06:36:06.0887046Z")));
        assert_eq!(found.previous, None);
    }

    #[test]
    fn a_failed_pull_is_named() {
        let found = report(json!({"events": [{"name": "Failed", "message": "Failed to pull image \"x\""}]}));
        assert_eq!(found.state, ContainerState::waiting("ErrImagePull", "Failed to pull image \"x\""));
        assert_eq!(report(json!({})).state, ContainerState::waiting("", ""));
    }
}
