//! Making, finding and ending workloads.

use std::collections::BTreeMap;

use davit_sdk::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{self, Labels};
use crate::names::{self, Names};
use crate::translate::pod::{self as translate, PodVolume};
use crate::{Podman, archive, containers, host_paths, observe};

const STOP_POLL_MS: u32 = 250;

/// A pod or a volume.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    name: String,
    labels: Option<Labels>,
    #[serde(default)]
    mountpoint: String,
}

impl Workloads for Podman {
    fn create(workload: Workload) -> Result<Outcome> {
        let names = Names::of(&workload.id);
        if !claim_pod(&workload.id, &names)? {
            return observe::outcome(&names);
        }
        let disk_volume = translate::disk_volume(&workload.id);
        let disk = ensure_volume(&workload.id, &disk_volume)?;
        host_paths::prepare_volumes(&workload, &disk)?;
        let mut volumes = translate::memory_volumes(&workload);
        for volume in &volumes {
            ensure_volume(&workload.id, volume)?;
        }
        volumes.push(disk_volume);

        let infra = run(&translate::infra(&workload, &volumes, &disk, Settings::load().get("network")))?;
        let ips = api::inspect(&infra)?.map(|infra| infra.ips()).unwrap_or_default();
        let contents = translate::contents(&workload, &observe::manifest(&workload.id), &ips, host::now());
        archive::put(&infra, "/", &contents)?;
        if workload.share_processes {
            run(&translate::reaper(&workload.id, &disk))?;
        }
        api::change(&api::container("POST", &infra, "/rename").query("name", names.infra()))?;
        Ok(Outcome::done().with_report(Report { ips, ..Report::new(WorkloadState::Active) }))
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        Ok(ids.iter().map(|id| observe::report(&Names::of(id))).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        let mut found = BTreeMap::new();
        for kind in ["/pods", "/volumes"] {
            found.extend(own(kind, None)?.into_iter().map(|(_, id)| ((id.uid.clone(), id.attempt), id)));
        }
        Ok(found.into_values().collect())
    }

    fn stop(id: WorkloadId, grace_seconds: u32) -> Result<Outcome> {
        let names = Names::of(&id);
        let Some(pod) = observe::pod(&names)? else { return Ok(Outcome::done()) };
        let running: Vec<_> = names::instances(&pod).map(|(_, member)| member).filter(|m| m.is_alive()).collect();
        if grace_seconds > 0 && !running.is_empty() {
            for member in running {
                // Some programs take a second signal as an order to stop at once.
                let key = format!("signalled/{}", member.id);
                if !cache::is_marked(&key) {
                    containers::signal(&member.id, Signal::Terminate)?;
                    cache::mark(&key, grace_seconds.saturating_add(1).saturating_mul(1000));
                }
            }
            return Ok(Outcome::again(STOP_POLL_MS));
        }
        for member in running {
            containers::signal(&member.id, Signal::Kill)?;
        }
        // Messages are far cheaper to read while the infra container runs.
        let report = observe::report(&names)?;
        for helper in [names.reaper(), names.infra(), names.unfinished_infra()] {
            if pod.member(&helper).is_some_and(api::Member::is_alive) {
                api::kill(&helper, "KILL")?;
            }
        }
        let report = report.map(|report| Report { state: WorkloadState::Stopped, ..report });
        Ok(Outcome { report, ..Outcome::done() })
    }

    fn delete(id: WorkloadId) -> Result<Outcome> {
        let names = Names::of(&id);
        let remove = |kind, name: &str| {
            api::request("DELETE", kind).segment(name).query("force", true).query("timeout", 0).call_optional()
        };
        if observe::pod(&names)?.is_some() {
            remove("/pods", &names.pod)?;
        }
        for (volume, _) in own("/volumes", Some(&id))?.iter().filter(|(_, owner)| owner.attempt == id.attempt) {
            remove("/volumes", volume)?;
        }
        Ok(Outcome::done())
    }
}

/// Leaves an empty pod to fill, or returns false if the workload has been made already.
fn claim_pod(id: &WorkloadId, names: &Names) -> Result<bool> {
    let response = api::post("/pods/create").json(&translate::pod(id)).send()?;
    if response.is_success() {
        return Ok(true);
    }
    let pod = observe::pod(names)?.ok_or_else(|| api::refusal(&response))?;
    if pod.member(&names.infra()).is_some() || names::instances(&pod).next().is_some() {
        return Ok(false);
    }
    pod.members().iter().try_for_each(|helper| api::remove(&helper.id))?;
    Ok(true)
}

/// Returns where the volume lies on Podman's machine.
fn ensure_volume(id: &WorkloadId, volume: &PodVolume) -> Result<String> {
    let spec = json!({ "Name": volume.name, "Labels": names::marks(id), "Options": volume.options });
    let response = api::post("/volumes/create").json(&spec).send()?;
    if response.is_success() {
        return Ok(response.json::<Listed>()?.mountpoint);
    }
    let existing = api::get("/volumes").segment(&volume.name).path("/json").fetch_optional::<Listed>()?;
    let existing = existing.filter(|volume| names::marked(volume.labels.as_ref()).is_some());
    existing.map(|volume| volume.mountpoint).ok_or_else(|| api::refusal(&response))
}

/// Makes and starts a helper, and returns its ID.
fn run(spec: &Value) -> Result<String> {
    let id = api::create(spec)?;
    api::change(&api::container("POST", &id, "/start"))?;
    Ok(id)
}

/// The names of this node's pods or volumes, each with its workload.
fn own(kind: &str, only: Option<&WorkloadId>) -> Result<Vec<(String, WorkloadId)>> {
    let listed: Option<Vec<Listed>> = api::get(kind).path("/json").query("filters", names::filter(only)).fetch()?;
    let listed = listed.into_iter().flatten();
    Ok(listed.filter_map(|item| Some((item.name, names::marked(item.labels.as_ref())?))).collect())
}
