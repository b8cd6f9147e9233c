//! What a rootless Podman cannot do for a container.
//!
//! With cgroup v1 it makes no cgroups, and drops limits without a word. With v2 it has only the controllers that were
//! delegated to its user, and the runtime refuses to start a container that names another.

use davit_sdk::http::Response;
use davit_sdk::*;
use serde_json::Value;

use crate::{api, provider};

/// Each is also a key of Podman's `resource_limits`, and the first two are resources of Kubernetes.
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
const CONFLICT: u16 = 409;

/// The controllers that Podman may not use.
pub fn missing_controllers() -> Result<Vec<&'static str>> {
    let Some(delegated) = provider::rootless_controllers()? else { return Ok(Vec::new()) };
    Ok(CONTROLLERS.into_iter().filter(|wanted| !delegated.iter().any(|name| name == wanted)).collect())
}

/// Takes what cannot be set out of a container's `resource_limits`.
pub fn leave_out(missing: &[&str], resource_limits: &mut Value) {
    if let Some(settings) = resource_limits.as_object_mut() {
        settings.retain(|controller, _| !missing.contains(&controller.as_str()));
    }
}

/// Tells the pod's owner what this container asks for in vain.
pub fn warn(id: &WorkloadId, container: &Container) -> Result<()> {
    if provider::rootless_controllers()?.is_none() {
        return Ok(());
    }
    let name = &container.name;
    let ignored = |message: String| host::pod_event(&id.uid, true, "FieldIgnored", &message);
    for resource in missing_controllers()?.into_iter().filter(|it| amount(&container.limits, it).is_some()) {
        ignored(format!("the {resource} limit of container {name} is not enforced, because {}", lacks(resource)));
    }
    let propagation = |mount: &Mount| pods::mount_propagation(&id.uid, name, &mount.path);
    if container.mounts.iter().any(|mount| propagation(mount) == Some(pods::Propagation::Bidirectional)) {
        ignored(format!("what container {name} mounts is not passed on, because Podman is rootless"));
    }
    Ok(())
}

/// Every container's statistics, or none where Podman makes no cgroups.
pub fn stats() -> Result<Option<Response>> {
    let response = api::get("/containers/stats").query("stream", false).send()?;
    match response.status {
        CONFLICT => Ok(None),
        _ if response.is_success() => Ok(Some(response)),
        _ => Err(response.error()),
    }
}

pub fn lacks(controller: &str) -> String {
    format!("rootless Podman needs cgroup v2, with the {controller} controller delegated to its user")
}
