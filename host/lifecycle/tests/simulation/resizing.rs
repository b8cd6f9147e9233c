//! Resizes that meet crashes, reverts and a backend that does not go along.

use davit_lifecycle::{PodExt, amounts};
use davit_model::{Error, ErrorKind, ResizeOutcome};
use serde_json::json;

use crate::backend::Kind;
use crate::faults::Fault;
use crate::stories::{SUPERVISED, Story, pod};

const RESIZING: Kind = Kind { resizes: true, ..SUPERVISED };
const WHOLE: Kind = Kind { supervised: false, ..RESIZING };

impl Story {
    /// Container `a` has one CPU. `args` script it.
    fn sized(kind: Kind, policy: &str, args: &[&str]) -> Self {
        let policy = json!([{"resourceName": "cpu", "restartPolicy": policy}]);
        let container =
            json!({"name": "a", "args": args, "resources": {"requests": {"cpu": "1"}}, "resizePolicy": policy});
        Self::of(kind, pod("p", json!({"containers": [container]})))
    }

    fn resize(&mut self, cpus: u32) -> &mut Self {
        self.0.api.edit("p", |pod| {
            pod.metadata.generation = pod.metadata.generation.map(|generation| generation + 1);
            let resources = json!({"requests": {"cpu": cpus.to_string()}});
            pod.spec.as_mut().unwrap().containers[0].resources = serde_json::from_value(resources).unwrap();
        });
        self
    }

    /// The CPUs that are allocated, that the status shows and that the backend has given, then the conditions.
    fn sizes(&self) -> String {
        let pod = self.pod();
        let status = pod.container_status("a").unwrap();
        let requests = [&status.allocated_resources, &status.resources.as_ref().unwrap().requests];
        let [allocated, shown] = requests.map(|list| amounts(list.as_ref())["cpu"] / 1000);
        let conditions = pod.pod_status().conditions.iter().flatten().filter_map(|it| {
            Some(format!(" {}:{}", it.type_.strip_prefix("PodResize")?, it.reason.as_deref().unwrap_or_default()))
        });
        let given = self.0.backend.workloads[0].cpu_of("a") / 1000;
        format!("{allocated} {shown} {given}{}", conditions.collect::<String>())
    }
}

#[test]
fn the_status_ends_up_true_whenever_the_node_crashes_in_a_resize() {
    for (kind, policy) in [(RESIZING, "NotRequired"), (RESIZING, "RestartContainer"), (WHOLE, "NotRequired")] {
        for (millis, last) in (0..120).step_by(2).flat_map(|millis| [(millis, 2), (millis, 1)]) {
            let mut story = Story::sized(kind, policy, &[]);
            story.at(5).resize(2).0.run_until(5000 + millis);
            story.inflict(Fault::Crash, 1).resize(last).at(60);
            let case = format!("{kind:?} {policy}, crash after {millis} ms");
            assert_eq!(story.sizes(), format!("{last} {last} {last}"), "{case}");
            let starts = story.starts("a").len();
            match (policy, last) {
                ("NotRequired", _) => assert_eq!(starts, 1, "{case}"),
                (_, 2) => assert_eq!(starts, 2, "{case}"),
                _ => assert!(starts <= 3, "{case}"),
            }
        }
    }
}

#[test]
fn a_container_restarts_with_what_it_was_granted_and_not_what_is_pending() {
    let mut story = Story::sized(RESIZING, "NotRequired", &["20000", "1"]);
    assert_eq!(story.at(5).resize(2).at(6).resize(9).at(7).sizes(), "2 2 2 Pending:Infeasible");
    assert_eq!(story.inflict(Fault::Crash, 1).at(30).sizes(), "2 2 2 Pending:Infeasible");
    assert_eq!(story.summary(), "Running, a running 1*");
    assert_eq!(story.resize(2).at(31).sizes(), "2 2 2");
    assert_eq!(story.reasons().iter().filter(|reason| **reason == "ResizeCompleted").count(), 1);
}

#[test]
fn a_failed_resize_is_shown_and_retried_even_while_a_later_one_is_pending() {
    let mut story = Story::sized(RESIZING, "NotRequired", &[]);
    story.0.backend.resize_answer = Some(Err(Error::new(ErrorKind::Unavailable, "busy")));
    assert_eq!(story.at(5).resize(2).at(6).sizes(), "2 1 1 InProgress:Error");
    story.resize(9).at(7).inflict(Fault::Crash, 1);
    assert_eq!(story.at(20).sizes(), "2 1 1 Pending:Infeasible InProgress:Error");
    let generations = ["PodResizeInProgress", "PodResizePending"].map(|kind| story.condition(kind).observed_generation);
    assert_eq!(generations, [Some(2), Some(3)]);
    story.0.backend.resize_answer = None;
    assert_eq!(story.at(60).sizes(), "2 2 2 Pending:Infeasible");
}

#[test]
fn a_backend_without_room_leaves_the_resize_pending() {
    let mut story = Story::sized(WHOLE, "NotRequired", &[]);
    story.0.backend.resize_answer = Some(Ok(ResizeOutcome::Infeasible("never".into())));
    assert_eq!(story.at(5).resize(3).at(6).sizes(), "1 1 1 Pending:Infeasible");
    story.0.backend.resize_answer = Some(Ok(ResizeOutcome::Deferred("full".into())));
    assert_eq!(story.at(50).sizes(), "1 1 1 Pending:Infeasible");
    assert_eq!(story.resize(2).at(51).inflict(Fault::Crash, 1).at(70).sizes(), "1 1 1 Pending:Deferred");
    story.0.backend.resize_answer = None;
    assert_eq!(story.at(110).sizes(), "2 2 2");
}
