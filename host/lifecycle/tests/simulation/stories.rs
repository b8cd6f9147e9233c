//! The kubelet's behaviour, case by case. See `backend` and `scripted_answer` for how pods are scripted.

use davit_lifecycle::PodExt;
use davit_lifecycle::pressure::Eviction;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use serde_json::{Value, json};

use crate::backend::Kind;
use crate::clock::Millis;
use crate::faults::Fault;
use crate::pods::NAMESPACE;
use crate::world::World;

pub const SUPERVISED: Kind =
    Kind { supervised: true, deduplicates: true, reports: true, resizes: false, queues: false };
const WHOLE: Kind = Kind { supervised: false, ..SUPERVISED };

pub fn pod(uid: &str, mut spec: Value) -> Pod {
    for list in ["containers", "initContainers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            container.as_object_mut().unwrap().entry("image").or_insert("local".into());
        }
    }
    let metadata = json!({"uid": uid, "name": uid, "namespace": NAMESPACE, "generation": 1});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}})).unwrap()
}

/// A ReplicaSet's pod in a namespace that the node does not take. It stays Pending.
pub fn forbidden_pod(uid: &str) -> Pod {
    let mut pod = pod(uid, json!({"containers": [{"name": "a"}]}));
    let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "o", "uid": "o", "controller": true}]);
    pod.metadata.owner_references = serde_json::from_value(owners).unwrap();
    pod.metadata.namespace = Some("other".into());
    pod
}

/// One pod, `p`, on a node that is already running.
pub struct Story(pub World);

impl Story {
    pub fn of(kind: Kind, pod: Pod) -> Self {
        let mut world = World::new(0, kind, 1, false);
        world.run_until(50);
        world.api.put(pod);
        Self(world)
    }

    fn new(spec: Value) -> Self {
        Self::of(SUPERVISED, pod("p", spec))
    }

    pub fn at(&mut self, seconds: u64) -> &mut Self {
        self.0.run_until(seconds * 1000);
        assert_eq!(self.0.api.broken, []);
        self
    }

    /// The last status that was written, which outlives the pod.
    pub fn pod(&self) -> Pod {
        Pod { status: self.0.api.written.last().map(|(_, status)| status.clone()), ..Pod::default() }
    }

    /// The phase, then each container as `name state restarts`, with a star if it is ready.
    pub fn summary(&self) -> String {
        let status = self.pod().status.unwrap();
        let container = |container: &ContainerStatus| {
            let state = container.state.clone().unwrap();
            let ended = state.terminated.map(|ended| format!("{}:{}", ended.reason.unwrap(), ended.exit_code));
            let state = ended.or(state.waiting.and_then(|waiting| waiting.reason)).unwrap_or("running".into());
            format!(
                ", {} {state} {}{}",
                container.name,
                container.restart_count,
                if container.ready { "*" } else { "" }
            )
        };
        let containers = [&status.init_container_statuses, &status.container_statuses].into_iter().flatten().flatten();
        status.phase.clone().unwrap() + &containers.map(container).collect::<String>()
    }

    pub fn condition(&self, kind: &str) -> PodCondition {
        self.pod().status.unwrap().conditions.unwrap().into_iter().find(|condition| condition.type_ == kind).unwrap()
    }

    pub fn starts(&self, container: &str) -> Vec<Millis> {
        let starts = self.0.backend.starts.get(&("p".to_owned(), container.to_owned()));
        starts.into_iter().flatten().map(|time| time / 1000).collect()
    }

    fn finished(&self, container: &str) -> i64 {
        let state = self.pod().container_status(container).unwrap().state.clone().unwrap();
        state.terminated.unwrap().finished_at.unwrap().0.as_second() % 1000
    }

    pub fn reasons(&self) -> Vec<&str> {
        self.0.events.iter().map(|event| event.reason.as_str()).collect()
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Pod)) -> &mut Self {
        self.0.api.edit("p", |pod| {
            pod.metadata.generation = Some(2);
            edit(pod);
        });
        self
    }

    pub fn inflict(&mut self, fault: Fault, seconds: u64) -> &mut Self {
        self.0.inflict(fault, 0, seconds * 1000);
        self
    }

    fn evict(&mut self) -> &mut Self {
        let eviction = Eviction { message: "The node was low".into(), disruption: true };
        self.0.send(0, "p", |inbox| inbox.eviction = Some(Box::new(eviction)));
        self
    }

    fn delete(&mut self, grace_seconds: i64) -> &mut Self {
        self.0.api.delete("p", grace_seconds);
        self
    }
}

fn exits(name: &str, code: u8) -> Value {
    json!({"name": name, "args": ["1000", code.to_string()]})
}

pub fn exec(words: [u64; 2]) -> Value {
    json!({"exec": {"command": words.map(|word| word.to_string())}})
}

#[test]
fn an_eviction_that_was_stored_is_finished_whichever_step_crashes() {
    for policy in ["Always", "Never"] {
        for step in 1..40 {
            let mut story = Story::new(json!({"restartPolicy": policy, "containers": [{"name": "a"}]}));
            story.at(5).evict();
            story.0.crash_at_step = Some(story.0.steps + step);
            let status = story.at(90).pod().status.unwrap();
            assert_eq!(story.starts("a").len(), 1, "{policy}, step {step}");
            assert_eq!(
                (status.reason.as_deref(), status.message.as_deref()),
                (Some("Evicted"), Some("The node was low"))
            );
            assert_eq!(story.summary(), "Failed, a Error:143 0", "{policy}, step {step}");
            assert_eq!(story.condition("DisruptionTarget").reason.unwrap(), "TerminationByKubelet");
            assert!(story.0.backend.workloads.is_empty(), "{policy}, step {step}");
        }
    }
}

#[test]
fn an_eviction_does_not_wait_long_for_the_api_server() {
    let mut story = Story::new(json!({"containers": [{"name": "a"}]}));
    story.at(5).inflict(Fault::ApiAway, 60).evict().at(120);
    assert_eq!((story.finished("a"), story.pod().pod_status().reason.as_deref()), (10, Some("Evicted")));
}

#[test]
fn an_eviction_only_hurries_a_pod_whose_work_is_done() {
    let slow = json!({"name": "s", "restartPolicy": "Always", "args": ["for ever", "0", "60000"]});
    let mut story =
        Story::new(json!({"restartPolicy": "Never", "initContainers": [slow], "containers": [exits("a", 0)]}));
    assert_eq!(story.at(10).evict().at(15).summary(), "Succeeded, s Error:137 0, a Completed:0 0");
    assert!(!story.reasons().contains(&"Evicted"));
}

#[test]
fn phases_follow_the_policy_and_the_exit_codes() {
    let runs = || json!({"name": "b"});
    for (policy, init, containers, expected) in [
        ("Never", json!(null), json!([exits("a", 0)]), "Succeeded, a Completed:0 0"),
        ("Never", json!(null), json!([exits("a", 1), exits("b", 0)]), "Failed, a Error:1 0, b Completed:0 0"),
        ("Never", json!(null), json!([exits("a", 1), runs()]), "Running, a Error:1 0, b running 0*"),
        (
            "OnFailure",
            json!(null),
            json!([exits("a", 1), exits("b", 0)]),
            "Running, a CrashLoopBackOff 1, b Completed:0 0",
        ),
        ("Always", json!(null), json!([exits("a", 0)]), "Running, a CrashLoopBackOff 1"),
        ("Never", json!([exits("i", 2)]), json!([runs()]), "Failed, i Error:2 0, b PodInitializing 0"),
        ("Always", json!([exits("i", 2)]), json!([runs()]), "Pending, i CrashLoopBackOff 1, b PodInitializing 0"),
        ("Always", json!([exits("i", 0)]), json!([runs()]), "Running, i Completed:0 0*, b running 0*"),
        (
            "Never",
            json!([{"name": "s", "restartPolicy": "Always"}]),
            json!([exits("a", 0)]),
            "Succeeded, s Error:143 0, a Completed:0 0",
        ),
        (
            "Always",
            json!(null),
            json!([{"name": "a", "image": "missing"}, runs()]),
            "Pending, a ImagePullBackOff 0, b running 0*",
        ),
        (
            "Always",
            json!(null),
            json!([{"name": "a", "image": "x", "imagePullPolicy": "Never"}]),
            "Pending, a ErrImageNeverPull 0",
        ),
        ("Always", json!(null), json!([{"name": "a", "image": "Bad"}]), "Pending, a InvalidImageName 0"),
    ] {
        let spec = json!({"restartPolicy": policy, "initContainers": init, "containers": containers});
        assert_eq!(Story::new(spec.clone()).at(8).summary(), expected, "{spec}");
    }
}

#[test]
fn a_pod_that_starts_at_once_costs_one_write_and_one_more_to_end() {
    let mut story = Story::new(json!({"containers": [{"name": "a"}]}));
    assert_eq!(story.at(600).0.api.written.len(), 1);
    assert_eq!(story.reasons(), ["Pulled", "Created", "Started"]);
    assert_eq!(story.delete(30).at(601).0.api.written.len(), 2);
    assert!(story.0.api.pods.is_empty() && story.0.backend.workloads.is_empty());
}

#[test]
fn restarts_back_off_to_five_minutes_under_either_kind_of_provider() {
    for kind in [SUPERVISED, WHOLE] {
        let mut story = Story::of(kind, pod("p", json!({"containers": [exits("a", 1)]})));
        assert_eq!(story.at(700).starts("a"), [0, 1, 12, 33, 74, 155, 316, 617], "{kind:?}");
        assert_eq!(story.summary(), "Running, a CrashLoopBackOff 7");
        let waiting = story.pod().container_status("a").unwrap().state.clone().unwrap().waiting.unwrap();
        assert_eq!(waiting.message.unwrap(), "back-off 5m0s restarting failed container=a pod=p_ns(p)");
    }
}

#[test]
fn a_long_run_resets_the_back_off() {
    let mut story = Story::new(json!({"containers": [{"name": "a", "args": ["700000", "1"]}]}));
    assert_eq!(story.at(2200).starts("a"), [0, 700, 1400, 2100]);
}

#[test]
fn probes_gate_start_and_readiness_and_restart_what_fails() {
    let probes = json!({"name": "a", "startupProbe": exec([15_000, 1 << 40]), "readinessProbe": exec([25_000, 45_000]), "livenessProbe": exec([0, 100_000])});
    let mut story = Story::new(json!({"containers": [probes]}));
    assert_eq!(story.at(15).pod().container_status("a").unwrap().started, Some(false));
    assert_eq!(story.at(25).pod().container_status("a").unwrap().started, Some(true));
    assert_eq!(story.summary(), "Running, a running 0");
    assert_eq!(story.at(65).summary(), "Running, a running 0*");
    assert_eq!(story.at(75).summary(), "Running, a running 0");
    assert_eq!(story.at(125).starts("a"), [0, 120]);
}

#[test]
fn a_program_that_misses_its_first_readiness_probe_does_not_wait_a_whole_period() {
    let listens_from = |ms| Story::new(json!({"containers": [{"name": "a", "readinessProbe": exec([ms, 1 << 40])}]}));
    assert_eq!(listens_from(500).at(3).summary(), "Running, a running 0*");
    assert_eq!(listens_from(2_000).at(9).summary(), "Running, a running 0");
}

#[test]
fn a_restart_of_the_host_changes_no_status() {
    let mut story =
        Story::new(json!({"containers": [{"name": "a", "readinessProbe": exec([0, 1 << 40])}, exits("b", 1)]}));
    let writes = story.at(40).0.api.written.len();
    story.0.restart(0, 0);
    assert_eq!(story.at(70).0.api.written.len(), writes);
}

#[test]
fn a_readiness_gate_holds_ready_until_someone_opens_it() {
    let mut story =
        Story::new(json!({"containers": [{"name": "a"}], "readinessGates": [{"conditionType": "example.com/up"}]}));
    assert_eq!(story.at(5).condition("Ready").reason.as_deref(), Some("ReadinessGatesNotReady"));
    let open = PodCondition { type_: "example.com/up".into(), status: "True".into(), ..PodCondition::default() };
    story.edit(|pod| pod.status.as_mut().unwrap().conditions.as_mut().unwrap().push(open.clone()));
    assert_eq!(story.at(6).condition("Ready").status, "True");
    assert_eq!(story.condition("example.com/up"), open);
}

#[test]
fn the_hook_spends_the_grace_and_the_kill_comes_no_sooner_than_two_seconds_after_the_signal() {
    for (hook_ms, grace, killed_at) in [(3000, 10, 20), (9500, 10, 21), (60_000, 10, 22)] {
        let stubborn =
            json!({"name": "a", "args": ["for ever", "0", "999000"], "lifecycle": {"preStop": exec([hook_ms, 0])}});
        let mut story = Story::new(json!({"containers": [stubborn]}));
        assert_eq!(story.at(10).delete(grace).at(30).summary(), "Failed, a Error:137 0");
        assert_eq!(story.finished("a"), killed_at, "{hook_ms}");
    }
}

#[test]
fn a_second_delete_can_only_shorten_the_grace() {
    let mut story = Story::new(json!({"containers": [{"name": "a", "args": ["for ever", "0", "999000"]}]}));
    assert_eq!(story.at(10).delete(300).at(20).delete(5).at(21).delete(100).at(40).finished("a"), 25);
}

#[test]
fn sidecars_stop_last_and_in_reverse() {
    let slow =
        |name: &str, policy: Value| json!({"name": name, "restartPolicy": policy, "args": ["for ever", "0", "2000"]});
    let spec = json!({"initContainers": [slow("s1", json!("Always")), slow("s2", json!("Always"))], "containers": [slow("a", Value::Null)]});
    let mut story = Story::new(spec);
    story.at(10).delete(30).at(20);
    assert_eq!(["a", "s2", "s1"].map(|name| story.finished(name)), [12, 14, 16]);
}

#[test]
fn a_post_start_hook_hides_its_container_and_holds_back_the_next() {
    let hooked = |code| json!({"name": "a", "lifecycle": {"postStart": exec([5000, code])}});
    let mut story = Story::new(json!({"containers": [hooked(0), {"name": "b"}]}));
    assert_eq!(story.at(4).summary(), "Pending, a ContainerCreating 0, b ContainerCreating 0");
    assert_eq!(story.at(6).summary(), "Running, a running 0*, b running 0*");
    let mut story = Story::new(json!({"restartPolicy": "Never", "containers": [hooked(1)]}));
    assert_eq!(story.at(6).summary(), "Failed, a Error:143 0");
    assert!(story.reasons().contains(&"FailedPostStartHook"));
}

#[test]
fn a_deadline_fails_the_pod_whatever_its_policy() {
    let mut story = Story::new(json!({"activeDeadlineSeconds": 5, "containers": [{"name": "a"}]}));
    assert_eq!(story.at(7).summary(), "Failed, a Error:143 0");
    assert_eq!(story.pod().status.unwrap().reason.as_deref(), Some("DeadlineExceeded"));
}

#[test]
fn a_pod_deleted_before_it_starts_ends_failed() {
    let mut story = Story::new(json!({"containers": [{"name": "a", "image": "missing"}]}));
    assert_eq!(story.at(5).delete(30).at(6).summary(), "Failed, a ContainerStatusUnknown:137 0");
    assert!(story.0.api.pods.is_empty());
}

#[test]
fn only_a_changed_image_restarts_a_container() {
    let mut story = Story::new(json!({"containers": [{"name": "a"}, {"name": "b"}]}));
    story.at(5).edit(|pod| pod.metadata.labels = Some([("k".to_owned(), "v".to_owned())].into()));
    story.at(10).edit(|pod| pod.spec.as_mut().unwrap().containers[1].image = Some("other".into()));
    assert_eq!(story.at(11).summary(), "Running, a running 0*, b running 1*");
}

#[test]
fn an_ephemeral_container_runs_once_and_leaves_the_pod_as_it_was() {
    let mut story = Story::new(json!({"containers": [{"name": "a"}]}));
    let added = serde_json::from_value(json!([{"name": "debug", "image": "local", "args": ["1000", "1"]}])).unwrap();
    story.at(5).edit(|pod| pod.spec.as_mut().unwrap().ephemeral_containers = added);
    assert_eq!((story.at(60).summary().as_str(), story.starts("debug")), ("Running, a running 0*", vec![5]));
    assert_eq!(story.pod().container_status("debug").unwrap().started, None);
}

#[test]
fn a_resize_is_declined_if_the_provider_cannot_make_it() {
    let mut story = Story::new(json!({"containers": [{"name": "a", "resources": {"requests": {"cpu": "1"}}}]}));
    let more = serde_json::from_value(json!({"requests": {"cpu": "2"}})).unwrap();
    story.at(5).edit(|pod| pod.spec.as_mut().unwrap().containers[0].resources = more);
    assert_eq!(story.at(6).condition("PodResizePending").reason.as_deref(), Some("Infeasible"));
}

#[test]
fn the_log_stands_in_for_a_missing_termination_message() {
    let container = json!({"name": "a", "args": ["10", "1"], "terminationMessagePolicy": "FallbackToLogsOnError"});
    let mut story = Story::new(json!({"restartPolicy": "Never", "containers": [container]}));
    let state = story.at(2).pod().container_status("a").unwrap().state.clone().unwrap();
    assert_eq!(state.terminated.unwrap().message.as_deref(), Some("last words\n"));
}

#[test]
fn a_refusal_fails_a_pod_unless_its_controller_would_loop() {
    for (owner, phase) in [("Job", "Failed"), ("DaemonSet", "Pending")] {
        let mut refused = pod("refused", json!({"containers": [{"name": "a"}]}));
        let owners = json!([{"apiVersion": "v1", "kind": owner, "name": "o", "uid": "o", "controller": true}]);
        refused.metadata.owner_references = serde_json::from_value(owners).unwrap();
        let mut story = Story::of(WHOLE, refused);
        let status = story.at(300).pod().status.unwrap();
        assert_eq!(
            (status.phase.unwrap().as_str(), status.message.unwrap().as_str()),
            (phase, "Pod was rejected: no such size")
        );
        assert_eq!((story.reasons(), story.0.api.written.len()), (vec!["RefusedByProvider"], 1));
    }
}

#[test]
fn a_vanished_workload_is_reported_and_then_follows_the_restart_policy() {
    for (policy, expected, inits) in [
        ("Never", "Failed, i Completed:0 0*, a ContainerStatusUnknown:137 0", 1),
        ("Always", "Running, i Completed:0 1*, a running 1*", 2),
    ] {
        let mut story = Story::new(
            json!({"restartPolicy": policy, "initContainers": [exits("i", 0)], "containers": [{"name": "a"}]}),
        );
        story.at(5).0.backend.workloads.clear();
        story.0.restart(0, 0);
        assert_eq!((story.at(10).summary().as_str(), story.starts("i").len()), (expected, inits));
        assert!(story.reasons().contains(&"WorkloadLost"));
    }
}

#[test]
fn a_step_of_the_clock_neither_fires_nor_stalls_a_timer() {
    for by in [-86_400_000, 86_400_000] {
        let stubborn = json!({"name": "a", "args": ["for ever", "0", "999000"]});
        let mut story = Story::new(json!({"containers": [stubborn]}));
        story.at(10).delete(30).at(12).inflict(Fault::ClockStep(by), 0);
        assert_eq!(story.at(39).summary(), "Running, a running 0*");
        assert_eq!(story.at(41).summary(), "Failed, a Error:137 0");

        let mut story = Story::new(json!({"containers": [{"name": "a", "livenessProbe": exec([0, 15_000])}]}));
        assert_eq!(story.at(12).inflict(Fault::ClockStep(by), 0).at(45).starts("a"), [0, 40]);

        let mut story = Story::new(json!({"activeDeadlineSeconds": 60, "containers": [exits("a", 1)]}));
        assert_eq!(story.at(5).inflict(Fault::ClockStep(by), 0).at(59).starts("a"), [0, 1, 12, 33]);
        assert_eq!(story.at(61).pod().status.unwrap().reason.as_deref(), Some("DeadlineExceeded"));
    }
}

#[test]
fn a_sole_replica_probes_and_restarts_while_the_api_server_is_away() {
    let sick = json!({"name": "b", "livenessProbe": exec([0, 55_000])});
    let mut story = Story::new(json!({"containers": [{"name": "a", "args": ["50000", "1"]}, sick]}));
    story.at(5).inflict(Fault::ApiAway, 90).at(94);
    assert_eq!((story.starts("a"), story.starts("b")), (vec![0, 50], vec![0, 80]));
    assert_eq!(story.at(98).summary(), "Running, a running 1*, b running 1*");
}

#[test]
fn a_hook_that_the_backend_could_not_run_is_run_again() {
    let hooked = json!({"name": "a", "lifecycle": {"preStop": exec([3000, 0])}});
    let mut story = Story::new(json!({"containers": [hooked]}));
    story.at(10).inflict(Fault::StalledBackend, 4).delete(30).at(30);
    assert_eq!((story.summary().as_str(), story.finished("a")), ("Failed, a Error:143 0", 18));
    assert!(!story.reasons().contains(&"FailedPreStopHook"));
}

#[test]
fn a_forged_workload_is_deleted_and_its_pod_stays_refused() {
    let mut story = Story::of(SUPERVISED, forbidden_pod("p"));
    story.at(5).0.forge("p");
    assert_eq!(story.inflict(Fault::Crash, 1).at(60).summary(), "Pending, a NamespaceNotAllowed 0");
    assert!(story.0.backend.workloads.is_empty());
}

#[test]
fn a_pod_that_began_before_a_rule_did_is_kept() {
    let mut story = Story::new(json!({"containers": [{"name": "a"}]}));
    story.at(5).0.api.edit("p", |pod| pod.spec.as_mut().unwrap().host_pid = Some(true));
    assert_eq!(story.inflict(Fault::Crash, 1).at(60).summary(), "Running, a running 0*");
    assert_eq!((story.starts("a"), story.reasons().last()), (vec![0], Some(&"AdoptedDespitePolicy")));
}

#[test]
fn no_more_added_containers_are_tracked_than_the_limit() {
    let mut story = Story::new(json!({"containers": [{"name": "a"}]}));
    let added: Vec<_> = (0..5000).map(|n| json!({"name": format!("debug-{n}"), "image": "Bad"})).collect();
    let added = serde_json::from_value(json!(added)).unwrap();
    story.at(5).edit(|pod| pod.spec.as_mut().unwrap().ephemeral_containers = added);
    assert_eq!(story.at(8).pod().status.unwrap().ephemeral_container_statuses.unwrap().len(), 128);
}
