//! Random schedules, and the invariants that must hold in each.

use std::time::Duration;

use davit_lifecycle::Monotonic;

use super::cluster::Broken;
use super::host::{Guard, Host};
use super::process::Process;
use crate::chaos::seeds;

const FAULTY_STEPS: u64 = 400;

fn at(seconds: u64) -> Monotonic {
    Monotonic::from_elapsed(Duration::from_secs(seconds))
}

/// What a user, an administrator or Kubernetes does.
fn meddle(host: &Host, random: &mut fastrand::Rng) {
    let mut cluster = host.cluster.borrow_mut();
    let claim = random.choice(cluster.objects.claims.keys()).cloned().unwrap_or_default();
    let volume = random.choice(cluster.objects.volumes.keys()).cloned().unwrap_or_default();
    let policy = ["Delete", "Delete", "Retain"][random.usize(..3)];
    match random.u8(..24) {
        0..3 => cluster.add_claim(["a", "b", "c"][random.usize(..3)], policy),
        3 => drop(cluster.objects.claims.remove(&claim)),
        4 => cluster.set_policy(&volume, policy),
        5 => cluster.give_away(&volume),
        6 if random.bool() => cluster.delete_volume(&volume),
        7 if random.bool() => cluster.lose_disk(&volume),
        8..14 => cluster.use_claim(&claim),
        _ => cluster.control(&volume),
    }
}

fn run(seed: u64, without: Option<Guard>) -> Vec<Broken> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (cluster, watched) = Default::default();
    let host = Host { cluster, watched, random: random.fork().into(), is_flaky: true.into(), without };
    let mut process = Process::start(&host, at(0));
    // In some schedules a watch hardly ever delivers.
    let [claims_lag, volumes_lag] = [(); 2].map(|()| [1, 1, 12][random.usize(..3)]);
    for second in 0..FAULTY_STEPS {
        match random.u8(..100) {
            0 => process = Process::start(&host, at(second)),
            1 => process.swap(random.u8(..3) > 0),
            2 => {
                process.plan(at(second));
                process.audit();
            }
            3..8 if random.u8(..claims_lag) == 0 => {
                host.watched.borrow_mut().claims = host.cluster.borrow().objects.claims.clone();
            }
            8..13 if random.u8(..volumes_lag) == 0 => {
                host.watched.borrow_mut().volumes = host.cluster.borrow().objects.volumes.clone();
            }
            13..22 => process.plan(at(second)),
            22..55 => meddle(&host, &mut random),
            _ => drop(process.step()),
        }
    }

    host.is_flaky.replace(false);
    process.swap(true);
    for minute in 1..6 {
        while process.step() {}
        let names: Vec<_> = host.cluster.borrow().objects.volumes.keys().cloned().collect();
        names.iter().for_each(|name| host.cluster.borrow_mut().control(name));
        host.watched.replace(host.cluster.borrow().objects.clone());
        process.plan(at(FAULTY_STEPS + 60 * minute));
    }
    process.audit();
    while process.step() {}
    let mut cluster = host.cluster.borrow_mut();
    cluster.judge(&process.reported.borrow());
    cluster.broken.clone()
}

#[test]
fn data_survives_random_faults() {
    for seed in seeds() {
        assert_eq!(run(seed, None), [], "replay with DAVIT_SEED={seed}");
    }
}

#[test]
fn taking_away_any_guard_is_noticed() {
    for (without, expected) in [
        (Guard::FreshReads, Broken::LostData),
        (Guard::FreshReads, Broken::WrongContents),
        (Guard::FreshReads, Broken::FalseOrphan),
        (Guard::Heir, Broken::LostData),
        (Guard::Finalizer, Broken::LeftBehind),
    ] {
        let caught = (0..20_000).find(|seed| run(*seed, Some(without)).contains(&expected));
        println!("without {without:?}: {expected:?} at seed {caught:?}");
        assert!(caught.is_some(), "without {without:?}, {expected:?} never came");
    }
}
