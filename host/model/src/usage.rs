//! A machine's disk and memory and what takes them up, as in the `usage` and `images` interfaces.

use std::iter::Sum;

use k8s_openapi::api::core::v1::{Pod, Volume};
use serde::Serialize;

use crate::aliases::Timestamp;

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub struct FileSystem {
    pub capacity_bytes: u64,
    pub used_bytes: u64,
    pub available_bytes: u64,
    pub inodes: Option<u64>,
    pub inodes_free: Option<u64>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub struct MachineMemory {
    pub capacity_bytes: u64,
    pub available_bytes: u64,
    pub used_bytes: u64,
    pub rss_bytes: u64,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub struct MachineUsage {
    pub time: Timestamp,
    pub disk: Option<FileSystem>,
    pub memory: Option<MachineMemory>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub struct FilesUsage {
    pub bytes: u64,
    pub inodes: u64,
}

impl Sum for FilesUsage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            bytes: a.bytes.saturating_add(b.bytes),
            inodes: a.inodes.saturating_add(b.inodes),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ContainerFiles {
    pub name: String,
    pub rootfs: Option<FilesUsage>,
    pub logs: FilesUsage,
}

impl ContainerFiles {
    pub fn total(&self) -> FilesUsage {
        self.rootfs.into_iter().chain([self.logs]).sum()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct VolumeFiles {
    pub name: String,
    pub used: FilesUsage,
    pub file_system: Option<FileSystem>,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize)]
pub struct PodFiles {
    pub time: Timestamp,
    pub containers: Vec<ContainerFiles>,
    pub volumes: Vec<VolumeFiles>,
    pub ended: FilesUsage,
    pub other: FilesUsage,
}

impl PodFiles {
    pub fn container(&self, name: &str) -> Option<&ContainerFiles> {
        self.containers.iter().find(|container| container.name == name)
    }

    pub fn volume(&self, name: &str) -> Option<&VolumeFiles> {
        self.volumes.iter().find(|volume| volume.name == name)
    }

    /// What counts as the pod's `ephemeral-storage`.
    pub fn ephemeral_storage(&self, pod: &Pod) -> FilesUsage {
        let counts = |volume: &&Volume| {
            let is_on_disk =
                volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.as_deref().unwrap_or("").is_empty());
            is_on_disk || volume.config_map.is_some()
        };
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter(counts);
        let volumes = volumes.filter_map(|volume| Some(self.volume(&volume.name)?.used));
        self.containers.iter().map(ContainerFiles::total).chain(volumes).chain([self.other]).sum()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct UnusedImage {
    pub id: String,
    pub bytes: u64,
    pub pulled: Timestamp,
    pub last_used: Timestamp,
}
