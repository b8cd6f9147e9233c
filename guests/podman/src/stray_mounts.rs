//! Finding mounts that Podman has lost track of, because it was killed while it made them.
//!
//! Podman removes a volume or a container by deleting all that it finds in the object's folder. With a claim still
//! mounted there, that would be the claim's data.

use davit_sdk::*;

use crate::api::{self, Inspected, Pod};
use crate::{host_paths, names};

/// Podman 4's and Podman 5's words for a container that has not been started.
const NOT_STARTED: [&str; 3] = ["configured", "created", "initialized"];

/// For an NFS volume that Podman takes to be unmounted.
pub fn is_at(id: &WorkloadId, mountpoint: &str) -> Result<bool> {
    host_paths::holds_any(id, mountpoint, |_| true)
}

/// Fails if one of the pod's containers cannot safely be removed.
pub fn check_pod(id: &WorkloadId, pod: &Pod) -> Result<()> {
    for (_, member) in names::instances(pod).filter(|(_, member)| NOT_STARTED.contains(&member.state.as_str())) {
        api::inspect(&member.id)?.map_or(Ok(()), |container| check_container(id, &container))?;
    }
    Ok(())
}

/// While it starts a container, Podman mounts each `subPath` of a claim in the container's run-time folder.
pub fn check_container(id: &WorkloadId, container: &Inspected) -> Result<()> {
    let Some((folder, _)) = container.conmon_pid_file.rsplit_once('/') else { return Ok(()) };
    let is_mounted = |name: &str| name.starts_with("subpath") && name.contains('/');
    if container.label(names::SUB_PATHS).is_empty() || !host_paths::holds_any(id, folder, is_mounted)? {
        return Ok(());
    }
    Err(Error::unavailable(format!(
        "Podman left a claim mounted in a container's folder, and would delete its data along with the container; \
         run `umount {folder}/subpath*` on Podman's machine"
    )))
}
