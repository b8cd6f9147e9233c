//! Which run of a container a request for logs means, by the kubelet's rules and in its words.

use davit_model::{PodEntry, Timestamp, WorkloadId};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};

use crate::node::container_status;
use crate::reply::Failure;

#[derive(Debug, PartialEq)]
pub(super) struct Instance {
    pub(super) workload: WorkloadId,
    pub(super) number: u32,
    /// A newer one exists.
    pub(super) superseded: bool,
    pub(super) running: bool,
    pub(super) finished: Option<Timestamp>,
}

fn has_container(pod: &Pod, name: &str) -> bool {
    pod.spec.as_ref().is_some_and(|spec| {
        spec.containers.iter().chain(spec.init_containers.iter().flatten()).any(|container| container.name == name)
            || spec.ephemeral_containers.iter().flatten().any(|container| container.name == name)
    })
}

pub(super) fn choose(entry: &PodEntry, container: &str, previous: bool) -> Result<Instance, Failure> {
    let pod = entry.pod.metadata.name.as_deref().unwrap_or_default();
    if !has_container(&entry.pod, container) {
        return Err(Failure::not_found(format!("container {container:?} not found in pod {pod:?}")));
    }
    let refuse = |why: &str| Failure::bad_request(format!("container {container:?} in pod {pod:?} is {why}"));
    let no_previous =
        || Failure::bad_request(format!("previous terminated container {container:?} in pod {pod:?} not found"));

    let status = container_status(&entry.pod, container).ok_or_else(|| refuse("not available"))?;
    let state = status.state.clone().unwrap_or_default();
    let last = status.last_state.as_ref().and_then(|last| last.terminated.as_ref());
    // This reason stands in for a run that vanished, or never happened.
    let ran = |end: &&ContainerStateTerminated| end.reason.as_deref() != Some("ContainerStatusUnknown");
    let (superseded, end) = match (state.terminated.as_ref().filter(ran), last.filter(ran)) {
        _ if !previous && state.running.is_some() => (false, None),
        (Some(end), _) if !previous => (false, Some(end)),
        // During back-off the last run is still the newest.
        (current, Some(last)) => {
            let replaced = last.container_id.is_some() && last.container_id != status.container_id;
            (state.running.is_some() || current.is_some() || replaced, Some(last))
        }
        _ if previous => return Err(no_previous()),
        _ if state.terminated.is_some() || last.is_some() => return Err(refuse("terminated")),
        _ => {
            return Err(match state.waiting.and_then(|waiting| waiting.reason).as_deref() {
                Some("ErrImagePull") => refuse("waiting to start: image can't be pulled"),
                Some("ImagePullBackOff") => refuse("waiting to start: trying and failing to pull image"),
                Some(reason) => refuse(&format!("waiting to start: {reason}")),
                None => refuse("waiting to start - no logs yet"),
            });
        }
    };
    let restarts = u32::try_from(status.restart_count - i32::from(superseded)).ok();
    let number = restarts.and_then(|restarts| entry.instance(container, restarts));
    let (Some(number), Some(workload)) = (number, entry.workload.clone()) else {
        return Err(if previous { no_previous() } else { refuse("not available") });
    };
    let finished = end.and_then(|end| end.finished_at.as_ref()).map(|time| crate::time::nanoseconds(time.0));
    Ok(Instance { workload, number, superseded, running: end.is_none(), finished })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn choice(state: &Value, last: &Value, earlier: u32, previous: bool) -> String {
        let status = json!({"name": "c", "restartCount": 2, "containerID": "r://2", "state": state, "lastState": last});
        let pod = json!({
            "metadata": {"name": "p"},
            "spec": {"containers": [{"name": "c"}]},
            "status": {"containerStatuses": [status]},
        });
        let entry = PodEntry {
            pod: serde_json::from_value(pod).unwrap(),
            workload: Some(WorkloadId {
                uid: "u".into(),
                attempt: 0,
                namespace: "n".into(),
                name: "p".into(),
                handle: None,
            }),
            earlier_restarts: vec![("c".into(), earlier)],
        };
        choose(&entry, "c", previous).map_or_else(|failure| failure.message, |found| found.number.to_string())
    }

    #[test]
    fn the_instance_follows_the_kubelets_rules() {
        let ended = |id| json!({"terminated": {"exitCode": 1, "containerID": id}});
        let waiting = |reason| json!({"waiting": {"reason": reason}});
        let lost = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
        let (running, none) = (json!({"running": {}}), json!({}));
        let no_previous = r#"previous terminated container "c" in pod "p" not found"#;
        let pulling = r#"container "c" in pod "p" is waiting to start: trying and failing to pull image"#;
        for (state, last, earlier, plain, previous) in [
            (&running, &ended("r://1"), 0, "2", "1"),
            (&ended("r://2"), &ended("r://1"), 0, "2", "1"),
            (&waiting("CrashLoopBackOff"), &ended("r://2"), 0, "2", "2"),
            (&waiting("ContainerCreating"), &ended("r://1"), 0, "1", "1"),
            (&running, &ended("r://1"), 2, "0", no_previous),
            (&running, &none, 0, "2", no_previous),
            (&waiting("ImagePullBackOff"), &none, 0, pulling, no_previous),
            (&lost, &none, 0, r#"container "c" in pod "p" is terminated"#, no_previous),
        ] {
            assert_eq!(
                [false, true].map(|flag| choice(state, last, earlier, flag)),
                [plain, previous],
                "{state} {last}"
            );
        }
    }
}
