//! Giving each CDI device to one pod at a time.
//!
//! A pod holds a device through an empty volume that is named after the device. Podman lets only one volume have a
//! name, so this holds between calls that run at once and across restarts. The volume goes with the pod's others.

use davit_sdk::*;
use serde_json::json;

use crate::translate::devices::{self as translate, Inventory};
use crate::volumes::{self, Listed};
use crate::{api, names};

pub fn inventory() -> Result<Inventory> {
    Inventory::parse(&Settings::load().list("devices"))
}

/// Takes all that the pod needs, or nothing, so that two pods never wait for each other.
pub fn hold(workload: &Workload) -> Result<()> {
    for (resource, devices) in &inventory()?.0 {
        let needed = translate::needed(workload, resource);
        if needed == 0 {
            continue;
        }
        let mut count = held(&workload.id, resource)?.len();
        for device in devices {
            if count < needed && take(&workload.id, resource, device)? {
                count += 1;
            }
        }
        if count < needed {
            release(&workload.id)?;
            return Err(Error::unavailable(format!(
                "the pod needs {needed} of {resource}, and has found {count} free"
            )));
        }
    }
    Ok(())
}

/// The CDI names of the container's devices.
pub fn of_container(workload: &Workload, container: &Container) -> Result<Vec<String>> {
    let inventory = inventory()?;
    let mut devices = Vec::new();
    for (resource, _) in container.limits.iter().filter(|(name, count)| name.contains('/') && *count > 0) {
        // The pod keeps its devices even if the setting has lost them since.
        let held = held(&workload.id, resource)?;
        let share = translate::shares(workload, resource).remove(container.name.as_str());
        match share.and_then(|share| held.get(share)) {
            Some(share) => devices.extend_from_slice(share),
            None if inventory.0.contains_key(resource) => {
                return Err(Error::unavailable(format!("the pod holds too few of {resource}; delete it to get more")));
            }
            // Somebody else provides this resource.
            None => {}
        }
    }
    Ok(devices)
}

pub fn release(id: &WorkloadId) -> Result<()> {
    holds(id)?.iter().try_for_each(Listed::remove)
}

fn holds(id: &WorkloadId) -> Result<Vec<Listed>> {
    let is_hold = |volume: &Listed| volume.made_by.attempt == id.attempt && volume.labels.contains_key(names::DEVICE);
    Ok(volumes::list(Some(id))?.into_iter().filter(is_hold).collect())
}

/// In an order that never changes, so that a container gets the same ones whenever it starts.
fn held(id: &WorkloadId, resource: &str) -> Result<Vec<String>> {
    let holds = holds(id)?.into_iter().filter(|hold| hold.labels.get(names::RESOURCE).is_some_and(|it| it == resource));
    let mut devices: Vec<_> = holds.filter_map(|mut hold| hold.labels.remove(names::DEVICE)).collect();
    devices.sort();
    Ok(devices)
}

/// False if it is taken already.
fn take(id: &WorkloadId, resource: &str, device: &str) -> Result<bool> {
    let mut labels = names::marks(id);
    labels.extend([(names::DEVICE.into(), device.into()), (names::RESOURCE.into(), resource.into())]);
    let spec = json!({ "Name": names::device_hold(device), "Labels": labels });
    let response = api::post("/volumes/create").json(&spec).send()?;
    if response.is_success() || api::cause(&response) == "volume already exists" {
        return Ok(response.is_success());
    }
    Err(api::refusal(&response))
}
