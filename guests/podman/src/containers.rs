//! Starting and signalling instances.

use std::collections::BTreeMap;

use davit_sdk::*;

use crate::api::{self, Created, Inspected, Pod};
use crate::archive::{self, Entry};
use crate::names::{self, Names};
use crate::status::START_ERROR;
use crate::translate::container::Instance;
use crate::translate::{self, layout};
use crate::{
    Podman, accounts, devices, full_disk, images, mount_points, observe, pausing, probes, provider, pulled, rootless,
    rotation, runtime_classes, stray_mounts, sub_paths, user_namespace,
};

const CREATE_ERROR: &str = "CreateContainerError";

impl Containers for Podman {
    fn find_image(_: WorkloadId, image: String) -> Result<Option<Image>> {
        images::find(&image)
    }

    fn pull_image(_: WorkloadId, image: String, credential: Option<RegistryCredential>) -> Result<Image> {
        images::pull(&image, credential)
    }

    fn start(workload: Workload, container: Container, number: u32) -> Result<Outcome> {
        let names = Names::of(&workload.id);
        let gone = || Error::unavailable("the pod's infra container is not running");
        let pod = observe::pod(&names)?.ok_or_else(gone)?;
        if has_run(&workload.id, &pod, &container.name, number)? {
            return observe::outcome(&names);
        }
        // Podman would bring a dead infra container back, with another address.
        let infra = api::inspect(&names.infra())?.filter(Inspected::is_alive).ok_or_else(gone)?;
        let holder = user_namespace::is_wanted(&workload.id)
            .then(|| user_namespace::holder(&names)?.ok_or_else(gone))
            .transpose()?;
        let missing = || Error::unavailable(format!("Podman no longer has image {}", container.image));
        let image = images::inspect(&container.image)?.ok_or_else(|| missing().with_reason(CREATE_ERROR))?;
        pulled::note_use(&image.id);
        let security = accounts::settle_groups(&workload.id, &container, &image);
        let container = Container { security: security.map_err(|error| error.with_reason(CREATE_ERROR))?, ..container };
        let lacks_home = accounts::lacks_home(&workload.id, &container, &image, &infra.oci_runtime);
        let lacks_home = lacks_home.map_err(|error| error.with_reason(CREATE_ERROR))?;
        let adds_capabilities = !container.security.add_capabilities.is_empty();
        let default_capabilities = if adds_capabilities { provider::default_capabilities()? } else { Vec::new() };
        let requests_memory = workload.containers.iter().any(|it| amount(&it.requests, "memory").is_some());
        let machine_memory = requests_memory.then(provider::machine_memory).transpose()?;
        let devices = devices::of_container(&workload, &container).map_err(|error| error.with_reason(CREATE_ERROR))?;
        let missing_controllers = rootless::missing_controllers()?;
        rootless::warn(&workload.id, &container)?;
        let target_pid = target_pid(&pod, &container.target)?;
        let confinement = pods::container_confinement(&workload.id.uid, &container.name);
        let message_file = layout::message(&container.name, number);
        let mut files = vec![Entry::file(&message_file, 0o666, "")];
        if !infra.resolv_conf_path.is_empty() {
            // The node may have learned of the cluster's DNS since the pod was made.
            files.extend(translate::pod::resolv_conf(&workload));
        }
        let settings = Settings::load();
        let prober = probes::file_for(&workload, &container, &settings)?;
        let has_prober = prober.is_some();
        files.extend(prober);
        archive::put(&infra.id, "/", &files)?;

        let writers = sub_paths::writers(&workload, &container, &pod);
        let refusal = pausing::paused(&names, &writers, || {
            let sources = container.mounts.iter().map(|mount| sub_paths::source(&workload, &container, mount, &infra));
            let sources = sources.collect::<Result<Vec<_>>>()?;
            mount_points::prepare(&workload, &container, &infra).map_err(|error| error.with_reason(CREATE_ERROR))?;
            let instance = Instance {
                workload: &workload,
                container: &container,
                number,
                infra: &infra,
                holder: holder.as_ref(),
                image: &image,
                sources: &sources,
                target_pid,
                seccomp_dir: settings.require("seccomp-dir")?,
                confinement: confinement.as_ref(),
                default_capabilities: &default_capabilities,
                devices: &devices,
                log_limit: rotation::limit(&settings)?,
                machine_memory,
                has_prober,
                lacks_home,
            };
            let mut spec = instance.spec();
            rootless::leave_out(&missing_controllers, &mut spec["resource_limits"]);
            let made = api::create_with_warnings(&spec).and_then(|Created { id, warnings }| {
                for warning in warnings.iter().flatten() {
                    host::container_event(&workload.id.uid, &container.name, true, "PodmanWarning", warning);
                }
                runtime_classes::enforce(&workload.id, &settings, &id).map(|()| id)
            });
            launch(&made.map_err(|error| error.with_reason(CREATE_ERROR))?)
        })?;
        prune(&workload.id, &pod, &infra, &container.name, number);
        if let Some(message) = refusal {
            // Podman 4 keeps no record of a failed start.
            archive::put(&infra.id, "/", &[Entry::file(message_file, 0o666, message.as_str())])?;
            return Err(start_error(message));
        }
        observe::outcome(&names)
    }

    fn signal(id: WorkloadId, container: String, number: u32, kind: Signal) -> Result<Outcome> {
        let sent = signal(&Names::of(&id).instance(&container, number), kind);
        sent.or_else(|error| full_disk::excuse_signal(&id, error)).map(|()| Outcome::done())
    }
}

pub fn signal(name: &str, kind: Signal) -> Result<()> {
    let Some(container) = api::inspect(name)?.filter(Inspected::is_alive) else { return Ok(()) };
    if container.state.status == "paused" {
        pausing::resume(name)?;
    }
    let signal = match (kind, &container.config.stop_signal) {
        (Signal::Kill, _) => "KILL".into(),
        (_, serde_json::Value::String(name)) if !name.is_empty() => name.clone(),
        (_, serde_json::Value::Number(number)) if number.as_u64() != Some(0) => number.to_string(),
        _ => "TERM".into(),
    };
    api::kill(&container.id, &signal)
}

/// Whether the instance has had its one run. One that was made and never started is removed, to be made afresh.
///
/// Podman starts a container that has ended all over again, so a start is never repeated: an earlier one may still
/// be on its way.
fn has_run(id: &WorkloadId, pod: &Pod, container: &str, number: u32) -> Result<bool> {
    let names = &Names::of(id);
    if names::instances(pod).any(|(name, _)| name.container == container && name.number > number) {
        return Ok(true);
    }
    let Some(member) = pod.member(&names.instance(container, number)) else { return Ok(false) };
    let has_started = || Ok::<_, Error>(api::inspect(&member.id)?.is_some_and(|it| it.started().is_some()));
    if has_started()? {
        return Ok(true);
    }
    let message = observe::message(names, container, number)?;
    if !message.is_empty() && !has_started()? {
        return Err(start_error(message));
    }
    host::sleep(pausing::SETTLE_MS);
    // Inspecting waits for the lock that a start holds.
    match api::inspect(&member.id)? {
        Some(inspected) if inspected.started().is_some() => return Ok(true),
        Some(inspected) => stray_mounts::check_container(id, &inspected)?,
        None => {}
    }
    api::change(&api::container("DELETE", &member.id, "").query("v", true))?;
    Ok(false)
}

/// Starts a container, and returns the runtime's explanation if its process could not start.
fn launch(id: &str) -> Result<Option<String>> {
    let response = api::container("POST", id, "/start").send()?;
    if response.is_success() || api::inspect(id)?.is_some_and(|container| container.started().is_some()) {
        return Ok(None);
    }
    let refusal = api::refusal(&response);
    // containerd finds an unknown user while it makes the container, and so does not count it as a run.
    if response.status != 500 || api::cause(&response).starts_with("no matching entries") {
        api::remove(id)?;
        return Err(refusal.with_reason(CREATE_ERROR));
    }
    Ok(Some(refusal.message))
}

fn start_error(message: String) -> Error {
    Error::invalid(message).with_reason(START_ERROR)
}

fn target_pid(pod: &Pod, target: &str) -> Result<Option<u32>> {
    if target.is_empty() {
        return Ok(None);
    }
    let running = names::instances(pod).find(|(name, member)| name.container == target && member.is_alive());
    let inspected = running.map(|(_, member)| api::inspect(&member.id)).transpose()?.flatten();
    let pid = inspected.map(|container| container.state.pid).filter(|pid| *pid > 0);
    let missing = || Error::unavailable(format!("unable to find target container {target}"));
    pid.map(Some).ok_or_else(|| missing().with_reason("CreateContainerConfigError"))
}

/// Removes the instances before the previous one. What stays goes with the next restart, or with the pod.
fn prune(id: &WorkloadId, pod: &Pod, infra: &Inspected, container: &str, newest: u32) {
    let Some(latest_to_go) = newest.checked_sub(2) else { return };
    let members = names::instances(pod).filter(|(name, _)| name.container == container && name.number <= latest_to_go);
    let mut old: BTreeMap<_, _> = members.map(|(name, member)| (name.number, Some(member))).collect();
    if id.attempt > 0 {
        // An earlier attempt's instance has left only its files.
        old.entry(latest_to_go).or_default();
    }
    for (number, member) in old {
        let files_removed = archive::remove(&infra.id, &layout::instance(container, number));
        if let Err(error) = files_removed.and_then(|()| member.map_or(Ok(()), |member| api::remove(&member.id))) {
            host::warn(format!("removing {}: {}", Names::of(id).instance(container, number), error.message));
        }
    }
}
