//! Getting a pod's claims ready to be mounted.

use davit_sdk::*;
use serde_json::json;

use crate::translate::claims::{Claim, Source};
use crate::translate::pod::PodVolume;
use crate::{fs_group, host_paths, provisioned, volumes};

/// Checks each claim's source, and returns the Podman volumes that the infra container is to mount for them.
///
/// `disk` is where the pod's volume on disk lies.
pub fn prepare(id: &WorkloadId, claims: &[Claim], disk: &str) -> Result<Vec<PodVolume>> {
    let mut mounted = Vec::new();
    for claim in claims {
        let failed = |error| host_paths::failed_mount(&claim.volume, error);
        match &claim.source {
            // It is checked with the pod's own.
            Source::HostPath(_) => {}
            Source::Local { path, .. } => host_paths::require_folder(id, disk, path).map_err(failed)?,
            Source::Nfs { .. } => {
                let Some(volume) = claim.nfs_volume(id) else { continue };
                volumes::ensure_nfs(id, &volume)
                    .map_err(|error| if error.kind == ErrorKind::Unavailable { failed(error) } else { error })?;
                mounted.push(volume);
            }
            Source::Provisioned { name, .. } => {
                mounted.push(PodVolume {
                    name: provisioned::podman_name(name),
                    path: claim.path(),
                    options: json!({}),
                    read_only: claim.read_only,
                });
            }
        }
    }
    Ok(mounted)
}

/// Podman mounts an NFS volume when the infra container starts, and names the volume in its error.
pub fn blame(id: &WorkloadId, claims: &[Claim], error: Error) -> Error {
    let is_named = |volume: PodVolume| error.message.contains(&format!("mounting volume {} ", volume.name));
    let Some(claim) = claims.iter().find(|claim| claim.nfs_volume(id).is_some_and(is_named)) else { return error };
    host_paths::failed_mount(&claim.volume, error)
}

pub fn apply_fs_group(workload: &Workload, claims: &[Claim], infra: &str) -> Result<()> {
    let Some(group) = workload.fs_group else { return Ok(()) };
    for claim in claims.iter().filter(|claim| claim.takes_fs_group()) {
        let applied = fs_group::apply(infra, &claim.path(), group);
        if !applied.map_err(|error| host_paths::failed_mount(&claim.volume, error.context("applying fsGroup")))? {
            let message = format!(
                "volume {} is too large for fsGroup to reach all of its files; change the group of the rest yourself",
                claim.volume
            );
            host::pod_event(&workload.id.uid, true, "VolumePermissionChangeIncomplete", &message);
        }
    }
    Ok(())
}
