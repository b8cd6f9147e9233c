//! The PersistentVolume of a volume that a provider made: writing it, and reading what is to become of it.

use k8s_openapi::api::core::v1::{
    CSIPersistentVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, ObjectReference,
    PersistentVolume, PersistentVolumeSpec, VolumeNodeAffinity,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::claim::Claim;
use super::names::{FINALIZER, NODE, PROVISIONED_BY, PROVISIONER, SELECTOR};
use crate::claims::PROVISIONED_DRIVER;
use crate::quantity::to_quantity;

#[derive(Debug, Clone, PartialEq)]
pub struct Provisioned {
    pub name: String,
    pub uid: String,
    pub node: String,
    /// The volume's name in the backend. An administrator may name it in a PersistentVolume of their own.
    pub handle: String,
    pub(super) fate: Fate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Keep,
    /// It is Released, with policy `Delete`.
    Delete,
    /// The PersistentVolume is being deleted, and the data stays.
    Abandon,
}

impl Provisioned {
    /// None for a PersistentVolume that is not Davit's.
    pub fn of(object: &PersistentVolume) -> Option<Self> {
        let source = object.spec.as_ref()?.csi.as_ref().filter(|source| source.driver == PROVISIONED_DRIVER)?;
        Some(Self {
            name: object.metadata.name.clone()?,
            uid: object.metadata.uid.clone()?,
            node: source.volume_attributes.as_ref()?.get(NODE)?.clone(),
            handle: source.volume_handle.clone(),
            fate: fate(object),
        })
    }
}

fn fate(object: &PersistentVolume) -> Fate {
    let metadata = &object.metadata;
    let phase = object.status.as_ref().and_then(|status| status.phase.as_deref());
    let policy = object.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    let provisioner = metadata.annotations.as_ref().and_then(|annotations| annotations.get(PROVISIONED_BY));
    // To offer a Released volume again, an administrator removes this UID. The phase follows later.
    let was_claimed = claim_ref(object).and_then(|claim| claim.uid.as_ref()).is_some_and(|uid| !uid.is_empty());
    let is_held = metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER);
    match (phase, policy) {
        (Some("Released"), Some("Delete")) if was_claimed && provisioner.is_some_and(|it| it == PROVISIONER) => {
            // Without Davit's finalizer, one that is being deleted has been dealt with.
            if is_held || metadata.deletion_timestamp.is_none() { Fate::Delete } else { Fate::Keep }
        }
        (Some("Released" | "Available" | "Failed"), _) if is_held && metadata.deletion_timestamp.is_some() => {
            Fate::Abandon
        }
        _ => Fate::Keep,
    }
}

pub(super) fn claim_ref(object: &PersistentVolume) -> Option<&ObjectReference> {
    object.spec.as_ref()?.claim_ref.as_ref()
}

/// Kubernetes matches a volume's affinity against labels alone, so it names the node by its `hostname`.
pub(super) fn describe(claim: &Claim, bytes: u64, node: &str, hostname: &str) -> PersistentVolume {
    let on_this_node = NodeSelectorTerm {
        match_expressions: Some(vec![NodeSelectorRequirement {
            key: "kubernetes.io/hostname".into(),
            operator: "In".into(),
            values: Some(vec![hostname.into()]),
        }]),
        match_fields: None,
    };
    PersistentVolume {
        metadata: ObjectMeta {
            name: Some(claim.request.name.clone()),
            labels: Some([(SELECTOR.into(), "true".into())].into()),
            annotations: Some([(PROVISIONED_BY.into(), PROVISIONER.into())].into()),
            finalizers: Some(vec![FINALIZER.into()]),
            ..ObjectMeta::default()
        },
        spec: Some(PersistentVolumeSpec {
            capacity: Some([("storage".into(), to_quantity("storage", bytes))].into()),
            access_modes: Some(claim.request.access_modes.clone()),
            storage_class_name: Some(claim.class.clone()),
            persistent_volume_reclaim_policy: Some(claim.reclaim_policy.clone()),
            claim_ref: Some(ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("PersistentVolumeClaim".into()),
                namespace: Some(claim.namespace.clone()),
                name: Some(claim.name.clone()),
                uid: Some(claim.uid.clone()),
                ..ObjectReference::default()
            }),
            csi: Some(CSIPersistentVolumeSource {
                driver: PROVISIONED_DRIVER.into(),
                volume_handle: claim.request.name.clone(),
                volume_attributes: Some([(NODE.into(), node.into())].into()),
                ..CSIPersistentVolumeSource::default()
            }),
            node_affinity: Some(VolumeNodeAffinity {
                required: Some(NodeSelector { node_selector_terms: vec![on_this_node] }),
            }),
            ..PersistentVolumeSpec::default()
        }),
        status: None,
    }
}
