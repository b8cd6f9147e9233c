//! Where a pod's files are, as its infra container sees them.

use davit_sdk::{Volume, VolumeSource};

use crate::api::Inspected;

/// The volume on disk.
pub const DISK: &str = "/pod";
/// The volume in memory for ConfigMaps, Secrets and the like.
pub const FILES: &str = "/files";
pub const INSTANCES: &str = "/pod/instances";
pub const HOSTS: &str = "/pod/network/hosts";
pub const HOSTNAME: &str = "/pod/network/hostname";
pub const RESOLV_CONF: &str = "/pod/network/resolv.conf";
/// The machine's own hosts file, for a pod on its network.
pub const MACHINE_HOSTS: &str = "/machine/hosts";
pub const REAPER_ROOT: &str = "/pod/reaper";
/// Where a container with exec probes sees its copy of [`prober`].
pub const PROBER_IN_CONTAINER: &str = "/dev/.davit-prober";

pub fn prober(container: &str) -> String {
    format!("{DISK}/probers/{container}")
}

pub fn files(volume: &str) -> String {
    format!("{FILES}/{volume}")
}

pub fn memory(volume: &str) -> String {
    format!("/memory/{volume}")
}

pub fn claim(volume: &str) -> String {
    format!("/claims/{volume}")
}

/// None for a volume that is not the pod's own.
pub fn volume(volume: &Volume) -> Option<String> {
    match &volume.source {
        VolumeSource::Files(_) => Some(files(&volume.name)),
        VolumeSource::EmptyDir(dir) if dir.in_memory => Some(memory(&volume.name)),
        VolumeSource::EmptyDir(_) => Some(format!("{DISK}/volumes/{}", volume.name)),
        VolumeSource::HostPath(_) | VolumeSource::Other(_) => None,
    }
}

pub fn instance(container: &str, number: u32) -> String {
    format!("{INSTANCES}/{container}_{number}")
}

pub fn log(container: &str, number: u32) -> String {
    instance(container, number) + "/log"
}

/// The termination message; or, for an instance that never started, why it could not.
pub fn message(container: &str, number: u32) -> String {
    instance(container, number) + "/message"
}

/// The rest of `path` if it is `folder` or lies inside it: empty, or starting with a slash.
pub fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The same path on Podman's machine.
pub fn on_host(infra: &Inspected, path: &str) -> Option<String> {
    infra.mounts.iter().find_map(|mount| Some(format!("{}{}", mount.source, below(&mount.destination, path)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_starts_alike_is_not_below() {
        assert_eq!(below("/memory/a", "/memory/a"), Some(""));
        assert_eq!(below("/memory/a", "/memory/a/b"), Some("/b"));
        assert_eq!(below("/memory/a", "/memory/ab"), None);
    }
}
