//! Making the places for mounts inside a ConfigMap's, Secret's or projected volume.
//!
//! Such a volume is mounted read-only, so the runtime cannot make them. No container can write to it either, so what
//! is seen here stays true.

use davit_sdk::*;

use crate::api::Inspected;
use crate::archive::{self, Entry, Kind};
use crate::host_paths;
use crate::translate::layout;
use crate::translate::nesting::{self, Nested};

/// Call it once every `subPath` exists.
pub fn prepare(workload: &Workload, container: &Container, infra: &Inspected) -> Result<()> {
    for nested in nesting::nested(&container.mounts) {
        let source = workload.volume(&nested.outer.volume).map(|volume| &volume.source);
        // Names that start with two dots are the volume's own machinery.
        let has_room = nested.outer.sub_path.is_empty() && !nested.path.starts_with("/..");
        if has_room && matches!(source, Some(VolumeSource::Files(_))) {
            let entries = missing(workload, &nested, infra)?;
            if !entries.is_empty() {
                archive::put(&infra.id, "/", &entries)?;
            }
        }
    }
    Ok(())
}

/// A mount point that exists is left alone, since replacing it would undo another container's mount.
fn missing(workload: &Workload, nested: &Nested<'_>, infra: &Inspected) -> Result<Vec<Entry>> {
    let root = layout::files(&nested.outer.volume);
    let point = format!("{root}{}", nested.path);
    let is_file = is_file(workload, nested.inner, infra)?;
    if is_file && let Some(found) = archive::stat(&infra.id, &point)? {
        // A mount on a key's link would end with the next update, but other mounts of the volume need the key.
        let mounts = workload.containers.iter().flat_map(|container| &container.mounts);
        let is_only_use = mounts.filter(|mount| mount.volume == nested.outer.volume).count() == 1;
        let replaces = found.kind() == Kind::Link && is_only_use;
        return Ok(replaces.then(|| Entry::file(point, 0o644, "")).into_iter().collect());
    }
    // Writing a folder keeps one that is there. As on a kubelet, it takes the place of a key with its name.
    let folder = |path: &str| Entry::folder(format!("{root}{path}"), 0o755, workload.fs_group.unwrap_or(0));
    let parents = nested.path.match_indices('/').skip(1).map(|(end, _)| folder(&nested.path[..end]));
    Ok(parents.chain([if is_file { Entry::file(point, 0o644, "") } else { folder(&nested.path) }]).collect())
}

/// Whether the mount binds anything but a folder.
fn is_file(workload: &Workload, mount: &Mount, infra: &Inspected) -> Result<bool> {
    let Some(volume) = workload.volume(&mount.volume) else { return Ok(false) };
    let kind = match &volume.source {
        VolumeSource::HostPath(HostPath { path, .. }) => {
            let disk = layout::on_host(infra, layout::DISK).unwrap_or_default();
            host_paths::final_kind(&workload.id, &disk, &format!("{path}/{}", mount.sub_path))?
        }
        _ if mount.sub_path.is_empty() => None,
        _ => {
            let root = layout::volume(volume).unwrap_or_else(|| layout::claim(&volume.name));
            archive::final_kind(&infra.id, &format!("{root}/{}", mount.sub_path))?
        }
    };
    Ok(kind.is_some_and(|kind| kind != Kind::Folder))
}
