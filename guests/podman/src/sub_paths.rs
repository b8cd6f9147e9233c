//! Finding what each mount binds, on Podman's machine.
//!
//! The runtime follows symbolic links in a mount's source, so a link that a container left in a volume could lead a
//! `subPath` anywhere on the machine. Links are therefore resolved here, and must stay inside their volume.

use davit_sdk::*;

use crate::api::{Inspected, Pod};
use crate::archive::{self, Entry, Kind};
use crate::translate::{self, layout};
use crate::{host_paths, names};

/// The running containers that could swap a checked path for a link. They are paused until the mounts are made.
///
/// If any container can write to the volume, that is all of them, whatever they mount. A link may have turned a
/// `subPath` into the whole volume, and one container can reach another's mounts through `/proc` or a socket.
pub fn writers<'a>(workload: &Workload, container: &Container, pod: &'a Pod) -> Vec<&'a str> {
    let is_own = |volume: &str| workload.volume(volume).and_then(layout::volume).is_some();
    let all_mounts = || workload.containers.iter().flat_map(|other| &other.mounts);
    let is_writable = |volume: &str| all_mounts().any(|mount| mount.volume == volume && !mount.read_only);
    let mut sub_paths = container.mounts.iter().filter(|mount| !mount.sub_path.is_empty());
    if !sub_paths.any(|mount| is_own(&mount.volume) && is_writable(&mount.volume)) {
        return Vec::new();
    }
    let running = names::instances(pod).map(|(_, member)| member).filter(|member| member.is_alive());
    running.map(|member| member.id.as_str()).collect()
}

pub fn source(workload: &Workload, container: &Container, mount: &Mount, infra: &Inspected) -> Result<String> {
    let unknown = || Error::unsupported(format!("volume {} is not of a kind that Podman can mount", mount.volume));
    let volume = workload.volume(&mount.volume).ok_or_else(unknown)?;
    let source = match &volume.source {
        VolumeSource::HostPath(host_path) if mount.sub_path.is_empty() => Ok(host_path.path.clone()),
        VolumeSource::HostPath(host_path) => {
            let inner = HostPath { path: format!("{}/{}", host_path.path, mount.sub_path), kind: String::new() };
            let disk = layout::on_host(infra, layout::DISK).ok_or_else(unknown)?;
            host_paths::prepare(&workload.id, &disk, &inner).map(|()| inner.path)
        }
        _ => resolve(workload, volume, &mount.sub_path, infra, layout::volume(volume).ok_or_else(unknown)?)
            .and_then(|path| layout::on_host(infra, &path).ok_or_else(unknown)),
    };
    source.map_err(|error| {
        let (volume, name) = (&mount.volume, &container.name);
        let doing = format!("failed to prepare subPath for volumeMount \"{volume}\" of container \"{name}\"");
        error.context(doing).with_reason("CreateContainerConfigError")
    })
}

/// A path free of links, with any missing folders made.
fn resolve(workload: &Workload, volume: &Volume, sub_path: &str, infra: &Inspected, root: String) -> Result<String> {
    let mut path = root.clone();
    let mut missing = Vec::new();
    for part in sub_path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        path = format!("{path}/{part}");
        match if missing.is_empty() { archive::stat(&infra.id, &path)? } else { None } {
            Some(stat) if stat.kind() == Kind::Link => {
                path = stat.link_target;
                let inside = layout::below(&root, &path).is_some();
                if !inside || archive::stat(&infra.id, &path)?.is_none_or(|stat| stat.kind() == Kind::Link) {
                    return Err(Error::unavailable("a symbolic link in it leads nowhere, or out of the volume"));
                }
            }
            Some(_) => {}
            None => {
                let mode = translate::pod::folder_mode(workload, volume);
                missing.push(Entry::folder(&path, mode, workload.fs_group.unwrap_or(0)));
            }
        }
    }
    if !missing.is_empty() {
        archive::put(&infra.id, "/", &missing)?;
    }
    Ok(path)
}
