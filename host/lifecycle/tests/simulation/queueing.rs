//! Backends that queue pods, and that interrupt them.

use davit_model::{ContainerReport, ContainerState, Report, Termination, WorkloadState};
use serde_json::{Value, json};

use crate::backend::Kind;
use crate::faults::Fault;
use crate::stories::{SUPERVISED, Story, pod};

const QUEUEING: Kind = Kind { supervised: false, queues: true, ..SUPERVISED };

fn report(state: WorkloadState, reason: &str) -> Report {
    let (reason, message) = (reason.into(), if reason.is_empty() { "" } else { "job 7" }.into());
    Report { state, reason, message, ips: Vec::new(), containers: Vec::new(), handle: None, recheck_ms: None }
}

fn with_container(report: Report, instance: u32, state: ContainerState) -> Report {
    let (id, image, image_id, previous) = Default::default();
    let container = ContainerReport {
        name: "a".into(),
        instance,
        id,
        image,
        image_id,
        state,
        previous,
        started: true,
        ready: true,
    };
    Report { containers: vec![container], ..report }
}

fn running(instance: u32) -> Report {
    with_container(report(WorkloadState::Active, ""), instance, ContainerState::Running(None))
}

/// A pod with the container `a`, which waits in the queue.
fn queued(kind: Kind, mut spec: Value) -> Story {
    spec["containers"] = json!([{"name": "a"}]);
    let mut story = Story::of(kind, pod("p", spec));
    story.0.backend.scripted_report = Some(report(WorkloadState::Pending, "Priority"));
    story
}

impl Story {
    fn reports(&mut self, report: Report) -> &mut Self {
        self.0.backend.scripted_report = Some(report);
        self.0.send(0, "p", |inbox| inbox.workload_changed = true);
        self
    }

    fn reason(&self) -> Option<String> {
        self.pod().status.unwrap().reason
    }

    fn is_disruption_target(&self) -> bool {
        self.pod()
            .status
            .unwrap()
            .conditions
            .unwrap()
            .iter()
            .any(|it| it.type_ == "DisruptionTarget" && it.status == "True")
    }
}

#[test]
fn a_queued_pod_shows_the_queues_newest_reason_even_after_a_crash() {
    let mut story = queued(QUEUEING, json!({}));
    assert_eq!(story.at(5).summary(), "Pending, a Priority 0");
    assert_eq!(story.pod().status.unwrap().message.unwrap(), "job 7");
    story.inflict(Fault::Crash, 1).at(60).reports(report(WorkloadState::Pending, "Resources")).at(65);
    assert_eq!((story.summary(), story.reason()), ("Pending, a Resources 0".into(), Some("Resources".into())));
    story.reports(running(0)).at(70);
    assert_eq!((story.summary(), story.reason()), ("Running, a running 0*".into(), None));
}

#[test]
fn the_deadline_counts_from_the_end_of_the_queue_and_survives_a_crash() {
    let spec = json!({"activeDeadlineSeconds": 100});
    let mut story = queued(QUEUEING, spec.clone());
    story.at(1000).reports(running(0)).at(1020).inflict(Fault::Crash, 1);
    assert_eq!(story.at(1098).summary(), "Running, a running 0*");
    assert_eq!(story.at(1103).reason().unwrap(), "DeadlineExceeded");

    // Declaring `*` does not make a backend a queue.
    assert_eq!(queued(Kind { queues: false, ..QUEUEING }, spec).at(103).reason().unwrap(), "DeadlineExceeded");
}

#[test]
fn a_disruption_fails_the_pod_whatever_its_policy_and_whichever_step_crashes() {
    for (kind, policy) in
        [(QUEUEING, "Never"), (Kind { queues: false, ..QUEUEING }, "Always"), (SUPERVISED, "OnFailure")]
    {
        for step in 1..12 {
            let mut story = queued(kind, json!({"restartPolicy": policy}));
            story.at(5).reports(running(0)).at(10).reports(report(WorkloadState::Stopped, "Disrupted/Preempted"));
            story.0.crash_at_step = Some(story.0.steps + step);
            assert_eq!(story.at(90).summary(), "Failed, a ContainerStatusUnknown:137 0", "{policy}, step {step}");
            let condition = story.condition("DisruptionTarget");
            let told = [story.reason(), condition.reason, condition.message].map(Option::unwrap);
            assert_eq!(told, ["Preempted", "Preempted", "job 7"], "{policy}, step {step}");
        }
    }
}

#[test]
fn an_hour_without_the_backend_ends_nothing_even_across_a_crash() {
    for (report, summary) in
        [(running(0), "Running, a running 0*"), (report(WorkloadState::Pending, "Priority"), "Pending, a Priority 0")]
    {
        let mut story = queued(QUEUEING, json!({"restartPolicy": "Never"}));
        story.at(5).reports(report.clone()).at(10).inflict(Fault::StalledBackend, 3600).reports(report);
        assert_eq!(story.at(1800).inflict(Fault::Crash, 1).at(3600).summary(), summary);
        assert_eq!(story.at(4000).summary(), summary);
        assert!(!story.0.backend.workloads[0].stopped);
    }
}

#[test]
fn a_deadline_that_passes_during_an_outage_spares_a_pod_that_had_ended_before_it() {
    for (finished, summary) in [(600, "Succeeded, a Completed:0 0"), (1900, "Failed, a Completed:0 0")] {
        let mut story = queued(QUEUEING, json!({"restartPolicy": "Never", "activeDeadlineSeconds": 1800}));
        let (reason, message, finished) =
            (String::new(), String::new(), Some(story.0.backend.clock.nanos(finished * 1000)));
        let ended = ContainerState::Terminated(Termination { exit_code: 0, reason, message, started: None, finished });
        story.at(5).reports(running(0)).at(10).inflict(Fault::StalledBackend, 3600);
        story.reports(with_container(report(WorkloadState::Stopped, ""), 0, ended));
        assert_eq!(story.at(4000).summary(), summary);
    }
}

#[test]
fn another_reason_is_no_disruption() {
    let mut story = queued(QUEUEING, json!({"restartPolicy": "Never"}));
    story.at(5).reports(running(0)).at(10).reports(report(WorkloadState::Stopped, "Evicted")).at(20);
    assert_eq!((story.reason().unwrap(), story.is_disruption_target()), ("Evicted".into(), false));
}

#[test]
fn a_requeued_pod_waits_unready_and_then_counts_a_restart() {
    let requeued = report(WorkloadState::Pending, "Disrupted/Preempted");
    let (reason, message, started, finished) = Default::default();
    let left_cleanly = ContainerState::Terminated(Termination { exit_code: 0, reason, message, started, finished });
    for (policy, requeued) in [("Always", requeued.clone()), ("OnFailure", with_container(requeued, 0, left_cleanly))] {
        let mut story = queued(QUEUEING, json!({"restartPolicy": policy}));
        story.at(5).reports(running(0)).at(10).reports(requeued.clone()).at(15).reports(requeued);
        assert_eq!(story.at(20).inflict(Fault::Crash, 1).at(80).summary(), "Running, a Preempted 0");
        assert_eq!(story.condition("Ready").status, "False");
        assert_eq!(story.reasons().iter().filter(|reason| **reason == "Preempted").count(), 1);

        assert_eq!(story.reports(report(WorkloadState::Pending, "Priority")).at(85).summary(), "Running, a Priority 0");
        assert_eq!(story.reports(running(1)).at(90).summary(), "Running, a running 1*");
        assert_eq!((story.reason(), story.is_disruption_target()), (None, false));
    }
}

#[test]
fn a_requeue_never_runs_a_pod_again_that_must_run_once() {
    let requeued = report(WorkloadState::Pending, "Disrupted/NodeFailed");
    let mut story = queued(QUEUEING, json!({"restartPolicy": "Never"}));
    assert_eq!(story.at(5).reports(requeued.clone()).at(10).summary(), "Pending, a NodeFailed 0");
    assert_eq!(story.reports(running(0)).at(15).reports(requeued).at(20).summary(), "Failed, a NodeFailed:137 0");
    assert!(story.is_disruption_target() && story.0.backend.workloads[0].stopped);
}
