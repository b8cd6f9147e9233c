//! Making a workload: its Podman pod, its volumes, its infra container and its files.

use davit_sdk::*;
use serde_json::Value;

use crate::archive::Entry;
use crate::names::{self, Names};
use crate::translate::claims::{Claim, Source};
use crate::translate::layout;
use crate::translate::network::{hosts_on_host_network, machine_hosts_bind};
use crate::translate::pod as translate;
use crate::{
    api, archive, claims, devices, ending, host_paths, networks, observe, provisioned, runtime_classes, user_namespace,
    volumes,
};

pub fn create(workload: &Workload) -> Result<Outcome> {
    let names = Names::of(&workload.id);
    let claims = Claim::all(workload)?;
    runtime_classes::runtime_of(&workload.id, &Settings::load())?;
    if !claim_pod(workload, &names)? {
        return observe::outcome(&names);
    }
    let filled = fill_pod(workload, &claims, &names);
    // Half-made workloads could hold every lock between them, and then none would ever be completed. And an NFS volume
    // would keep its options after they had been mended.
    let has_nfs = claims.iter().any(|claim| matches!(claim.source, Source::Nfs { .. }));
    let must_go =
        |error: &Error| error.kind == ErrorKind::NoCapacity || has_nfs && error.reason == host_paths::FAILED_MOUNT;
    if filled.as_ref().is_err_and(must_go) {
        ending::remove_attempt(&workload.id, ending::Disk::KeepIfInherited)?;
    }
    Ok(Outcome::done().with_report(filled?))
}

/// Leaves an empty pod to fill, or returns false if the workload has been made already.
fn claim_pod(workload: &Workload, names: &Names) -> Result<bool> {
    let has_own_users = user_namespace::is_wanted(&workload.id);
    let spec = if has_own_users { user_namespace::pod_spec(workload)? } else { translate::pod(&workload.id) };
    let response = api::post("/pods/create").json(&spec).send()?;
    if response.is_success() {
        return Ok(true);
    }
    let pod = observe::pod(names)?.ok_or_else(|| user_namespace::explain(api::refusal(&response)))?;
    if pod.member(&names.infra()).is_some() || names::instances(&pod).next().is_some() {
        return Ok(false);
    }
    if has_own_users {
        // The container that holds its namespaces comes and goes only with the pod.
        ending::remove_attempt(&workload.id, ending::Disk::Keep)?;
        return api::change(&api::post("/pods/create").json(&spec)).map(|()| true);
    }
    for helper in pod.members() {
        api::remove(&helper.id)?;
    }
    Ok(true)
}

fn fill_pod(workload: &Workload, claims: &[Claim], names: &Names) -> Result<Report> {
    devices::hold(workload)?;
    let disk_volume = volumes::disk(&workload.id)?;
    let disk = volumes::ensure(&workload.id, &disk_volume)?;
    host_paths::prepare_volumes(workload, &disk)?;
    let mut mounted = translate::memory_volumes(workload);
    for volume in &mounted {
        volumes::ensure(&workload.id, volume)?;
    }
    mounted.push(disk_volume);
    mounted.extend(claims::prepare(&workload.id, claims, &disk)?);

    let has_own_users = user_namespace::is_wanted(&workload.id);
    let namespaces = if has_own_users {
        user_namespace::start_holder(names)?
    } else {
        let network = if workload.host_network { None } else { networks::prepare()? };
        translate::new_namespaces(workload, network.as_deref())
    };
    let mut infra = translate::infra(workload, &mounted, &disk, namespaces);
    infra["mounts"] =
        claims.iter().filter_map(Claim::bind).chain(workload.host_network.then(machine_hosts_bind)).collect();
    provisioned::require_all(workload)?;
    let infra = run(&infra).map_err(|error| claims::blame(&workload.id, claims, error))?;
    // Podman has made an empty volume if one went just after the first look.
    provisioned::require_all(workload)?;
    claims::apply_fs_group(workload, claims, &infra)?;
    let ips = api::inspect(&infra)?.map(|infra| infra.ips()).unwrap_or_default();
    let mut contents = translate::contents(workload, &ips, host::now());
    if workload.host_network {
        let hosts = hosts_on_host_network(workload, &archive::text(&infra, layout::MACHINE_HOSTS)?);
        // The later entry for a path wins.
        contents.push(Entry::file(layout::HOSTS, 0o644, hosts));
    }
    archive::put(&infra, "/", &contents)?;
    if workload.share_processes && !has_own_users {
        run(&translate::reaper(&workload.id, &disk))?;
    }
    api::change(&api::container("POST", &infra, "/rename").query("name", names.infra()))?;
    Ok(Report { ips, ..Report::new(WorkloadState::Active) })
}

/// Makes and starts a helper, and returns its ID.
fn run(spec: &Value) -> Result<String> {
    let id = api::create(spec)?;
    api::change(&api::container("POST", &id, "/start"))?;
    Ok(id)
}
