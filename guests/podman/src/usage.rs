//! The machine's disk and memory, and pods' files, as the meter finds them.

use davit_sdk::*;
use serde::Deserialize;

use crate::meter::Meter;
use crate::names::{self, Names};
use crate::translate::layout;
use crate::translate::readings::{self, Walked};
use crate::{Podman, api, full_disk, io_stats, observe};

const WARNED: &str = "warned-of-meter";
const WARN_EVERY_MS: u32 = 600_000;
/// So many paths always fit in one question.
const MOST_LAYERS: usize = 40;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SizedImage {
    size: u64,
}

struct Instance<'a> {
    name: &'a str,
    is_alive: bool,
    folder: String,
    /// Where the meter sees its writable layer, which only the overlay driver has.
    layer: Option<String>,
}

impl Usage for Podman {
    fn machine() -> Result<MachineUsage> {
        let error = match Meter::connect().and_then(|meter| meter.ask("machine", &[])) {
            Ok(answer) => {
                let machine = readings::machine(&answer, host::now());
                machine.disk.iter().for_each(full_disk::notice);
                return Ok(machine);
            }
            Err(error) => error,
        };
        let DiskUsage { time, capacity_bytes, used_bytes, available_bytes } = io_stats::disk()?;
        if !cache::is_marked(WARNED) {
            cache::mark(WARNED, WARN_EVERY_MS);
            host::warn(format!("only the disk's size can be measured, so no pod is evicted: {}", error.message));
        }
        let disk = FileSystem { capacity_bytes, used_bytes, available_bytes, inodes: None, inodes_free: None };
        Ok(MachineUsage { time, disk: Some(disk), memory: None })
    }

    fn pod(id: WorkloadId) -> Result<Option<PodFiles>> {
        let (meter, names) = (Meter::connect()?, Names::of(&id));
        let Some(pod) = observe::pod(&names)? else { return Ok(None) };
        let Some(infra) = api::inspect(&names.infra())?.filter(api::Inspected::is_alive) else { return Ok(None) };
        let (alive, ended): (Vec<_>, Vec<_>) = names::instances(&pod).partition(|(_, member)| member.is_alive());
        let mut instances = Vec::new();
        for (name, member) in alive.into_iter().chain(ended) {
            let driver = api::inspect(&member.id)?.and_then(|inspected| inspected.graph_driver?.data);
            let layer = driver.and_then(|data| meter.path_of(data.get("UpperDir")?));
            let layer = layer.filter(|_| instances.len() < MOST_LAYERS);
            instances.push(Instance {
                name: name.container,
                is_alive: member.is_alive(),
                folder: layout::instance(name.container, name.number),
                layer,
            });
        }
        let layers = instances.iter().filter_map(|instance| instance.layer.clone());
        let answer = meter.ask("files", &Vec::from_iter([infra.state.pid.to_string()].into_iter().chain(layers)))?;
        Ok(Some(sort_out(readings::files(&answer)?, &instances)))
    }

    fn image_bytes() -> Result<u64> {
        let images: Option<Vec<SizedImage>> = api::get("/images/json").fetch()?;
        Ok(images.iter().flatten().fold(0, |total, image| image.size.saturating_add(total)))
    }
}

/// The paths are those of `layout`, without the first slash.
fn sort_out(Walked { mut trees, file_systems }: Walked<'_>, instances: &[Instance<'_>]) -> PodFiles {
    let nothing = FilesUsage { bytes: 0, inodes: 0 };
    let mut container = |it: &Instance<'_>| ContainerFiles {
        name: it.name.into(),
        rootfs: it.layer.as_deref().and_then(|layer| trees.remove(layer)),
        logs: trees.remove(it.folder.trim_start_matches('/')).unwrap_or(nothing),
    };
    let containers = instances.iter().filter(|it| it.is_alive).map(&mut container).collect();
    // Only the layers of those that have ended are left.
    let ended = instances.iter().filter_map(|it| trees.remove(it.layer.as_deref()?)).fold(nothing, add);
    let (mut volumes, mut other) = (Vec::new(), nothing);
    for (path, used) in trees {
        let (name, file_system) = match path.rsplit_once('/') {
            Some(("pod/volumes", name)) => (name, None),
            Some(("files", name)) => (name, file_systems.get("files")),
            Some(("memory", name)) => (name, file_systems.get(path)),
            _ => {
                other = add(other, used);
                continue;
            }
        };
        volumes.push(VolumeFiles { name: name.into(), used, file_system: file_system.copied() });
    }
    // A claim can be of any size, so it is not walked. As on a kubelet, its figures are its whole file system's.
    volumes.extend(file_systems.iter().filter_map(|(path, whole)| {
        let inodes = whole.inodes?.saturating_sub(whole.inodes_free?);
        let used = FilesUsage { bytes: whole.used_bytes, inodes };
        Some(VolumeFiles { name: path.strip_prefix("claims/")?.into(), used, file_system: Some(*whole) })
    }));
    PodFiles { time: host::now(), containers, volumes, ended, other }
}

fn add(a: FilesUsage, b: FilesUsage) -> FilesUsage {
    FilesUsage { bytes: a.bytes.saturating_add(b.bytes), inodes: a.inodes.saturating_add(b.inodes) }
}
