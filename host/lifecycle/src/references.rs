//! The ConfigMaps and Secrets that a pod names.

use k8s_openapi::api::core::v1::{Container, Pod, Volume};

use crate::spec::PodExt;
use crate::volumes::volume_kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectKind {
    ConfigMap,
    Secret,
}

/// An object in the pod's own namespace, by name.
pub type Reference = (ObjectKind, String);

pub fn pull_secret_references(pod: &Pod) -> Vec<Reference> {
    let secrets = pod.pod_spec().image_pull_secrets.iter().flatten();
    secrets.filter(|secret| !secret.name.is_empty()).map(|secret| (ObjectKind::Secret, secret.name.clone())).collect()
}

/// The Secret that a storage volume signs in with. A Secret volume names its Secret in the same way.
pub fn storage_secret(volume: &Volume) -> Option<String> {
    let (_, source) = volume_kind(volume);
    let places = ["/secretName", "/secretRef/name", "/nodePublishSecretRef/name", "/volumeAttributes/secretName"];
    places.into_iter().find_map(|pointer| Some(source.pointer(pointer)?.as_str()?.to_owned()))
}

pub fn volume_references(volume: &Volume) -> Vec<Reference> {
    if let Some(map) = &volume.config_map {
        return vec![(ObjectKind::ConfigMap, map.name.clone())];
    }
    let Some(projected) = &volume.projected else {
        return storage_secret(volume).map(|name| (ObjectKind::Secret, name)).into_iter().collect();
    };
    let mut references = Vec::new();
    for source in projected.sources.iter().flatten() {
        references.extend(source.config_map.as_ref().map(|map| (ObjectKind::ConfigMap, map.name.clone())));
        references.extend(source.secret.as_ref().map(|secret| (ObjectKind::Secret, secret.name.clone())));
    }
    references
}

pub fn env_references(container: &Container) -> Vec<Reference> {
    let mut references = Vec::new();
    for source in container.env_from.iter().flatten() {
        references.extend(source.config_map_ref.as_ref().map(|map| (ObjectKind::ConfigMap, map.name.clone())));
        references.extend(source.secret_ref.as_ref().map(|secret| (ObjectKind::Secret, secret.name.clone())));
    }
    for source in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
        references.extend(source.config_map_key_ref.as_ref().map(|map| (ObjectKind::ConfigMap, map.name.clone())));
        references.extend(source.secret_key_ref.as_ref().map(|secret| (ObjectKind::Secret, secret.name.clone())));
    }
    references
}
