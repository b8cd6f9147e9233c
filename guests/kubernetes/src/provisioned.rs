//! The remote claims that are made for local ones. They have no owner in the remote cluster and no workload's label, so
//! nothing that removes a pod finds them.

use davit_sdk::*;
use serde_json::json;

use crate::Kubernetes;
use crate::api::{ApiRequest, Remote};
use crate::marks::{self, ANNOTATIONS, OWNER, claim_name};
use crate::remote_pod::{Metadata, Object};

const CLAIMS: &str = "persistentvolumeclaims";
const VOLUME: &str = "davit.dev/volume";
const CLAIM: &str = "davit.dev/claim";
const DELETE_POLL_MS: u32 = 500;
/// A remote claim that no pod has is gone well within this time.
const DELETED_WITHIN: Timestamp = 60 * time::SECOND;

/// The name that the host knows a remote claim by, if it is this cluster's and node's.
fn own_name(claim: &Metadata) -> Option<&str> {
    let annotation = |key: &str| claim.annotations.get(key).map(String::as_str);
    annotation(VOLUME).filter(|name| ANNOTATIONS.is_own(annotation) && claim.name == claim_name(name))
}

/// An error if the name is taken by a claim that is not this node's.
fn find(remote: &Remote, volume: &str) -> Result<Option<Metadata>> {
    let Some(response) = remote.get(CLAIMS).segment(claim_name(volume)).if_present()? else { return Ok(None) };
    let Object { metadata } = response.json()?;
    if own_name(&metadata).is_none() {
        let name = &metadata.name;
        return Err(Error::denied(format!("remote claim {name} does not bear the marks of this cluster and node")));
    }
    Ok(Some(metadata))
}

fn require(remote: &Remote, volume: &str) -> Result<()> {
    let state = match find(remote, volume)? {
        Some(claim) if claim.deletion_timestamp.is_none() => return Ok(()),
        Some(_) => "is being deleted",
        None => "no longer exists",
    };
    Err(Error::unavailable(format!("remote claim {} of volume {volume} {state}", claim_name(volume))))
}

/// Comes before a remote pod names any claim.
pub fn require_all(remote: &Remote, workload: &Workload) -> Result<()> {
    for volume in &workload.volumes {
        if let Some(provisioned) = volume.provisioned() {
            require(remote, &provisioned.name).map_err(|error| volume.failed_mount(error))?;
        }
    }
    Ok(())
}

impl Volumes for Kubernetes {
    /// Does not wait for the remote claim to be bound, since its class may itself wait for a pod.
    fn create(request: VolumeRequest) -> Result<VolumeOutcome> {
        let remote = Remote::connect()?;
        let no_class = || Error::unsupported("this node makes no volumes until it has setting `storage-class`");
        let class = remote.config.storage_class.as_ref().ok_or_else(no_class)?;
        if let Some((key, _)) = request.parameters.first() {
            return Err(Error::unsupported(format!("a remote claim takes no StorageClass parameters; remove `{key}`")));
        }
        // A full quota is reported before a name that is taken, so a repeat must not ask for the claim again.
        if find(&remote, &request.name)?.is_none() {
            let mut annotations = ANNOTATIONS.write_owner();
            annotations.extend([(VOLUME.into(), request.name.clone()), (CLAIM.into(), request.claim)]);
            let claim = json!({
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {
                    "name": claim_name(&request.name),
                    "labels": {OWNER: marks::owner(), "app.kubernetes.io/managed-by": "davit"},
                    "annotations": annotations,
                },
                "spec": {
                    "storageClassName": class,
                    "accessModes": request.access_modes,
                    "resources": {"requests": {"storage": davit_quantity::format_amount("storage", request.bytes)}},
                },
            });
            if remote.create(CLAIMS, &claim)?.is_some() {
                return Ok(VolumeOutcome::default());
            }
        }
        require(&remote, &request.name).map(|()| VolumeOutcome::default())
    }

    fn delete(name: String) -> Result<VolumeOutcome> {
        let remote = Remote::connect()?;
        let Some(claim) = find(&remote, &name)? else { return Ok(VolumeOutcome::default()) };
        match claim.deletion_timestamp.as_deref().and_then(time::parse) {
            None => {
                let options = json!({"preconditions": {"uid": claim.uid}});
                remote.delete(CLAIMS, &claim.name).json(&options).if_present()?;
            }
            Some(since) if host::now().saturating_sub(since) > DELETED_WITHIN => {
                let (name, finalizers) = (&claim.name, claim.finalizers.join(", "));
                return Err(Error::unavailable(format!(
                    "remote claim {name} is held by {finalizers}; has a pod got it?"
                )));
            }
            Some(_) => {}
        }
        Ok(VolumeOutcome { again_ms: Some(DELETE_POLL_MS), ..VolumeOutcome::default() })
    }

    fn list() -> Result<Vec<String>> {
        let remote = Remote::connect()?;
        let claims = match remote.get(CLAIMS).query("labelSelector", marks::owned()).metadata_only().all::<Object>() {
            // An account that was never meant to make volumes has no right to them.
            Err(error) if error.kind == ErrorKind::Denied && remote.config.storage_class.is_none() => Vec::new(),
            listed => listed?,
        };
        Ok(strings(claims.iter().filter_map(|claim| own_name(&claim.metadata))))
    }
}
