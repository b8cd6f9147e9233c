//! The `workloads` interface, and the listing of all that this node has in Podman.

use std::collections::BTreeMap;

use davit_sdk::*;
use serde::Deserialize;

use crate::{Podman, api, create, ending, finished, full_disk, names, observe, volumes};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedPod {
    labels: Option<api::Labels>,
}

impl Workloads for Podman {
    fn create(workload: Workload) -> Result<Outcome> {
        create::create(&workload)
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        let observe = |id| observe::workload(id).inspect_err(|error| full_disk::make_room_to_observe(id, error));
        Ok(ids.iter().map(observe).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        let mut found = BTreeMap::new();
        for id in podman_pods()?.into_iter().chain(finished::list()?) {
            found.insert((id.uid.clone(), id.attempt), id);
        }
        for volume in volumes::list(None)? {
            let key = (volume.made_by.uid.clone(), volume.made_by.attempt);
            // While its pod exists, a volume on disk is no remnant of the attempt that made it.
            let is_inherited = || volume.is_disk() && pods::state(&volume.made_by.uid).is_some();
            if !found.contains_key(&key) && !is_inherited() {
                found.insert(key, volume.made_by);
            }
        }
        Ok(found.into_values().collect())
    }

    fn stop(id: WorkloadId, grace_seconds: u32) -> Result<Outcome> {
        ending::stop(&id, grace_seconds)
    }

    fn delete(id: WorkloadId) -> Result<Outcome> {
        ending::delete(&id)
    }
}

fn podman_pods() -> Result<Vec<WorkloadId>> {
    let listed: Option<Vec<ListedPod>> = api::get("/pods/json").query("filters", names::filter(None)).fetch()?;
    Ok(listed.iter().flatten().filter_map(|pod| names::marked(pod.labels.as_ref())).collect())
}
