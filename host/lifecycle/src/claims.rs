//! The PersistentVolumeClaims that a pod names.

use davit_model::ProviderInfo;
use k8s_openapi::api::core::v1::{Pod, Volume};

use crate::spec::PodExt;

/// The CSI driver's name in a PersistentVolume that a provider made. No such driver runs.
pub const PROVISIONED_DRIVER: &str = "volumes.davit.dev";

/// The claim behind a volume, in the pod's own namespace.
pub fn claim_name(pod: &Pod, volume: &Volume) -> Option<String> {
    match &volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name.clone()),
        None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.pod_name(), volume.name)),
    }
}

/// Whether the host turns the volume's claim into its PersistentVolume's source. A provider that declares the pod's
/// field by name, and not by a wildcard, is given the field as it stands.
pub fn is_resolved_by_host(volume: &Volume, provider: &ProviderInfo) -> bool {
    let leaves_to_host = |feature: &str| provider.profile.features.iter().all(|declared| declared != feature);
    volume.persistent_volume_claim.is_some() && leaves_to_host("volume.persistentVolumeClaim")
        || volume.ephemeral.is_some() && leaves_to_host("volume.ephemeral")
}
