//! The operator's policies on requests and limits.

use serde_json::Value;

use super::json::each_container;
use super::types::{Inputs, Plan};
use crate::fit::DISK;

pub fn apply(spec: &mut Value, inputs: &Inputs, plan: &mut Plan) {
    let config = inputs.config;
    let asks_for_disk = each_container(spec).any(|container| get(container, "requests", DISK).is_some());
    if asks_for_disk && !inputs.has_disk {
        let message = "no remote node lists ephemeral-storage, so the pod's request for it was left out";
        plan.warnings.push(("EphemeralStorageUnsupported", message.into()));
    }
    if let Some(first) = spec["containers"].get_mut(0) {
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
        if !inputs.has_disk {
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
