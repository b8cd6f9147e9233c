//! The named volumes that are made for claims. They bear no pod's marks, so nothing that removes a pod finds them.

use davit_sdk::*;
use serde::Deserialize;
use serde_json::json;

use crate::api::{self, IN_USE, Labels};
use crate::{Podman, locks, names};

const VOLUME: &str = "davit.dev/volume";
const CLAIM: &str = "davit.dev/claim";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stored {
    name: String,
    labels: Option<Labels>,
}

impl Stored {
    /// The name that the host knows it by, if it is this cluster's and node's.
    fn own_name(&self) -> Option<&str> {
        let name = self.labels.as_ref()?.get(VOLUME)?;
        (names::is_this_nodes(self.labels.as_ref()) && self.name == podman_name(name)).then_some(name)
    }
}

pub fn podman_name(volume: &str) -> String {
    format!("davit-{volume}")
}

/// An error if the name is taken by a volume that is not this node's.
fn exists(volume: &str) -> Result<bool> {
    let name = podman_name(volume);
    let stored: Option<Stored> = api::get("/volumes").segment(&name).path("/json").fetch_optional()?;
    match stored {
        // Podman also answers for a longer name that starts with this one.
        Some(stored) if stored.name == name && stored.own_name().is_none() => {
            Err(Error::denied(format!("Podman's volume {name} does not bear the marks of this cluster and node")))
        }
        stored => Ok(stored.is_some_and(|stored| stored.name == name)),
    }
}

/// Podman would silently make a missing volume, so this comes before a container names one.
pub fn require_all(workload: &Workload) -> Result<()> {
    for volume in &workload.volumes {
        let Some(ProvisionedVolume { name, .. }) = volume.provisioned() else { continue };
        if !exists(&name).map_err(|error| volume.failed_mount(error))? {
            let gone = format!("Podman no longer has volume {}; restore it, or delete the claim", podman_name(&name));
            return Err(volume.failed_mount(Error::unavailable(gone)));
        }
    }
    Ok(())
}

impl Volumes for Podman {
    fn create(request: VolumeRequest) -> Result<VolumeOutcome> {
        check(&request)?;
        if exists(&request.name)? {
            return Ok(VolumeOutcome::default());
        }
        let mut labels = names::owner_marks();
        labels.extend([(VOLUME.into(), request.name.clone()), (CLAIM.into(), request.claim)]);
        // Without an owner of its own, Podman gives the volume to each container that mounts it while it is empty.
        let spec = json!({ "Name": podman_name(&request.name), "Labels": labels, "Options": { "o": "uid=0,gid=0" } });
        api::change(&api::post("/volumes/create").json(&spec)).map(|()| VolumeOutcome::default())
    }

    fn delete(name: String) -> Result<VolumeOutcome> {
        if exists(&name)? {
            // Never by force, which would remove the containers that have it.
            let response = api::request("DELETE", "/volumes").segment(podman_name(&name)).send()?;
            match response.status {
                IN_USE => {
                    return Err(Error::unavailable(format!("a container still has volume {}", podman_name(&name))));
                }
                200..300 | 404 => locks::notice_freed(),
                _ => return Err(api::refusal(&response)),
            }
        }
        Ok(VolumeOutcome::default())
    }

    fn list() -> Result<Vec<String>> {
        let stored: Option<Vec<Stored>> =
            api::get("/volumes/json").query("filters", json!({ "label": [VOLUME] })).fetch()?;
        Ok(strings(stored.iter().flatten().filter_map(Stored::own_name)))
    }
}

fn check(request: &VolumeRequest) -> Result<()> {
    if let Some(mode) = request.access_modes.iter().find(|mode| !mode.starts_with("ReadWriteOnce")) {
        return Err(Error::unsupported(format!(
            "a Podman volume is on one machine, so it cannot be {mode}; use ReadWriteOnce or ReadWriteOncePod"
        )));
    }
    match request.parameters.first() {
        Some((key, _)) => Err(Error::unsupported(format!("Podman takes no StorageClass parameters; remove `{key}`"))),
        None => Ok(()),
    }
}
