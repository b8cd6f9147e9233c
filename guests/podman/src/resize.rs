//! Changing the cgroups of containers that run.

use davit_sdk::*;

use crate::names::Names;
use crate::translate::resources;
use crate::{Podman, api, rootless};

impl Resize for Podman {
    /// Every container is updated, because Podman 4 keeps no record of an update to compare with.
    fn apply(id: WorkloadId, containers: Vec<ContainerSize>) -> Result<ResizeOutcome> {
        let missing = rootless::missing_controllers()?;
        if missing.contains(&"cpu") && missing.contains(&"memory") {
            return Ok(ResizeOutcome::Infeasible(rootless::lacks("cpu or memory")));
        }
        for size in &containers {
            let name = Names::of(&id).instance(&size.name, size.instance);
            let mut update = resources::limits(&size.requests, &size.limits);
            rootless::leave_out(&missing, &mut update);
            // Otherwise Podman 5 validates the disabled health check, and refuses its timeout of zero.
            update["no_healthcheck"] = true.into();
            let response = api::container("POST", &name, "/update").json(&update).send()?;
            if !response.is_success() && api::inspect(&name)?.is_some_and(|container| container.is_alive()) {
                return Err(api::refusal(&response).context(format!("resizing container {}", size.name)));
            }
        }
        Ok(ResizeOutcome::Done)
    }
}
