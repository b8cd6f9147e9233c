//! A claim that waits for a volume, and whether one can be made for it.

use std::collections::BTreeMap;

use davit_model::VolumeRequest;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use k8s_openapi::api::storage::v1::StorageClass;

use super::names::{BETA_CLASS, SELECTED_NODE};
use crate::quantity::amounts;

const LONGEST_NODE_NAME: usize = 253;

/// The StorageClasses whose provisioner is Davit, by name.
pub type Classes = BTreeMap<String, StorageClass>;

#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The scheduler's choice. None for a class with `Immediate` binding, which never gets one.
    pub node: Option<String>,
    pub class: String,
    pub reclaim_policy: String,
    pub request: VolumeRequest,
    /// Why no node can make it.
    pub refusal: Option<String>,
}

impl Claim {
    /// None unless the claim is of one of these classes, and waits for Davit.
    pub fn waiting(object: &PersistentVolumeClaim, classes: &Classes) -> Option<Self> {
        let (metadata, spec) = (&object.metadata, object.spec.as_ref().filter(|_| is_waiting(object))?);
        let annotation = |key| metadata.annotations.as_ref()?.get(key);
        let (class_name, class) =
            classes.get_key_value(annotation(BETA_CLASS).or(spec.storage_class_name.as_ref())?)?;
        let waits_for_pod = class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer");
        // The claim's author can write this annotation too, at any length.
        let selected = annotation(SELECTED_NODE).filter(|node| (1..=LONGEST_NODE_NAME).contains(&node.len()));
        let node = if waits_for_pod { Some(selected?.clone()) } else { None };
        let (namespace, name, uid) = (metadata.namespace.clone()?, metadata.name.clone()?, metadata.uid.clone()?);
        let requests = amounts(spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()));
        Some(Self {
            request: VolumeRequest {
                name: format!("pvc-{uid}"),
                claim: format!("{namespace}/{name}"),
                bytes: requests.get("storage").copied().unwrap_or_default(),
                access_modes: spec.access_modes.clone().unwrap_or_default(),
                parameters: class.parameters.clone().into_iter().flatten().collect(),
            },
            refusal: refusal(spec, class_name, class, waits_for_pod),
            class: class_name.clone(),
            reclaim_policy: class.reclaim_policy.clone().unwrap_or_else(|| "Delete".into()),
            namespace,
            name,
            uid,
            node,
        })
    }
}

/// The PersistentVolume that the claim is bound to.
pub(super) fn bound_volume(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

pub(super) fn is_waiting(claim: &PersistentVolumeClaim) -> bool {
    bound_volume(claim).is_none() && claim.metadata.deletion_timestamp.is_none()
}

fn refusal(spec: &PersistentVolumeClaimSpec, name: &str, class: &StorageClass, waits_for_pod: bool) -> Option<String> {
    Some(if !waits_for_pod {
        format!(
            "StorageClass {name} has volumeBindingMode Immediate, but a volume is made by the node of its first pod; \
             make the class again with WaitForFirstConsumer"
        )
    } else if class.mount_options.as_ref().is_some_and(|options| !options.is_empty()) {
        format!("StorageClass {name} has mountOptions, which Davit's volumes do not take; remove them")
    } else if spec.volume_mode.as_deref() == Some("Block") {
        "Davit makes no volumes with volumeMode Block; use Filesystem".into()
    } else if spec.data_source.is_some() || spec.data_source_ref.is_some() {
        "Davit cannot fill a volume from a dataSource; remove it, and copy the data in with a pod".into()
    } else if spec.selector.is_some() {
        "a claim with a selector can only be bound to a PersistentVolume that exists; remove the selector".into()
    } else if spec.volume_attributes_class_name.as_ref().is_some_and(|name| !name.is_empty()) {
        "Davit's volumes take no volumeAttributesClassName; remove it".into()
    } else {
        return None;
    })
}
