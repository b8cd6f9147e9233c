//! The `workloads` interface, and reading many remote pods at once.

use std::collections::BTreeMap;

use davit_sdk::*;

use crate::api::{ApiRequest, Remote};
use crate::marks::{self, Marks};
use crate::remote_pod::{Object, RemotePod};
use crate::{Kubernetes, create, ending, messages};

impl Workloads for Kubernetes {
    fn create(workload: Workload) -> Result<Outcome> {
        create::create(&workload)
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        let remote = Remote::connect()?;
        let wanted: Vec<_> = ids.iter().map(Marks::of).collect();
        let mut listed = if wanted.len() > 1 { pods_by_name(&remote, &wanted)? } else { BTreeMap::new() };
        let observe = |marks: &Marks| {
            // Someone may have changed its labels, so only a read by name shows that a pod has gone.
            let pod = listed.remove(&marks.name).map_or_else(|| remote.pod(marks), |pod| Ok(Some(pod)))?;
            Ok(pod.map(|pod| messages::report(&remote, marks, &pod)))
        };
        Ok(wanted.iter().map(observe).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        let remote = Remote::connect()?;
        let mut found = BTreeMap::new();
        for resource in ["secrets", "pods"] {
            for Object { metadata } in
                remote.get(resource).query("labelSelector", marks::owned()).metadata_only().all()?
            {
                let id = marks::identify(&metadata.labels, &metadata.annotations);
                found.extend(id.map(|id| ((id.uid.clone(), id.attempt), id)));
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

pub fn pods_by_name(remote: &Remote, wanted: &[Marks]) -> Result<BTreeMap<String, RemotePod>> {
    // Past this many, naming each would make the URL too long.
    const MOST_KEYS: usize = 100;
    let selector = match wanted.iter().map(|marks| marks.key.as_str()).collect::<Vec<_>>() {
        keys if keys.len() > MOST_KEYS => marks::owned(),
        keys => format!("{} in ({})", marks::WORKLOAD, keys.join(",")),
    };
    let pods = remote.get("pods").query("labelSelector", selector).all::<RemotePod>()?;
    Ok(pods.into_iter().map(|pod| (pod.metadata.name.clone(), pod)).collect())
}
