//! A remote pod's status as a report.

use davit_sdk::*;

use crate::remote_pod::{AGENT, ContainerStatus, RECEIVER, RemotePod, StateDetails};

pub fn report(pod: &RemotePod) -> Report {
    let ips: Vec<_> = pod.status.pod_ips.iter().map(|address| address.ip.clone()).collect();
    let state = match () {
        () if pod.is_terminal() => WorkloadState::Stopped,
        () if ips.is_empty() && pod.status.phase != "Running" => WorkloadState::Pending,
        () => WorkloadState::Active,
    };
    let mut containers: Vec<_> = pod.statuses().filter(|status| !pod.is_added(&status.name)).map(container).collect();
    if let Some(why) = obstacle(pod) {
        let specs =
            pod.spec.init_containers.iter().chain(&pod.spec.containers).filter(|spec| !pod.is_added(&spec.name));
        containers = specs.map(|spec| ContainerReport::new(&spec.name, ContainerState::Waiting(why.clone()))).collect();
    }
    // When a remote node falls silent, the controller marks the pod unready and leaves its containers as they were.
    let silent = pod.condition("Ready", "False").is_some() && pod.condition("ContainersReady", "True").is_some();
    for container in &mut containers {
        container.ready &= !silent;
    }
    let (reason, message) = cause(pod);
    let report = Report { ips, containers, ..Report::new(state) };
    if pod.has_failed() && pod.condition("DisruptionTarget", "True").is_some() {
        return report.disrupted(reason, message);
    }
    Report { reason, message, ..report }
}

/// What holds up the whole pod, before any of its own containers has a turn.
fn obstacle(pod: &RemotePod) -> Option<Waiting> {
    if let Some(condition) = pod.condition("PodScheduled", "False") {
        return Some(Waiting { reason: condition.reason.clone(), message: condition.message.clone() });
    }
    agent_trouble(pod).or_else(|| explained_wait(pod.container(RECEIVER)?))
}

/// Once the pod's own containers have begun, the host shows a broken tunnel by itself.
fn agent_trouble(pod: &RemotePod) -> Option<Waiting> {
    let has_begun = |own: &ContainerStatus| own.state.waiting.is_none() || own.last_state.terminated.is_some();
    if !pod.is_added(AGENT) || pod.statuses().any(|status| !pod.is_added(&status.name) && has_begun(status)) {
        return None;
    }
    let agent = pod.container(AGENT).filter(|agent| !agent.started)?;
    match agent.last_state.terminated.as_ref().filter(|end| !end.message.is_empty()) {
        Some(end) => Some(Waiting { reason: "TunnelAgentFailed".into(), message: end.message.trim().into() }),
        None => explained_wait(agent),
    }
}

fn explained_wait(container: &ContainerStatus) -> Option<Waiting> {
    let waiting = container.state.waiting.as_ref()?;
    (!waiting.message.is_empty()).then(|| Waiting { reason: waiting.reason.clone(), message: waiting.message.clone() })
}

/// Why the remote cluster ended the pod, if it did.
pub fn cause(pod: &RemotePod) -> (String, String) {
    let receiver = pod.container(RECEIVER).and_then(|receiver| receiver.state.terminated.as_ref());
    if !pod.has_failed() {
        Default::default()
    } else if !pod.status.reason.is_empty() {
        (pod.status.reason.clone(), pod.status.message.clone())
    } else if let Some(disruption) = pod.condition("DisruptionTarget", "True") {
        (disruption.reason.clone(), disruption.message.clone())
    } else if pod.is_deleted() {
        ("RemotePodDeleted".into(), format!("Someone else deleted remote pod {}", pod.metadata.name))
    } else if let Some(end) = receiver.filter(|end| end.exit_code != 0) {
        let advice = "set ship-image to an image that has sh and head";
        (
            "FailedCopy".into(),
            format!("The container that receives files failed ({} {}); {advice}", end.reason, end.message),
        )
    } else {
        Default::default()
    }
}

fn container(status: &ContainerStatus) -> ContainerReport {
    let state = match (&status.state.terminated, &status.state.running, &status.state.waiting) {
        (Some(end), ..) => ContainerState::Terminated(termination(end)),
        (_, Some(running), _) => ContainerState::Running(running.started_at.as_deref().and_then(time::parse)),
        // The host chooses between these two by the local pod, which lacks the receiver.
        (.., Some(waiting)) if !matches!(waiting.reason.as_str(), "ContainerCreating" | "PodInitializing") => {
            ContainerState::waiting(&waiting.reason, &waiting.message)
        }
        _ => ContainerState::waiting("", ""),
    };
    ContainerReport {
        instance: status.restart_count.try_into().unwrap_or(0),
        id: status.container_id.clone(),
        image_id: status.image_id.clone(),
        previous: status.last_state.terminated.as_ref().map(termination),
        started: status.started,
        ready: status.ready,
        ..ContainerReport::new(&status.name, state)
    }
}

fn termination(end: &StateDetails) -> Termination {
    Termination {
        exit_code: end.exit_code,
        reason: end.reason.clone(),
        message: end.message.clone(),
        started: end.started_at.as_deref().and_then(time::parse),
        finished: end.finished_at.as_deref().and_then(time::parse),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::remote_pod::STOPPING;

    fn pod(metadata: Value, status: Value) -> RemotePod {
        let spec =
            json!({"restartPolicy": "Never", "initContainers": [{"name": RECEIVER}], "containers": [{"name": "main"}]});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    fn exited(phase: &str, code: i32) -> Value {
        let end = json!({"exitCode": code, "startedAt": null, "finishedAt": "2024-01-01T00:00:00Z"});
        json!({"phase": phase, "containerStatuses": [{"name": "main", "state": {"terminated": end}}]})
    }

    #[test]
    fn a_failure_is_known_before_the_phase_says_so() {
        assert!(pod(json!({}), exited("Running", 3)).has_failed());
        assert!(!pod(json!({}), exited("Running", 0)).has_failed());
        assert!(!pod(json!({"annotations": {STOPPING: "true"}}), exited("Failed", 143)).has_failed());
    }

    #[test]
    fn a_pod_that_someone_deleted_says_so() {
        let report = report(&pod(json!({"deletionGracePeriodSeconds": 0}), exited("Failed", 137)));
        assert_eq!((report.state, report.reason.as_str()), (WorkloadState::Stopped, "RemotePodDeleted"));
        let end = Termination { exit_code: 137, finished: Some(testing::START), ..Termination::default() };
        assert_eq!(report.containers[0].state, ContainerState::Terminated(end));
    }

    #[test]
    fn the_receivers_trouble_shows_on_the_pods_own_containers() {
        let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": "no such tag"}});
        let report = report(&pod(json!({}), json!({"initContainerStatuses": [{"name": RECEIVER, "state": waiting}]})));
        assert_eq!(
            report.containers,
            [ContainerReport::new("main", ContainerState::waiting("ErrImagePull", "no such tag"))]
        );
    }

    #[test]
    fn a_pod_on_a_silent_node_is_not_ready() {
        let conditions = json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]);
        let main = json!([{"name": "main", "ready": true, "state": {"running": {}}}]);
        let report =
            report(&pod(json!({}), json!({"phase": "Running", "conditions": conditions, "containerStatuses": main})));
        assert!(!report.containers[0].ready);
    }
}
