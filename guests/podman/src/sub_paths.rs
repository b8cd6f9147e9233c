//! Finding what each mount binds, on Podman's machine.
//!
//! The runtime follows symbolic links in a mount's source, so a link that a container left in a volume could lead a
//! `subPath` anywhere on the machine. Links are therefore resolved here, and must stay inside their volume.

use davit_sdk::*;

use crate::api::{Inspected, Pod};
use crate::archive::{self, Entry, Kind, UNCHANGED};
use crate::translate::claims::Claim;
use crate::translate::container::{Bind, SUB_PATH_OPTION};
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

pub fn source(workload: &Workload, container: &Container, mount: &Mount, infra: &Inspected) -> Result<Bind> {
    let volume = workload.volume(&mount.volume).ok_or_else(|| unknown(mount))?;
    let bind = match Claim::of(&workload.id, volume)? {
        Some(claim) => in_claim(&claim, mount, infra),
        None => in_own_volume(workload, volume, mount, infra).map(Bind::from),
    };
    bind.map_err(|error| {
        let (volume, name) = (&mount.volume, &container.name);
        let doing = format!("failed to prepare subPath for volumeMount \"{volume}\" of container \"{name}\"");
        error.context(doing).with_reason("CreateContainerConfigError")
    })
}

fn unknown(mount: &Mount) -> Error {
    Error::unsupported(format!("volume {} is not of a kind that Podman can mount", mount.volume))
}

fn in_own_volume(workload: &Workload, volume: &Volume, mount: &Mount, infra: &Inspected) -> Result<String> {
    match &volume.source {
        VolumeSource::HostPath(host_path) if mount.sub_path.is_empty() => Ok(host_path.path.clone()),
        VolumeSource::HostPath(host_path) => {
            let inner = HostPath { path: format!("{}/{}", host_path.path, mount.sub_path), kind: String::new() };
            let disk = layout::on_host(infra, layout::DISK).ok_or_else(|| unknown(mount))?;
            host_paths::prepare(&workload.id, &disk, &inner).map(|()| inner.path)
        }
        _ => {
            let root = layout::volume(volume).ok_or_else(|| unknown(mount))?;
            let (path, missing) = resolve(infra, &root, &mount.sub_path)?;
            if !missing.is_empty() {
                let (mode, group) = (translate::pod::folder_mode(workload, volume), workload.fs_group.unwrap_or(0));
                let folders: Vec<_> = missing.into_iter().map(|path| Entry::folder(path, mode, group)).collect();
                archive::put(&infra.id, "/", &folders)?;
            }
            layout::on_host(infra, &path).ok_or_else(|| unknown(mount))
        }
    }
}

/// Other pods can write to a claim, and they cannot be paused. So Podman is given the whole volume, and opens the
/// `subPath` inside it in a way that no link can lead out of.
fn in_claim(claim: &Claim, mount: &Mount, infra: &Inspected) -> Result<Bind> {
    let root = claim.path();
    let source = layout::on_host(infra, &root).ok_or_else(|| unknown(mount))?;
    let mut bind = Bind { source, options: claim.bind_options().to_vec() };
    if mount.sub_path.is_empty() {
        return Ok(bind);
    }
    if infra.podman_major < 5 {
        return Err(Error::unsupported("a subPath in a claim needs Podman 5 or later"));
    }
    let (path, missing) = resolve(infra, &root, &mount.sub_path)?;
    let inside = layout::below(&root, &path).unwrap_or_default();
    // Podman cuts the option at the first, and takes a path with the second to be missing.
    if inside.contains(['=', '*']) {
        return Err(Error::unsupported("Podman cannot mount a subPath that holds = or * from a claim"));
    }
    if !missing.is_empty() {
        let mode = archive::stat(&infra.id, &root)?.ok_or_else(|| unknown(mount))?.permissions();
        let folder = |path| Entry { uid: UNCHANGED, ..Entry::folder(path, mode, UNCHANGED) };
        archive::put_gently(&infra.id, &missing.into_iter().map(folder).collect::<Vec<_>>())?;
    }
    bind.options.extend(inside.strip_prefix('/').map(|inside| format!("{SUB_PATH_OPTION}{inside}")));
    Ok(bind)
}

/// A path free of links, and the folders that must be made for it to exist.
fn resolve(infra: &Inspected, root: &str, sub_path: &str) -> Result<(String, Vec<String>)> {
    let mut path = root.to_owned();
    let mut missing = Vec::new();
    for part in sub_path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        path = format!("{path}/{part}");
        match if missing.is_empty() { archive::stat(&infra.id, &path)? } else { None } {
            Some(stat) if stat.kind() == Kind::Link => {
                path = stat.link_target;
                let inside = layout::below(root, &path).is_some();
                if !inside || archive::stat(&infra.id, &path)?.is_none_or(|stat| stat.kind() == Kind::Link) {
                    return Err(Error::unavailable("a symbolic link in it leads nowhere, or out of the volume"));
                }
            }
            Some(_) => {}
            None => missing.push(path.clone()),
        }
    }
    Ok((path, missing))
}
