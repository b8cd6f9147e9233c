use std::time::Duration;

use davit_model::{
    ContainerFiles, ContainerUsage, FileSystem, FilesUsage, MachineMemory, MachineUsage, PodFiles, UnusedImage,
    VolumeFiles,
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::*;
use crate::time::Monotonic;

const MIB: u64 = 1 << 20;

fn pod(spec: Value) -> Pod {
    serde_json::from_value(json!({"spec": spec, "status": {"qosClass": "BestEffort"}})).unwrap()
}

fn limited(name: &str, limit: &str) -> Value {
    json!({"name": name, "resources": {"limits": {"ephemeral-storage": limit}}})
}

/// Sizes are in MiB.
fn files(containers: &[(&str, u64)], volumes: &[(&str, u64)]) -> PodFiles {
    let used = |size| FilesUsage { bytes: size * MIB, inodes: 100 - size };
    let container =
        |&(name, size): &(&str, u64)| ContainerFiles { name: name.into(), rootfs: Some(used(size - 1)), logs: used(1) };
    let volume = |&(name, size): &(&str, u64)| VolumeFiles { name: name.into(), used: used(size), file_system: None };
    PodFiles {
        containers: containers.iter().map(container).collect(),
        volumes: volumes.iter().map(volume).collect(),
        ..PodFiles::default()
    }
}

fn disk(available_bytes: u64, inodes_free: u64) -> FileSystem {
    let (inodes, inodes_free) = (Some(100), Some(inodes_free));
    FileSystem { capacity_bytes: 1000, used_bytes: 1000 - available_bytes, available_bytes, inodes, inodes_free }
}

fn short_of(resource: Resource) -> Shortage {
    Shortage { resource, threshold: 100 * MIB, available: 2048 }
}

#[test]
fn the_default_thresholds_are_met_only_below_their_levels() {
    let short = |memory, disk| {
        let memory = Some(MachineMemory { available_bytes: memory, ..MachineMemory::default() });
        let shortages = Threshold::shortages(&Threshold::defaults(), &MachineUsage { time: 0, disk, memory });
        shortages.into_iter().map(|it| (it.resource, it.threshold)).collect::<Vec<_>>()
    };
    assert_eq!(short(100 * MIB, Some(disk(150, 5))), []);
    assert_eq!(short(100 * MIB, Some(disk(149, 5))), [(Resource::Disk, 150)]);
    assert_eq!(short(100 * MIB, Some(disk(150, 4)))[0], (Resource::Inodes, 5));
    assert_eq!(short(MIB, Some(disk(0, 0)))[..2], [(Resource::Memory, 100 * MIB), (Resource::Disk, 100)]);
    assert_eq!(short(100 * MIB, None), []);
    assert_eq!(Threshold::reserved(&Threshold::defaults(), "ephemeral-storage", 1000), 100);
    assert_eq!(Threshold::reserved(&Threshold::defaults(), "cpu", 1000), 0);
}

#[test]
fn thresholds_are_written_as_for_a_kubelet() {
    let met = |text: &str, disk| {
        let machine = MachineUsage { disk: Some(disk), ..MachineUsage::default() };
        !Threshold::shortages(&[text.parse().unwrap()], &machine).is_empty()
    };
    assert!(met("nodefs.available<1Ki", disk(1000, 0)) && met("imagefs.available < 7.5%", disk(74, 0)));
    assert!(!met("nodefs.available<100%", disk(0, 0)) && !met("nodefs.available<0%", disk(0, 0)));
    assert!(!met("nodefs.inodesFree<10", FileSystem { inodes: Some(0), ..disk(0, 0) }));
    assert!(matches!("nodefs.available=1".parse::<Threshold>(), Err(BadThreshold::Form(_))));
    assert!(matches!("pid.available<1".parse::<Threshold>(), Err(BadThreshold::Signal(_))));
    for level in ["", "101%", "-1%", "NaN%", "-5Mi", "much"] {
        assert_eq!(format!("memory.available<{level}").parse::<Threshold>(), Err(BadThreshold::Level(level.into())));
    }
}

#[test]
fn a_condition_outlasts_its_shortage_and_a_restart_by_the_transition_period() {
    let at = |second| Monotonic::from_elapsed(Duration::from_secs(second));
    let mut history = PressureHistory::new(Pressure { memory: true, disk: false }, at(0));
    let mut observe = |second, shortages: &[Shortage]| {
        let Pressure { memory, disk } = history.observe(shortages, Duration::from_secs(300), at(second));
        (memory, disk)
    };
    assert_eq!(observe(0, &[]), (true, false));
    assert_eq!(observe(100, &[short_of(Resource::Inodes)]), (true, true));
    assert_eq!(observe(399, &[]), (false, true));
    assert_eq!(observe(400, &[]), (false, false));
}

#[test]
fn pressure_keeps_out_the_pods_that_a_kubelet_refuses() {
    let [memory, disk] = [true, false].map(|memory| Pressure { memory, disk: !memory });
    let plain = pod(json!({"containers": []}));
    let critical = pod(json!({"containers": [], "priority": 2_000_000_000}));
    let tolerant = pod(json!({"containers": [], "tolerations": [{"operator": "Exists"}]}));
    let mut burstable = plain.clone();
    burstable.status.as_mut().unwrap().qos_class = Some("Burstable".into());
    let refused =
        |pressure: Pressure| [&plain, &burstable, &tolerant, &critical].map(|it| pressure.objection(it).is_some());
    assert_eq!(refused(Pressure::default()), [false; 4]);
    assert_eq!(refused(memory), [true, false, false, false]);
    assert_eq!(refused(disk), [true, true, true, false]);
    assert_eq!(disk.objection(&plain).unwrap(), "The node had condition: [DiskPressure]. ");
}

#[test]
fn limits_are_checked_for_volumes_then_the_pod_then_containers() {
    let mut pod = pod(json!({
        "initContainers": [limited("init", "15Mi")],
        "containers": [limited("a", "10Mi"), limited("b", "10Mi")],
        "volumes": [
            {"name": "v", "emptyDir": {"sizeLimit": "8Mi"}},
            {"name": "zero", "emptyDir": {"sizeLimit": "0"}},
            {"name": "memory", "emptyDir": {"medium": "Memory"}},
        ],
    }));
    let message = |containers, volumes| exceeded_limit(&pod, &files(containers, volumes)).map(|it| it.message);
    assert_eq!(message(&[("a", 10)], &[("v", 8), ("zero", 2), ("memory", 50)]), None);
    assert_eq!(
        message(&[("a", 30)], &[("v", 9)]).unwrap(),
        "Usage of EmptyDir volume \"v\" exceeds the limit \"8Mi\". "
    );
    assert!(message(&[("a", 11)], &[("zero", 10)]).unwrap().ends_with("total limit of containers 20Mi. "));
    assert!(message(&[("b", 11)], &[]).unwrap().starts_with("Container b exceeded"));
    assert!(has_storage_limits(&pod));
    pod.spec.as_mut().unwrap().priority = Some(2_000_001_000);
    assert_eq!(exceeded_limit(&pod, &files(&[("a", 30)], &[])), None);
}

#[test]
fn a_pod_without_limits_on_disk_is_not_measured() {
    let volumes =
        json!([{"name": "v", "emptyDir": {}}, {"name": "m", "emptyDir": {"medium": "Memory", "sizeLimit": "1"}}]);
    assert!(!has_storage_limits(&pod(json!({"containers": [{"name": "a"}], "volumes": volumes}))));
}

#[test]
fn pods_go_by_excess_then_priority_then_size_and_critical_ones_never() {
    // A priority, a request and a use, in the order of eviction.
    let pods = [
        (9, 0, None),
        (0, 0, Some(9)),
        (0, 15, Some(20)),
        (5, 0, Some(50)),
        (-1, 10, Some(10)),
        (2_000_000_000, 0, Some(99)),
    ];
    let pods = pods.map(|(priority, request, used)| {
        let pod = pod(json!({"containers": [{"name": "a"}], "priority": priority}));
        (pod, request * MIB, used.map(|used| files(&[("a", used)], &[])))
    });
    let candidates = |resource, first| -> Vec<_> {
        let remaining = pods.iter().skip(first).rev();
        remaining.map(|(pod, request, files)| Candidate::by_files(pod, *request, resource, files.as_ref())).collect()
    };
    let choice = |resource, first| {
        Candidate::choose(&candidates(resource, first), short_of(resource)).map(|(index, _)| pods.len() - 1 - index)
    };
    assert_eq!(
        [0, 1, 2, 3, 4, 5].map(|first| choice(Resource::Disk, first)),
        [Some(0), Some(1), Some(2), Some(3), Some(4), None]
    );
    assert_eq!(choice(Resource::Inodes, 1), Some(4), "no pod can request inodes");
}

#[test]
fn the_message_names_the_containers_that_are_past_their_requests() {
    let requests = json!({"requests": {"memory": "5M"}});
    let pod = pod(json!({"containers": [{"name": "a", "resources": requests}, {"name": "b", "resources": requests}]}));
    let usage = [("a", MIB), ("b", 6 * MIB)].map(|(name, working_set_bytes)| ContainerUsage {
        name: name.into(),
        time: 0,
        cpu_nanoseconds: 0,
        working_set_bytes,
        memory_bytes: None,
        rss_bytes: None,
    });
    let (_, eviction) =
        Candidate::choose(&[Candidate::by_memory(&pod, 0, &usage)], short_of(Resource::Memory)).unwrap();
    let expected = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 2Ki. \
        Container b was using 6Mi, request is 5M, has larger consumption of memory. ";
    assert_eq!(eviction, Eviction { message: expected.into(), disruption: true });
}

#[test]
fn images_go_between_the_thresholds_oldest_use_first() {
    let policy = ImagePolicy::default();
    assert_eq!([160, 159, 0].map(|available| policy.excess(&disk(available, 0))), [None, Some(41), Some(200)]);
    assert_eq!(policy.excess(&FileSystem::default()), None);
    let second = 1_000_000_000;
    let images = [("used", 0, 900), ("young", 881, 881), ("idle", 500, 500)].map(|(id, pulled, used)| UnusedImage {
        id: id.into(),
        bytes: 1,
        pulled: pulled * second,
        last_used: used * second,
    });
    let order = |policy: ImagePolicy| -> Vec<_> {
        policy.removal_order(images.to_vec(), 1000 * second).into_iter().map(|image| image.id).collect()
    };
    assert_eq!(order(policy), ["idle", "used"]);
    let off = ImagePolicy { high_percent: 100, ..policy };
    assert_eq!((order(off).len(), off.excess(&disk(0, 0))), (0, None));
}
