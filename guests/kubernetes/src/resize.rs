//! Passing a resize on to the remote pod, and its fate back.

use davit_sdk::*;
use serde_json::{Value, json};

use crate::Kubernetes;
use crate::api::{ApiRequest, Remote};
use crate::marks::Marks;
use crate::remote_pod::{RemotePod, Resources};
use crate::translate::{self, resources};

impl Resize for Kubernetes {
    fn apply(id: WorkloadId, containers: Vec<ContainerSize>) -> Result<ResizeOutcome> {
        let (remote, marks) = (Remote::connect()?, Marks::of(&id));
        let Some(pod) = remote.pod(&marks)?.filter(|pod| !pod.is_terminal()) else { return Ok(ResizeOutcome::Done) };
        let mut spec = json!({});
        for size in &containers {
            let is_app = pod.spec.containers.iter().any(|container| container.name == size.name);
            let mut container = json!({"name": size.name});
            resources::set_size(&mut container, &size.requests, &size.limits);
            translate::push(&mut spec[if is_app { "containers" } else { "initContainers" }], container);
        }
        resources::apply_to_sizes(&mut spec, &remote.config);
        if asks_for(&pod, &spec) {
            return outcome(&pod);
        }

        match remote.patch("pods", &marks.name, &json!({"spec": spec})).path("/resize").if_present() {
            Ok(Some(patched)) => outcome(&patched.json()?),
            Ok(None) if remote.pod(&marks)?.is_none() => Ok(ResizeOutcome::Done),
            Ok(None) => Err(Error::unsupported("the remote cluster cannot resize a pod in place; re-create the pod")),
            Err(error) if error.kind == ErrorKind::NoCapacity => Ok(ResizeOutcome::Deferred(error.message)),
            Err(error) if error.kind == ErrorKind::Denied => {
                Err(error.context("the remote Role needs the right to patch pods/resize"))
            }
            Err(error) => Err(error),
        }
    }
}

/// Whether the remote spec has every amount in `patch`. It may have more, from a LimitRange.
fn asks_for(pod: &RemotePod, patch: &Value) -> bool {
    let wanted = ["initContainers", "containers"].into_iter().filter_map(|list| patch[list].as_array()).flatten();
    wanted.into_iter().all(|wanted| {
        let sizes = serde_json::from_value(wanted["resources"].clone()).unwrap_or_default();
        pod.sized_containers().any(|present| wanted["name"] == present.name && covers(&present.resources, &sizes))
    })
}

/// Whether `present` has each amount of CPU and memory that `wanted` has.
fn covers(present: &Resources, wanted: &Resources) -> bool {
    [(&present.requests, &wanted.requests), (&present.limits, &wanted.limits)].into_iter().all(|(present, wanted)| {
        resources::RESIZABLE.into_iter().filter(|resource| wanted.contains_key(*resource)).all(|resource| {
            let [present, wanted] =
                [present, wanted].map(|list| davit_quantity::parse_amount(resource, list.get(resource)?));
            present == wanted
        })
    })
}

/// For a remote pod whose spec has the new sizes.
fn outcome(pod: &RemotePod) -> Result<ResizeOutcome> {
    // A condition may be about an earlier resize. Before 1.34, a kubelet does not say which generation it has seen.
    let seen = pod.status.observed_generation;
    if seen > 0 && seen < pod.metadata.generation && !pod.spec.node_name.is_empty() {
        return Ok(ResizeOutcome::InProgress);
    }
    let explain = |message: &str| format!("remote node {}: {message}", pod.spec.node_name);
    if let Some(pending) = pod.condition("PodResizePending", "True") {
        // The host never asks again after `Infeasible`, so that must be known to be about these sizes.
        let is_final = pending.reason == "Infeasible" && pending.observed_generation == pod.metadata.generation;
        let why = explain(&pending.message);
        return Ok(if is_final { ResizeOutcome::Infeasible(why) } else { ResizeOutcome::Deferred(why) });
    }
    let is_actuated = pod.sized_containers().all(|spec| {
        let running = pod.container(&spec.name).filter(|status| status.state.running.is_some());
        running.is_none_or(|status| covers(&status.resources, &spec.resources))
    });
    match pod.condition("PodResizeInProgress", "True") {
        Some(failed) if failed.reason == "Error" => Err(Error::unavailable(explain(&failed.message))),
        None if is_actuated => Ok(ResizeOutcome::Done),
        _ => Ok(ResizeOutcome::InProgress),
    }
}
