//! A pod's own limits on storage.

use davit_model::{PodFiles, Role};
use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::eviction::{Eviction, is_critical};
use crate::quantity::{parse_amount, to_quantity};
use crate::spec::PodExt;

const STORAGE: &str = "ephemeral-storage";

/// Whether the pod's files are worth measuring. A volume in memory cannot outgrow its limit.
pub(crate) fn has_storage_limits(pod: &Pod) -> bool {
    let spec = pod.pod_spec();
    let mut dirs = spec.volumes.iter().flatten().filter_map(|volume| volume.empty_dir.as_ref());
    let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    dirs.any(|dir| dir.size_limit.is_some() && dir.medium.as_deref() != Some("Memory"))
        || containers.any(|container| limit_of(container).is_some())
}

/// The first limit that the pod is past, in the kubelet's order and words.
pub fn exceeded_limit(pod: &Pod, files: &PodFiles) -> Option<Eviction> {
    let message = volume_limit(pod, files).or_else(|| pod_limit(pod, files)).or_else(|| container_limit(pod, files))?;
    (!is_critical(pod)).then_some(Eviction { message, disruption: false })
}

fn limit_of(container: &Container) -> Option<&Quantity> {
    container.resources.as_ref()?.limits.as_ref()?.get(STORAGE)
}

fn bytes(quantity: &Quantity) -> u64 {
    parse_amount(STORAGE, &quantity.0).unwrap_or(0)
}

/// A limit of 0 is none.
fn is_past(limit: &Quantity, used: u64) -> bool {
    (1..used).contains(&bytes(limit))
}

fn volume_limit(pod: &Pod, files: &PodFiles) -> Option<String> {
    pod.pod_spec().volumes.iter().flatten().find_map(|volume| {
        let limit = volume.empty_dir.as_ref()?.size_limit.as_ref()?;
        is_past(limit, files.volume(&volume.name)?.used.bytes)
            .then(|| format!("Usage of EmptyDir volume {:?} exceeds the limit {:?}. ", volume.name, limit.0))
    })
}

/// Containers with no limit add nothing to the pod's, and their use counts against it all the same.
fn pod_limit(pod: &Pod, files: &PodFiles) -> Option<String> {
    let (mut lasting, mut peak, mut spellings) = (0_u64, None, Vec::new());
    for (role, container) in pod.all_containers() {
        let Some(limit) = limit_of(&container) else { continue };
        let together = lasting.saturating_add(bytes(limit));
        if role != Role::Init {
            lasting = together;
        }
        peak = peak.max(Some(together));
        spellings.push(limit.clone());
    }
    let overhead = pod.pod_spec().overhead.as_ref().and_then(|overhead| overhead.get(STORAGE)).map_or(0, bytes);
    let total = peak?.saturating_add(overhead);
    let written = spellings.into_iter().find(|limit| bytes(limit) == total).unwrap_or(to_quantity(STORAGE, total));
    (files.ephemeral_storage(pod).bytes > total)
        .then(|| format!("Pod ephemeral local storage usage exceeds the total limit of containers {}. ", written.0))
}

fn container_limit(pod: &Pod, files: &PodFiles) -> Option<String> {
    pod.pod_spec().containers.iter().find_map(|container| {
        let limit = limit_of(container)?;
        is_past(limit, files.container(&container.name)?.total().bytes)
            .then(|| format!("Container {} exceeded its local ephemeral storage limit {:?}. ", container.name, limit.0))
    })
}
