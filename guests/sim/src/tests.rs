//! A pod's life, driven as the host drives it.

use davit_sdk::*;

use crate::Sim;

struct SimulatedPod(Workload);

impl SimulatedPod {
    fn scripted(annotations: &[(&str, &str)]) -> Self {
        let named = |key: &str| match key.split_once('/') {
            Some((container, key)) => format!("{container}.sim.davit.dev/{key}"),
            None => format!("sim.davit.dev/{key}"),
        };
        let init = Container { role: Role::Init, image: "setup".into(), ..testing::container("init") };
        Self(Workload {
            annotations: pairs(annotations.iter().map(|(key, value)| (named(key), *value))),
            containers: vec![init, testing::container("main")],
            ..testing::workload()
        })
    }

    fn created(annotations: &[(&str, &str)]) -> Self {
        let mut simulated = Self::scripted(annotations);
        simulated.keep(<Sim as Workloads>::create(simulated.0.clone()));
        simulated
    }

    fn running(annotations: &[(&str, &str)]) -> Self {
        let mut simulated = Self::created(annotations);
        simulated.start("main", 0);
        simulated
    }

    fn keep(&mut self, outcome: Result<Outcome>) -> Outcome {
        let outcome = outcome.unwrap();
        self.0.id.handle.clone_from(&outcome.handle);
        outcome
    }

    fn start(&mut self, name: &str, instance: u32) -> String {
        let container = self.0.containers.iter().find(|container| container.name == name).unwrap().clone();
        summary(self.keep(Sim::start(self.0.clone(), container, instance)).report)
    }

    fn signal(&mut self, signal: Signal) -> String {
        summary(self.keep(Sim::signal(self.0.id.clone(), "main".into(), 0, signal)).report)
    }

    fn report_at(&self, milliseconds: u64) -> Option<Report> {
        testing::set_now(testing::START + milliseconds * time::MILLISECOND);
        Sim::observe(vec![self.0.id.clone()]).unwrap().remove(0).unwrap()
    }

    fn at(&self, milliseconds: u64) -> String {
        summary(self.report_at(milliseconds))
    }
}

/// The last container's state, and the time until the next check.
fn summary(report: Option<Report>) -> String {
    let Some(report) = report else { return "gone".into() };
    let container = report.containers.last().unwrap();
    let state = match &container.state {
        ContainerState::Waiting(_) => "waiting".into(),
        ContainerState::Running(_) => if container.ready { "ready" } else { "running" }.into(),
        ContainerState::Terminated(end) => format!("exit {}{}", end.exit_code, end.reason),
    };
    report.recheck_ms.map_or(state.clone(), |delay| format!("{state} +{delay}"))
}

#[test]
fn unscripted_init_containers_finish_and_apps_run_until_signalled() {
    let mut pod = SimulatedPod::created(&[]);
    assert_eq!(pod.start("init", 0), "exit 0");
    assert_eq!(pod.start("main", 0), "ready");
    assert_eq!(pod.at(86_400_000), "ready");
    assert_eq!(pod.signal(Signal::Terminate), "exit 143");
    assert_eq!(pod.signal(Signal::Kill), "exit 143");
    assert_eq!(pod.start("main", 0), "exit 143", "an instance runs at most once");
}

#[test]
fn a_timetable_is_followed_without_polling() {
    let pod = SimulatedPod::running(&[
        ("start-delay", "1s"),
        ("Ready-Delay", " 0.5S "),
        ("run-time", "2s"),
        ("exit-code", "3"),
    ]);
    assert_eq!(
        [0, 1000, 1500, 3000].map(|time| pod.at(time)),
        ["waiting +1000", "running +500", "ready +1500", "exit 3"]
    );
}

#[test]
fn exit_codes_go_by_run_and_a_containers_own_keys_win() {
    let mut pod = SimulatedPod::created(&[("main/exit-code", "1, 2,0"), ("exit-code", "9")]);
    assert_eq!(pod.start("init", 0), "exit 0");
    assert_eq!([0, 1, 2, 3].map(|instance| pod.start("main", instance)), ["exit 1", "exit 2", "exit 0", "exit 0"]);
    assert_eq!(SimulatedPod::running(&[("exit-reason", "OOMKilled")]).at(0), "exit 137OOMKilled");
}

#[test]
fn a_container_may_never_be_ready_and_ignore_sigterm() {
    let mut pod = SimulatedPod::running(&[("ready-delay", "never"), ("stop-delay", "never")]);
    assert_eq!(pod.signal(Signal::Terminate), "running");
    assert_eq!(pod.keep(Sim::stop(pod.0.id.clone(), 2)).again_ms, Some(2000));
    assert_eq!(pod.at(2000), "exit 137");
    let outcome = pod.keep(Sim::stop(pod.0.id.clone(), 0));
    assert_eq!((outcome.again_ms, outcome.report.unwrap().state), (None, WorkloadState::Stopped));
}

#[test]
fn a_pod_may_be_evicted() {
    let report = SimulatedPod::running(&[("evict-after", "1s")]).report_at(1000).unwrap();
    assert_eq!((report.state, report.reason.as_str()), (WorkloadState::Stopped, "Evicted"));
    assert_eq!(summary(Some(report)), "exit 137");
}

#[test]
fn a_pod_is_gone_when_it_vanishes_or_is_deleted() {
    let mut pod = SimulatedPod::running(&[("vanish-after", "1s")]);
    assert_eq!([pod.at(1000), pod.at(999)], ["gone", "ready +1"]);
    pod.keep(<Sim as Workloads>::delete(pod.0.id.clone()));
    assert_eq!(pod.at(0), "gone");
}

#[test]
fn only_the_scripted_image_fails_to_pull() {
    let id = SimulatedPod::created(&[("pull-error", "no such tag")]).0.id;
    assert_eq!(Sim::find_image(id.clone(), "busybox:1.36".into()), Ok(None));
    assert_eq!(Sim::pull_image(id.clone(), "busybox:1.36".into(), None).unwrap_err().message, "no such tag");
    assert!(Sim::find_image(id, "setup".into()).unwrap().is_some());
}

#[test]
fn a_bad_annotation_is_named_with_its_fix() {
    for (key, value, advice) in [
        ("run-time", "5", "sim.davit.dev/run-time: `5` is not a duration with a unit"),
        ("runtime", "5s", "must be one of create-delay"),
        ("main/vanish-after", "5s", "must be one of start-delay"),
        ("other/run-time", "5s", "no container `other`"),
        ("exit-code", "256", "from 0 to 255"),
        ("create-error", "yes", "no-capacity"),
    ] {
        let error = <Sim as Workloads>::create(SimulatedPod::scripted(&[(key, value)]).0).unwrap_err();
        assert!(error.kind == ErrorKind::Invalid && error.message.contains(advice), "{error:?}");
    }
}

#[test]
fn addresses_rarely_repeat() {
    let address = |number: u32| {
        let id = WorkloadId { uid: format!("{number:08x}-2222-3333-4444-555555555555"), ..WorkloadId::default() };
        <Sim as Workloads>::create(Workload { id, ..testing::workload() }).unwrap().report.unwrap().ips
    };
    assert!((0..2000).map(address).collect::<std::collections::HashSet<_>>().len() > 1995);
}

#[test]
fn usage_grows_at_the_scripted_rate() {
    let pod = SimulatedPod::running(&[("cpu-millicores", "250"), ("memory-mib", "2")]);
    pod.at(4000);
    let usage = <Sim as Stats>::read(vec![pod.0.id]).unwrap().remove(0).remove(0);
    assert_eq!((usage.cpu_nanoseconds, usage.working_set_bytes), (time::SECOND, 2 << 20));
}
