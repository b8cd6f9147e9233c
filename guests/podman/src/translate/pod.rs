//! What a workload needs before any of its containers: volumes, helper containers and files.

use std::collections::BTreeMap;

use davit_sdk::*;
use serde_json::{Value, json};

use super::files::{self, Listing};
use super::{layout, network};
use crate::archive::Entry;
use crate::names::{Names, marks};

const PAGE_BYTES: u64 = 4096;
const SHARED_MEMORY_BYTES: u64 = 64 << 20;
const IDS_PER_POD: u32 = 1 << 16;

pub struct PodVolume {
    pub name: String,
    /// Where the infra container mounts it.
    pub path: String,
    pub options: Value,
    pub read_only: bool,
}

/// Podman's own infra container would hand its mounts down to every container, so the pod brings its own.
pub fn pod(id: &WorkloadId) -> Value {
    json!({ "name": Names::of(id).pod, "labels": marks(id), "no_infra": true })
}

/// Podman picks IDs that no other container has.
pub fn pod_with_own_users(workload: &Workload, network: Option<&str>) -> Value {
    let mut spec = pod(&workload.id);
    merge(&mut spec, new_namespaces(workload, network));
    merge(&mut spec, network::resolver_fields(workload));
    let own_users = json!({
        "no_infra": false,
        "infra_name": Names::of(&workload.id).reaper(),
        "shared_namespaces": ["net", "ipc", "uts"],
        "no_manage_hosts": true,
        "userns": { "nsmode": "auto" },
        "idmappings": { "AutoUserNs": true, "AutoUserNsOpts": { "Size": IDS_PER_POD } },
    });
    merge(&mut spec, own_users);
    spec
}

pub fn disk_volume(id: &WorkloadId) -> PodVolume {
    PodVolume { name: Names::of(id).pod, path: layout::DISK.into(), options: json!({}), read_only: false }
}

pub fn memory_volumes(workload: &Workload) -> Vec<PodVolume> {
    let names = Names::of(&workload.id);
    let tmpfs = |name, path, size: Option<u64>| {
        let mut options = json!({ "type": "tmpfs", "device": "tmpfs" });
        if let Some(size) = size.filter(|size| *size > 0) {
            // Podman 4.3 takes `size` for a disk quota, and refuses it.
            options["o"] = format!("nr_blocks={}", size.div_ceil(PAGE_BYTES)).into();
        }
        PodVolume { name, path, options, read_only: false }
    };
    let mut volumes = Vec::new();
    if workload.volumes.iter().any(|volume| matches!(volume.source, VolumeSource::Files(_))) {
        volumes.push(tmpfs(names.files_volume(), layout::FILES.into(), None));
    }
    for Volume { name, source } in &workload.volumes {
        if let VolumeSource::EmptyDir(EmptyDir { in_memory: true, size_limit }) = source {
            let size = size_limit.filter(|size| *size > 0).into_iter().chain(memory_limit(workload)).min();
            volumes.push(tmpfs(names.memory_volume(name), layout::memory(name), size));
        }
    }
    volumes
}

/// The pod's memory limit, which it has only if every container has one.
fn memory_limit(workload: &Workload) -> Option<u64> {
    let (mut lasting, mut peak) = (0u64, 0);
    for container in workload.containers.iter().filter(|container| container.role != Role::Ephemeral) {
        let with_it = lasting.saturating_add(amount(&container.limits, "memory")?);
        peak = peak.max(with_it);
        if container.role != Role::Init {
            lasting = with_it;
        }
    }
    Some(peak)
}

/// A container that needs no image: its root is a folder of the pod's, and it runs only Podman's init, as a pause.
fn helper(id: &WorkloadId, name: String, root: &str, more: Value) -> Value {
    let mut spec = json!({
        "name": name,
        "pod": Names::of(id).pod,
        "labels": marks(id),
        "rootfs": root,
        "init": true,
        "command": ["/run/podman-init", "-P"],
        "user": "0:0",
        "cap_drop": ["ALL"],
        "no_new_privileges": true,
        "seccomp_profile_path": "unconfined",
        "manage_password": false,
        "use_image_hosts": true,
        "sdnotifyMode": "ignore",
        "cgroups_mode": "no-conmon",
        "stop_timeout": 0,
        "log_configuration": { "driver": "none" },
        "netns": { "nsmode": "none" },
        "pidns": { "nsmode": "private" },
        "userns": { "nsmode": "host" },
    });
    merge(&mut spec, more);
    spec
}

pub(super) fn merge(spec: &mut Value, more: Value) {
    if let (Some(spec), Value::Object(more)) = (spec.as_object_mut(), more) {
        spec.extend(more);
    }
}

/// `disk` is where the volume on disk lies on Podman's machine. `namespaces` are new ones, or another container's.
pub fn infra(workload: &Workload, volumes: &[PodVolume], disk: &str, namespaces: Value) -> Value {
    let volumes = volumes.iter().map(|volume| {
        let options: &[_] = if volume.read_only { &["nocopy", "ro"] } else { &["nocopy"] };
        json!({ "Name": volume.name, "Dest": volume.path, "Options": options })
    });
    let mut more = json!({ "volumes": volumes.collect::<Vec<_>>() });
    merge(&mut more, network::resolver_fields(workload));
    merge(&mut more, namespaces);
    helper(&workload.id, Names::of(&workload.id).unfinished_infra(), disk, more)
}

/// The fields that make the pod's network, IPC and UTS namespaces.
pub fn new_namespaces(workload: &Workload, network: Option<&str>) -> Value {
    let sysctls: BTreeMap<_, _> = workload.sysctls.iter().cloned().collect();
    let mut fields = json!({
        "sysctl": sysctls,
        "shm_size": (!workload.host_ipc).then_some(SHARED_MEMORY_BYTES),
        "ipcns": { "nsmode": if workload.host_ipc { "host" } else { "shareable" } },
    });
    if !workload.host_network {
        let ports = workload.containers.iter().flat_map(|container| &container.ports).filter_map(|port| {
            Some(json!({
                "container_port": port.container_port,
                "host_port": port.host_port?,
                "host_ip": port.host_ip,
                "protocol": port.protocol.to_lowercase(),
            }))
        });
        let own_network = json!({
            "netns": { "nsmode": "bridge" },
            "Networks": network.map(|name| json!({ name: {} })),
            "portmappings": ports.collect::<Vec<_>>(),
            "utsns": { "nsmode": "private" },
            "hostname": workload.hostname,
        });
        merge(&mut fields, own_network);
    }
    fields
}

pub fn namespaces_of(holder: &str) -> Value {
    let joined = json!({ "nsmode": "container", "value": holder });
    json!({ "netns": joined, "ipcns": joined, "utsns": joined })
}

/// Not the infra container, whose root, with all the pod's files, could be reached through `/proc/1/root`.
pub fn reaper(id: &WorkloadId, disk: &str) -> Value {
    let root = layout::REAPER_ROOT.replacen(layout::DISK, disk, 1);
    helper(id, Names::of(id).reaper(), &root, json!({}))
}

pub fn relay(id: &WorkloadId, disk: &str) -> Value {
    helper(id, Names::of(id).relay(), disk, json!({ "netns": { "nsmode": "host" } }))
}

pub fn host_view(id: &WorkloadId, disk: &str, mounted_at: &str) -> Value {
    let mounts = json!({ "mounts": [{ "type": "bind", "source": "/", "destination": mounted_at }] });
    helper(id, Names::of(id).host_view(), disk, mounts)
}

/// The mode of a volume's own folder, and of the folders made in it for a subPath.
pub fn folder_mode(workload: &Workload, volume: &Volume) -> u32 {
    // On a kubelet these are mounts of tmpfs, whose root is sticky.
    let sticky = match &volume.source {
        VolumeSource::Files(_) => pods::volume_kind(&workload.id.uid, &volume.name).as_deref() != Some("configMap"),
        VolumeSource::EmptyDir(dir) => dir.in_memory,
        _ => false,
    };
    0o777 | if sticky { 0o1000 } else { 0 } | if workload.fs_group.is_some() { 0o2000 } else { 0 }
}

pub fn resolv_conf(workload: &Workload) -> Option<Entry> {
    network::own_resolver(workload).map(|dns| Entry::file(layout::RESOLV_CONF, 0o644, network::resolv_conf(dns)))
}

/// All that is written into the infra container before the workload counts as made.
pub fn contents(workload: &Workload, ips: &[String], now: Timestamp) -> Vec<Entry> {
    let mut entries = vec![
        Entry::folder(layout::REAPER_ROOT, 0o755, 0),
        Entry::file(layout::HOSTS, 0o644, network::hosts(workload, ips)),
        Entry::file(layout::HOSTNAME, 0o644, format!("{}\n", workload.hostname)),
    ];
    entries.extend(resolv_conf(workload));
    for volume in &workload.volumes {
        let Some(root) = layout::volume(volume) else { continue };
        entries.push(Entry::folder(&root, folder_mode(workload, volume), workload.fs_group.unwrap_or(0)));
        if let VolumeSource::Files(files) = &volume.source {
            entries.extend(files::changes(&root, &Listing::new(), files, workload.fs_group, now).write);
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limited(role: Role, memory: u64) -> Container {
        Container { role, limits: vec![("memory".into(), memory)], ..Container::default() }
    }

    #[test]
    fn a_memory_volume_is_no_larger_than_the_pod() {
        let source = VolumeSource::EmptyDir(EmptyDir { in_memory: true, size_limit: Some(100 * PAGE_BYTES) });
        let mut workload = Workload { volumes: vec![Volume { name: "m".into(), source }], ..testing::workload() };
        assert_eq!(memory_volumes(&workload)[0].options["o"], "nr_blocks=100");
        let sizes = [(Role::Sidecar, 1), (Role::Init, 7), (Role::App, 2), (Role::App, 3)];
        workload.containers = sizes.map(|(role, pages)| limited(role, pages * PAGE_BYTES)).into();
        assert_eq!(memory_volumes(&workload)[0].options["o"], "nr_blocks=8");
    }

    #[test]
    fn only_a_config_maps_folder_is_not_sticky() {
        let (workload, mut facts) = (testing::workload(), testing::PodFacts::default());
        facts.volume_kinds = [("a".into(), "configMap".into()), ("b".into(), "secret".into())].into();
        testing::set_pod_facts(&workload.id.uid, facts);
        let mode =
            |name: &str| folder_mode(&workload, &Volume { name: name.into(), source: VolumeSource::Files(vec![]) });
        assert_eq!([mode("a"), mode("b")], [0o777, 0o1777]);
    }

    #[test]
    fn only_host_ports_are_published_and_only_from_a_network_of_the_pods_own() {
        let mut workload = testing::workload();
        let port = Port { container_port: 53, protocol: "UDP".into(), ..Port::default() };
        workload.containers[0].ports = vec![port.clone(), Port { host_port: Some(5353), ..port }];
        let expected = json!([{ "container_port": 53, "host_port": 5353, "host_ip": "", "protocol": "udp" }]);
        assert_eq!(new_namespaces(&workload, None)["portmappings"], expected);
        workload.host_network = true;
        assert_eq!(new_namespaces(&workload, None)["portmappings"], Value::Null);
    }
}
