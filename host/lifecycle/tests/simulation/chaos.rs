//! Random schedules, and the invariants that must hold after each.

use davit_lifecycle::PodExt;
use davit_model::{RestartPolicy, WorkloadId};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::backend::{Kind, Workload};
use crate::clock::Millis;
use crate::faults::Fault;
use crate::invariants::{Broken, Guard};
use crate::stories::{exec, forbidden_pod, pod};
use crate::sweep::SWEEP_EVERY;
use crate::world::World;

const FAULTY_FOR: Millis = 45_000;
/// The longest pause, then fail-over and the longest back-off, and only then one sweep.
const SETTLES_WITHIN: Millis = 45_000 + 50_000 + SWEEP_EVERY;

const FORBIDDEN: &str = "forbidden";

struct Schedule {
    world: World,
    pods: Vec<Pod>,
}

fn random_pod(world: &mut World, uid: &str) -> Pod {
    let random = &mut world.random;
    let policy = ["Never", "Never", "OnFailure", "Always"][random.usize(..4)];
    let container = |name: &str, random: &mut fastrand::Rng| {
        let runs =
            if policy == "Always" && name != "init" { "for ever".into() } else { random.u64(..6000).to_string() };
        let exit_code = u8::from(policy == "Never" && random.u8(..4) == 0);
        json!({"name": name, "args": [runs, exit_code.to_string(), random.u64(..4000).to_string()]})
    };
    let mut spec = json!({"restartPolicy": policy, "containers": [container("a", random)]});
    if policy != "OnFailure" && random.bool() {
        spec["containers"].as_array_mut().unwrap().push(container("b", random));
    }
    if world.backend.kind.supervised && random.u8(..3) == 0 {
        spec["initContainers"] = json!([container("init", random)]);
    }
    if world.backend.kind.supervised && random.u8(..4) == 0 {
        spec["containers"][0]["livenessProbe"] = exec([0, 1 << 40]);
        spec["containers"][0]["lifecycle"] = json!({"postStart": exec([50, 0])});
    }
    let mut pod = pod(uid, spec);
    pod.metadata.annotations = Some([("undisturbed".to_owned(), String::new())].into());
    pod
}

impl Schedule {
    fn new(seed: u64, faults: bool) -> Self {
        let kind = Kind {
            supervised: seed & 1 == 0,
            deduplicates: seed & 2 == 0,
            reports: seed & 4 == 0,
            resizes: false,
            queues: false,
        };
        let mut world = World::new(seed, kind, if seed & 8 == 0 { 1 } else { 2 }, seed & 16 != 0);
        let foreign = WorkloadId {
            uid: "foreign".into(),
            attempt: 0,
            namespace: "ns".into(),
            name: "pod-0".into(),
            handle: None,
        };
        world.backend.workloads.push(Workload::new(foreign, true));
        let mut pods = Vec::new();
        for index in 0..world.random.usize(1..4) {
            let (uid, created) = (format!("pod-{index}"), world.random.u64(..25_000));
            let pod = random_pod(&mut world, &uid);
            pods.push(pod.clone());
            world.at(created, |world| {
                world.api.put(pod);
            });
            let later = created + [world.random.u64(..100), world.random.u64(..25_000)][world.random.usize(..2)];
            match world.random.u8(..10) {
                0..2 => world.at(later, move |world| world.api.delete(&uid, 3)),
                2..4 => world.at(later, move |world| world.api.delete(&uid, 0)),
                4 => world.at(later, move |world| world.api.edit(&uid, |_| {})),
                fate @ 5..7 if faults => world.at(later, move |world| world.disturb(&uid, fate == 5)),
                _ => {}
            }
        }
        world.outages.flaky = if faults { FAULTY_FOR } else { 0 };
        for _ in 0..if faults { world.random.u8(..8) } else { 0 } {
            let (time, replica) = (world.random.u64(..FAULTY_FOR), world.random.usize(..world.replicas.len()));
            let lasts = [world.random.u64(..500), world.random.u64(..45_000)][world.random.usize(..2)];
            let fault = Fault::random(&mut world.random);
            world.at(time, move |world| world.inflict(fault, replica, lasts));
        }
        if faults && world.random.u8(..4) == 0 {
            world.api.put(forbidden_pod(FORBIDDEN));
            let time = world.random.u64(..FAULTY_FOR);
            world.at(time, |world| world.forge(FORBIDDEN));
        }
        Self { world, pods }
    }

    fn run(mut self) -> (Vec<Broken>, u32) {
        self.world.run_until(FAULTY_FOR + SETTLES_WITHIN);
        let mut broken = std::mem::take(&mut self.world.api.broken);
        let World { api, backend, now, .. } = &self.world;
        for pod in &self.pods {
            let starts =
                || backend.starts.iter().filter(|((uid, _), _)| uid == pod.pod_uid()).map(|(_, starts)| starts.len());
            if pod.restart_policy() == RestartPolicy::Never && starts().any(|count| count > 1) {
                broken.push(Broken::RanTwice);
            }
            if api.pods.get(pod.pod_uid()).is_some_and(|stored| !self.has_settled_rightly(stored, starts().count())) {
                broken.push(Broken::LostWork);
            }
        }
        for workload in backend.workloads.iter().filter(|workload| !workload.foreign) {
            let is_double = backend.workloads.iter().filter(|other| other.id.uid == workload.id.uid).count() > 1;
            if is_double
                || workload.id.uid == FORBIDDEN
                || api.pods.get(&workload.id.uid).is_none_or(|pod| pod.is_terminal() && workload.runs(*now))
            {
                broken.push(Broken::Orphan);
            }
        }
        (broken, self.world.steps)
    }

    fn has_settled_rightly(&self, pod: &Pod, containers_started: usize) -> bool {
        let phase = pod.pod_status().phase.as_deref().unwrap_or_default();
        let fails = pod.all_containers().any(|(_, spec)| spec.args.as_ref().unwrap()[1] != "0");
        // Where a create cannot be repeated, never running is the price of never running twice.
        let may_be_lost =
            pod.metadata.labels.is_some() || !self.world.backend.kind.deduplicates && containers_started == 0;
        pod.metadata.deletion_timestamp.is_none()
            && match pod.restart_policy() {
                RestartPolicy::Always => {
                    phase == "Running"
                        && self
                            .world
                            .backend
                            .workloads
                            .iter()
                            .any(|workload| workload.id.uid == pod.pod_uid() && workload.runs(self.world.now))
                }
                RestartPolicy::Never if fails || may_be_lost && phase == "Failed" => phase == "Failed",
                RestartPolicy::Never | RestartPolicy::OnFailure => phase == "Succeeded",
            }
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

pub fn seeds() -> std::ops::Range<u64> {
    setting("DAVIT_SEED").map_or(0..setting("DAVIT_SCHEDULES").unwrap_or(3000), |seed| seed..seed + 1)
}

#[test]
fn the_invariants_hold_under_random_faults() {
    let seeds = seeds();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for thread in 0..threads {
            let seeds = seeds.clone().skip(thread).step_by(threads);
            scope.spawn(move || {
                for seed in seeds {
                    let mut schedule = Schedule::new(seed, true);
                    schedule.world.trace = setting("DAVIT_SEED").is_some();
                    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| schedule.run().0));
                    assert_eq!(outcome.ok(), Some(Vec::new()), "replay with DAVIT_SEED={seed}");
                }
            });
        }
    });
    println!("{} schedules held", seeds.count());
}

#[test]
fn a_create_in_doubt_is_not_repeated_once_its_containers_have_begun() {
    assert_eq!(Schedule::new(20929, true).run().0, []);
}

#[test]
fn the_invariants_hold_with_a_crash_at_every_step() {
    for seed in 0..16 {
        for step in 1..=Schedule::new(seed, false).run().1 {
            let mut schedule = Schedule::new(seed, false);
            schedule.world.crash_at_step = Some(step);
            assert_eq!(schedule.run().0, [], "seed {seed}, crash at step {step}");
        }
    }
}

#[test]
fn the_invariants_hold_behind_a_tunnel() {
    let behind_tunnel = |seed, has_faults, crash_at_step| {
        let mut schedule = Schedule::new(seed, has_faults);
        (schedule.world.has_tunnel, schedule.world.crash_at_step) = (true, crash_at_step);
        schedule.run()
    };
    for seed in 0..600 {
        assert_eq!(behind_tunnel(seed, true, None).0, [], "seed {seed}");
    }
    for seed in 0..4 {
        for step in 1..=behind_tunnel(seed, false, None).1 {
            assert_eq!(behind_tunnel(seed, false, Some(step)).0, [], "seed {seed}, crash at step {step}");
        }
    }
}

#[test]
fn taking_away_any_guard_is_noticed() {
    for (without, expected) in [
        (Guard::Intent, Broken::RanTwice),
        (Guard::Sweep, Broken::Orphan),
        (Guard::FreshPodList, Broken::StoppedHealthy),
        (Guard::VersionCheck, Broken::TerminalPhaseChanged),
        (Guard::Marks, Broken::ChangedForeign),
        (Guard::Fence, Broken::RanTwice),
        (Guard::ProcessId, Broken::RanTwice),
    ] {
        let caught = (0..20_000).find(|seed| {
            let mut schedule = Schedule::new(*seed, true);
            schedule.world.without = Some(without);
            schedule.run().0.contains(&expected)
        });
        println!("without {without:?}: {expected:?} at seed {caught:?}");
        assert!(caught.is_some(), "without {without:?}, {expected:?} never came");
    }
}
