//! The operator's policies on requests and limits.

use davit_sdk::{Amounts, amount};
use serde_json::Value;

use super::json::each_container;
use super::types::{Inputs, Plan};
use crate::config::Config;
use crate::fit::DISK;

pub const RESIZABLE: [&str; 2] = ["cpu", "memory"];

pub fn apply(spec: &mut Value, inputs: &Inputs, plan: &mut Plan) {
    let asks_for_disk = each_container(spec).any(|container| get(container, "requests", DISK).is_some());
    if asks_for_disk && !inputs.has_disk {
        let message = "no remote node lists ephemeral-storage, so the pod's request for it was left out";
        plan.warnings.push(("EphemeralStorageUnsupported", message.into()));
    }
    apply_policies(spec, inputs.config, inputs.has_disk);
}

/// For a spec that holds only the CPU and memory of a resize.
pub fn apply_to_sizes(spec: &mut Value, config: &Config) {
    apply_policies(spec, config, true);
    // A resize may name no other resource that the pod lacks, such as one from `default-requests`.
    for container in each_container(spec) {
        if let Some(requests) = container.pointer_mut("/resources/requests").and_then(Value::as_object_mut) {
            requests.retain(|resource, _| RESIZABLE.contains(&resource.as_str()));
        }
    }
}

/// Gives a container this CPU and memory. An amount that it has already stays as it is written.
pub fn set_size(container: &mut Value, requests: &Amounts, limits: &Amounts) {
    for (kind, amounts) in [("requests", requests), ("limits", limits)] {
        for resource in RESIZABLE {
            if get(container, kind, resource) != amount(amounts, resource) {
                set(container, kind, resource, amount(amounts, resource));
            }
        }
    }
}

fn apply_policies(spec: &mut Value, config: &Config, has_disk: bool) {
    if let Some(first) = spec.pointer_mut("/containers/0") {
        for (resource, amount) in &config.default_requests {
            if get(first, "requests", resource).is_none() {
                set(first, "requests", resource, Some(*amount));
            }
        }
    }
    for container in each_container(spec) {
        if let Some(headroom) = &config.headroom {
            limit(container, "cpu", |request| request.saturating_add(headroom.millicores));
            limit(container, "memory", |request| {
                request.saturating_add(request.saturating_mul(headroom.memory_percent.into()) / 100)
            });
        }
        if config.debug {
            change(container, "cpu", |millicores| Some(millicores.div_ceil(10)));
            change(container, DISK, |bytes| Some(bytes.div_ceil(1024)));
        }
        if !has_disk {
            change(container, DISK, |_| None);
        }
    }
}

fn limit(container: &mut Value, resource: &str, from_request: impl Fn(u64) -> u64) {
    let request = get(container, "requests", resource).filter(|request| *request > 0);
    if let (Some(request), None) = (request, get(container, "limits", resource)) {
        set(container, "limits", resource, Some(from_request(request)));
    }
}

fn change(container: &mut Value, resource: &str, to: impl Fn(u64) -> Option<u64>) {
    for kind in ["requests", "limits"] {
        if let Some(amount) = get(container, kind, resource) {
            set(container, kind, resource, to(amount));
        }
    }
}

fn get(container: &Value, kind: &str, resource: &str) -> Option<u64> {
    davit_quantity::parse_amount(resource, container["resources"][kind][resource].as_str()?)
}

fn set(container: &mut Value, kind: &str, resource: &str, amount: Option<u64>) {
    let amounts = &mut container["resources"][kind];
    match (amount, amounts.as_object_mut()) {
        (Some(amount), _) => amounts[resource] = davit_quantity::format_amount(resource, amount).into(),
        (None, Some(amounts)) => {
            amounts.remove(resource);
        }
        (None, None) => {}
    }
}
