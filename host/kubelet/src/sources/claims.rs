//! Reads a claim, its PersistentVolume and that volume's Secret. A node's identity may not watch the first two.

use std::sync::Arc;

use davit_lifecycle::{AdmittedPod, PodExt};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Secret};
use kube::api::ListParams;
use kube::{Api, Client};

use super::budget::{NamespaceBudget, Permit};
use super::objects::{self, Object, Objects};
use crate::requests::{describe, with_timeout};
use crate::watching::select_name;

const PROTECTION_FINALIZER: &str = "kubernetes.io/pvc-protection";
const LONGEST_NAME: usize = 253;

/// Holds one of the namespace's turns to read. Its errors are worded as the kubelet's.
pub(crate) struct ClaimReader<'a> {
    client: &'a Client,
    pod: &'a AdmittedPod,
    _turn: (Permit, Arc<NamespaceBudget>),
}

impl<'a> ClaimReader<'a> {
    pub async fn new(client: &'a Client, objects: &Objects, pod: &'a AdmittedPod) -> Self {
        Self { client, pod, _turn: objects.turn_to_read(pod).await }
    }

    /// The volume that the claim is bound to. The claim of an ephemeral volume must be the pod's own.
    pub async fn bound_volume(&self, claim_name: &str, is_ephemeral: bool) -> Result<PersistentVolume, String> {
        let in_context = |why| format!("error processing PVC {}/{claim_name}: {why}", self.pod.pod_namespace());
        let claim = self.claim(claim_name).await.map_err(in_context)?;
        let name = volume_name(&claim).map_err(|why| in_context(why.into()))?;
        if is_ephemeral {
            check_owner(&claim, self.pod)?;
        }
        let volume = with_timeout(Api::<PersistentVolume>::all(self.client.clone()).get(name)).await;
        let volume = volume
            .map_err(|error| in_context(format!("failed to fetch PV {name} from API server: {}", describe(&error))))?;
        check_binding(&claim, &volume).map_err(in_context)?;
        Ok(volume)
    }

    async fn claim(&self, name: &str) -> Result<PersistentVolumeClaim, String> {
        // The API server takes any text as a pod's `claimName`, and here it becomes part of a URL.
        if !is_object_name(name) {
            return Err("that is not a valid name for a claim".into());
        }
        let claims = Api::namespaced(self.client.clone(), self.pod.pod_namespace());
        let claim = with_timeout(claims.get(name)).await;
        claim.map_err(|error| format!("failed to fetch PVC from API server: {}", describe(&error)))
    }

    /// A Secret that a PersistentVolume names. A list needs the same rights as the watches of pods' own Secrets.
    pub async fn secret(&self, namespace: &str, name: &str) -> Result<Object, String> {
        let failed = |why: &str| format!("couldn't get secret {namespace}/{name}: {why}");
        if !is_object_name(namespace) {
            return Err(failed("that is not a valid namespace"));
        }
        let secrets = Api::<Secret>::namespaced(self.client.clone(), namespace);
        let listed = with_timeout(secrets.list(&ListParams::default().fields(&select_name(name)))).await;
        let found = listed.map_err(|error| failed(&describe(&error)))?.items.pop();
        found.map(objects::secret).ok_or_else(|| failed("not found"))
    }
}

fn is_object_name(name: &str) -> bool {
    let is_word = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    name.len() <= LONGEST_NAME
        && name.bytes().next().is_some_and(is_word)
        && name.bytes().all(|byte| is_word(byte) || matches!(byte, b'-' | b'.'))
}

fn volume_name(claim: &PersistentVolumeClaim) -> Result<&str, &'static str> {
    let is_protected = claim.metadata.finalizers.iter().flatten().any(|name| name == PROTECTION_FINALIZER);
    if claim.metadata.deletion_timestamp.is_some() && !is_protected {
        return Err("PVC is being deleted");
    }
    if claim.status.as_ref().and_then(|status| status.phase.as_deref()) != Some("Bound") {
        return Err("PVC is not bound");
    }
    let name = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref());
    name.filter(|name| is_object_name(name)).ok_or("PVC has no valid pvc.Spec.VolumeName")
}

fn check_owner(claim: &PersistentVolumeClaim, pod: &AdmittedPod) -> Result<(), String> {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    if owners.any(|owner| owner.controller == Some(true) && owner.uid == pod.pod_uid()) {
        return Ok(());
    }
    let (namespace, name) = (pod.pod_namespace(), claim.metadata.name.as_deref().unwrap_or_default());
    Err(format!("PVC {namespace}/{name} was not created for pod {namespace}/{} (pod is not owner)", pod.pod_name()))
}

/// A claim's author can name any volume. Only the volume, which is the administrator's, shows that it is theirs.
fn check_binding(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Result<(), String> {
    let name = volume.metadata.name.as_deref().unwrap_or_default();
    let Some(reference) = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()) else {
        return Err(format!(
            "found PV object {name} but it has a nil pv.Spec.ClaimRef indicating it is not yet bound to the claim"
        ));
    };
    if reference.uid.is_some() && reference.uid == claim.metadata.uid {
        return Ok(());
    }
    let [bound, own] = [&reference.uid, &claim.metadata.uid].map(|uid| uid.as_deref().unwrap_or_default());
    Err(format!("found PV object {name} but its pv.Spec.ClaimRef.UID {bound} does not point to claim.UID {own}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_name_cannot_change_the_url() {
        assert!(is_object_name("data-db-0.a"));
        for name in ["", "..", "a/../../b", "a?watch=1", "a%2Fb", "a#", "A", &"a".repeat(254)] {
            assert!(!is_object_name(name), "{name}");
        }
    }

    #[test]
    fn a_claim_that_is_being_deleted_serves_only_while_it_is_protected() {
        let name = |finalizers: Value| {
            let metadata = json!({"deletionTimestamp": "2024-01-01T00:00:00Z", "finalizers": finalizers});
            let claim = json!({"metadata": metadata, "spec": {"volumeName": "v"}, "status": {"phase": "Bound"}});
            volume_name(&from_value(claim).unwrap()).map(str::to_owned)
        };
        assert_eq!(name(json!([PROTECTION_FINALIZER])), Ok("v".into()));
        assert_eq!(name(json!(["other"])), Err("PVC is being deleted"));
    }

    #[test]
    fn a_volume_is_bound_by_uid_and_not_by_name() {
        let claim = from_value(json!({"metadata": {"name": "c", "uid": "new"}})).unwrap();
        let is_bound = |reference: Value| {
            check_binding(&claim, &from_value(json!({"spec": {"claimRef": reference}})).unwrap()).is_ok()
        };
        assert!(is_bound(json!({"name": "c", "uid": "new"})));
        for reference in [json!({"name": "c", "uid": "old"}), json!({"name": "c"}), Value::Null] {
            assert!(!is_bound(reference));
        }
    }
}
