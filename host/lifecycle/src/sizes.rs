//! The requests and limits of a pod's containers, which a resize changes.

use std::collections::BTreeMap;

use davit_model::Amounts;
use k8s_openapi::api::core::v1::{Container, Pod, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::{Deserialize, Serialize};

use crate::quantity::amounts;
use crate::spec::PodExt;

/// The API server lets a resize change no others.
pub(crate) const RESIZABLE: [&str; 2] = ["cpu", "memory"];

/// One container's resources. Two sizes are equal if their CPU and memory are, however those are written.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Size(ResourceRequirements);

/// One for each init container and app container, in the order of `all_containers`.
pub(crate) type Sizes = Vec<Size>;

impl Size {
    pub fn new(resources: Option<&ResourceRequirements>) -> Self {
        Self(ResourceRequirements { claims: None, ..resources.cloned().unwrap_or_default() })
    }

    pub fn into_resources(self) -> ResourceRequirements {
        self.0
    }

    pub fn requests(&self) -> Amounts {
        resizable(self.0.requests.as_ref())
    }

    pub fn limits(&self) -> Amounts {
        resizable(self.0.limits.as_ref())
    }

    /// The request and the limit.
    fn of(&self, resource: &str) -> [Option<u64>; 2] {
        [&self.0.requests, &self.0.limits].map(|list| amounts(list.as_ref()).get(resource).copied())
    }

    /// The memory limit of `new`, if it is tighter than this one.
    pub fn tighter_memory_limit(&self, new: &Self) -> Option<u64> {
        let [old, new] = [self, new].map(|size| size.of("memory")[1].filter(|limit| *limit > 0));
        new.filter(|new| old.is_none_or(|old| *new < old))
    }

    /// Whether the container's `resizePolicy` wants a restart for the change to `new`.
    pub fn needs_restart(&self, new: &Self, container: &Container) -> bool {
        let mut policies = container.resize_policy.iter().flatten();
        policies.any(|it| {
            it.restart_policy == "RestartContainer" && self.of(&it.resource_name) != new.of(&it.resource_name)
        })
    }
}

impl PartialEq for Size {
    fn eq(&self, other: &Self) -> bool {
        RESIZABLE.into_iter().all(|resource| self.of(resource) == other.of(resource))
    }
}

fn resizable(list: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    amounts(list).into_iter().filter(|(resource, _)| RESIZABLE.contains(&resource.as_str())).collect()
}

/// All but the ephemeral ones, which have no resources.
pub(crate) fn sized_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    let spec = pod.pod_spec();
    spec.init_containers.iter().flatten().chain(&spec.containers)
}

/// What the spec asks for.
pub(crate) fn desired(pod: &Pod) -> Sizes {
    sized_containers(pod).map(|container| Size::new(container.resources.as_ref())).collect()
}

/// A copy of the pod whose spec asks for `sizes`.
pub(crate) fn with_sizes(pod: &Pod, sizes: &[Size]) -> Pod {
    let mut pod = pod.clone();
    let spec = pod.spec.get_or_insert_default();
    for (container, size) in spec.init_containers.iter_mut().flatten().chain(&mut spec.containers).zip(sizes) {
        let claims = container.resources.take().and_then(|resources| resources.claims);
        container.resources = Some(ResourceRequirements { claims, ..size.0.clone() });
    }
    pod
}
