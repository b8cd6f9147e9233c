//! Limits on how much one pod can make the node watch, request and work through.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::Pod;

use super::refusal::{Refusal, RefusalReason};
use crate::references::{env_references, pull_secret_references, volume_references};
use crate::spec::{MAX_CONTAINERS, PodExt};

const MAX_VOLUMES: usize = 512;
/// Each is a watch on the API server.
const MAX_OBJECTS: usize = 256;
/// Each is a request to the API server, made again before it expires.
const MAX_TOKENS: usize = 32;
const MAX_PULL_SECRETS: usize = 64;

pub(super) fn check(pod: &Pod) -> Result<(), Refusal> {
    let spec = pod.pod_spec();
    let volumes = spec.volumes.as_deref().unwrap_or_default();
    let init = spec.init_containers.iter().flatten().count();
    let ephemeral = spec.ephemeral_containers.iter().flatten().count();
    at_most(MAX_CONTAINERS, init + spec.containers.len() + ephemeral, "containers")?;
    at_most(MAX_VOLUMES, volumes.len(), "volumes")?;
    at_most(MAX_PULL_SECRETS, spec.image_pull_secrets.iter().flatten().count(), "image pull secrets")?;

    let projections = volumes.iter().filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
    let tokens = projections.filter(|source| source.service_account_token.is_some());
    at_most(MAX_TOKENS, tokens.count(), "projected service-account tokens")?;

    let mut objects: HashSet<_> = pull_secret_references(pod).into_iter().collect();
    objects.extend(volumes.iter().flat_map(volume_references));
    objects.extend(pod.all_containers().flat_map(|(_, container)| env_references(&container)));
    at_most(MAX_OBJECTS, objects.len(), "ConfigMaps and Secrets")
}

fn at_most(limit: usize, count: usize, things: &str) -> Result<(), Refusal> {
    if count <= limit {
        return Ok(());
    }
    let message = format!("the pod names {count} {things}, and the limit is {limit}; merge some, or split the pod");
    Err(Refusal::new(RefusalReason::PodTooLarge, message))
}
