//! A workload's Podman volumes.
//!
//! Those in memory and on NFS end with their attempt. The one on disk holds `emptyDir` volumes and logs, which belong
//! to the pod, so each attempt takes it over from the one before. It keeps the name and marks of the attempt that made
//! it.

use davit_sdk::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{self, IN_USE, Labels};
use crate::names::{self, Names};
use crate::stray_mounts;
use crate::translate::pod::{self as translate, PodVolume};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stored {
    name: String,
    labels: Option<Labels>,
    #[serde(default)]
    mountpoint: String,
    #[serde(default)]
    needs_chown: bool,
    #[serde(default)]
    mount_count: u64,
}

/// One of this node's volumes.
pub struct Listed {
    name: String,
    mountpoint: String,
    /// As far as Podman knows. It unmounts a volume of the infra container only when the volume is removed.
    is_mounted: bool,
    pub made_by: WorkloadId,
    pub labels: Labels,
}

impl Listed {
    pub fn is_disk(&self) -> bool {
        self.name == Names::of(&self.made_by).pod
    }

    /// The volume on disk stays while a container has it, since that is a later attempt's.
    pub fn remove(&self) -> Result<()> {
        let is_nfs = self.name.starts_with(&Names::of(&self.made_by).nfs_volume(""));
        if is_nfs && !self.is_mounted && stray_mounts::is_at(&self.made_by, &self.mountpoint)? {
            host::warn(format!("volume {} is kept until you unmount {}", self.name, self.mountpoint));
            return Ok(());
        }
        // With force, Podman would go on to empty an export that it had failed to unmount.
        let request = api::request("DELETE", "/volumes").segment(&self.name);
        let response = request.query("force", !self.is_disk() && !is_nfs).query("timeout", 0).send()?;
        if response.is_success() || response.status == 404 || response.status == IN_USE && self.is_disk() {
            return Ok(());
        }
        Err(response.error())
    }
}

/// This node's volumes, or only those of one pod's attempts.
pub fn list(of_pod: Option<&WorkloadId>) -> Result<Vec<Listed>> {
    let stored: Option<Vec<Stored>> = api::get("/volumes/json").query("filters", names::filter(of_pod)).fetch()?;
    let own = |Stored { name, labels, mountpoint, mount_count, .. }| {
        Some(Listed {
            name,
            mountpoint,
            is_mounted: mount_count > 0,
            made_by: names::marked(labels.as_ref())?,
            labels: labels?,
        })
    };
    // Podman's filter is looser than this: it takes an empty value to mean any.
    let is_wanted = |volume: &Listed| of_pod.is_none_or(|id| id.uid == volume.made_by.uid);
    Ok(stored.into_iter().flatten().filter_map(own).filter(is_wanted).collect())
}

/// The volume on disk that an earlier attempt left, or else a new one.
pub fn disk(id: &WorkloadId) -> Result<PodVolume> {
    let earlier = if id.attempt == 0 { Vec::new() } else { list(Some(id))? };
    let makers = earlier.iter().filter(|volume| volume.is_disk()).map(|volume| &volume.made_by);
    let latest = makers.filter(|maker| maker.attempt <= id.attempt).max_by_key(|maker| maker.attempt);
    Ok(translate::disk_volume(latest.unwrap_or(id)))
}

/// Makes the volume unless it exists, and returns where it lies on Podman's machine.
pub fn ensure(id: &WorkloadId, volume: &PodVolume) -> Result<String> {
    Ok(create(volume, &spec(id, volume))?.mountpoint)
}

/// Podman gives a new volume's top folder to root when it is first used, which for NFS is the export's. Naming an
/// owner switches that off, but an older Podman ignores the field.
pub fn ensure_nfs(id: &WorkloadId, volume: &PodVolume) -> Result<()> {
    let mut spec = spec(id, volume);
    spec["UID"] = 0.into();
    let Stored { needs_chown, mount_count, mountpoint, .. } = create(volume, &spec)?;
    if needs_chown {
        return Err(Error::unsupported("NFS needs Podman 5.6 or later; this one would change the export's owner"));
    }
    // Podman would mount the export over it, and later undo only its own mount.
    if mount_count == 0 && stray_mounts::is_at(id, &mountpoint)? {
        let message = format!("Podman has lost track of a mount; run `umount {mountpoint}` on its machine");
        return Err(Error::unavailable(message));
    }
    Ok(())
}

fn spec(id: &WorkloadId, volume: &PodVolume) -> Value {
    json!({ "Name": volume.name, "Labels": names::marks(id), "Options": volume.options })
}

fn create(volume: &PodVolume, spec: &Value) -> Result<Stored> {
    let response = api::post("/volumes/create").json(spec).send()?;
    if response.is_success() {
        return response.json();
    }
    let existing = api::get("/volumes").segment(&volume.name).path("/json").fetch_optional::<Stored>()?;
    let existing = existing.filter(|volume| names::marked(volume.labels.as_ref()).is_some());
    existing.ok_or_else(|| api::refusal(&response))
}
