//! Which pod goes when the node is short of something.

use std::cmp::Reverse;
use std::fmt::Write;

use davit_model::{ContainerUsage, FilesUsage, PodFiles};
use k8s_openapi::api::core::v1::Pod;

use super::eviction::{Eviction, is_critical};
use super::thresholds::{Resource, Shortage};
use crate::quantity::{amounts, to_quantity};
use crate::spec::PodExt;

/// A pod that could be evicted, with its use of the resource that is short.
#[derive(Debug)]
pub struct Candidate<'a> {
    pod: &'a Pod,
    request: u64,
    /// None if it could not be measured.
    used: Option<u64>,
    by_container: Vec<(&'a str, u64)>,
}

impl<'a> Candidate<'a> {
    /// `request` is the whole pod's.
    pub fn by_memory(pod: &'a Pod, request: u64, containers: &'a [ContainerUsage]) -> Self {
        let by_container: Vec<_> = containers.iter().map(|it| (it.name.as_str(), it.working_set_bytes)).collect();
        let used = by_container.iter().fold(0_u64, |total, (_, bytes)| total.saturating_add(*bytes));
        Self { pod, request, used: Some(used), by_container }
    }

    pub fn by_files(pod: &'a Pod, request: u64, resource: Resource, files: Option<&'a PodFiles>) -> Self {
        let total = files.map(|files| [files.ephemeral_storage(pod), files.ended].into_iter().sum::<FilesUsage>());
        if resource == Resource::Inodes {
            return Self { pod, request: 0, used: total.map(|total| total.inodes), by_container: Vec::new() };
        }
        let containers = files.into_iter().flat_map(|files| &files.containers);
        let by_container = containers.map(|it| (it.name.as_str(), it.total().bytes)).collect();
        Self { pod, request, used: total.map(|total| total.bytes), by_container }
    }

    /// The index of the first to go, and its eviction. Pods past their requests go before others, then those of low
    /// priority, and then those furthest past their requests. A pod that cannot be measured goes before all, since one
    /// with very many files would otherwise never go.
    pub fn choose(candidates: &[Self], shortage: Shortage) -> Option<(usize, Eviction)> {
        let rank = |it: &Self| {
            let excess = it.used.map(|used| i128::from(used) - i128::from(it.request));
            (excess.map(|excess| excess <= 0), it.pod.pod_spec().priority.unwrap_or(0), Reverse(excess))
        };
        let evictable = candidates.iter().enumerate().filter(|(_, it)| !is_critical(it.pod));
        let (index, first) = evictable.min_by_key(|(_, it)| rank(it))?;
        Some((index, Eviction { message: first.explain(shortage), disruption: true }))
    }

    fn explain(&self, shortage: Shortage) -> String {
        let name = shortage.resource.name();
        let written = |amount| to_quantity(name, amount).0;
        let mut message = format!(
            "The node was low on resource: {name}. Threshold quantity: {}, available: {}. ",
            written(shortage.threshold),
            written(shortage.available)
        );
        // The message goes into the pod's status twice, so a pod with many containers names only some.
        let excesses = self.pod.all_containers().filter_map(|(_, container)| {
            let (container_name, used) = *self.by_container.iter().find(|(it, _)| *it == container.name)?;
            let requests = container.resources.as_ref().and_then(|resources| resources.requests.as_ref());
            let request = requests.and_then(|requests| requests.get(name)).map_or("0".into(), |it| it.0.clone());
            (used > amounts(requests).get(name).copied().unwrap_or(0)).then_some((container_name, used, request))
        });
        for (container, used, request) in excesses.take(16) {
            let used = written(used);
            // Writing to a string cannot fail.
            let _ = write!(
                message,
                "Container {container} was using {used}, request is {request}, has larger consumption of {name}. "
            );
        }
        message
    }
}
