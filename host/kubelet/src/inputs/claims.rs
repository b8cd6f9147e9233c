//! Finds the volumes that a pod's claims are bound to, and keeps them for as long as the pod is active.

use std::sync::Arc;

use davit_lifecycle::{PodExt, claim_name};
use k8s_openapi::api::core::v1::Volume;
use parking_lot::Mutex;

use super::bound_volume::BoundVolume;
use super::pod_inputs::Inputs;
use crate::context::NodeContext;
use crate::sources::ClaimReader;

/// By the name of the pod's volume. A binding never changes, so a container can restart with the API server away.
#[derive(Default)]
pub(crate) struct PodClaims(Mutex<Vec<(String, Arc<BoundVolume>)>>);

impl PodClaims {
    /// Has the volumes read again, since an administrator may have mended one.
    pub fn forget(&self) {
        *self.0.lock() = Vec::new();
    }

    /// Stops at the first claim that is not ready, with the kubelet's message.
    pub async fn fetch(&self, node: &NodeContext, inputs: &mut Inputs) -> Result<(), String> {
        let wanted: Vec<_> = inputs.claimed_volumes().cloned().collect();
        for volume in wanted {
            let known = self.0.lock().iter().find(|(name, _)| *name == volume.name).map(|(_, bound)| bound.clone());
            let bound = match known {
                Some(bound) => bound,
                None => {
                    let read = Box::pin(read(node, inputs, &volume)).await;
                    let bound = Arc::new(read.map_err(|why| not_processed(&volume.name, &why))?);
                    self.0.lock().push((volume.name.clone(), bound.clone()));
                    bound
                }
            };
            inputs.fetched.claims.insert(volume.name, bound);
        }
        Ok(())
    }

    /// Reads the Secrets of the volumes that have been fetched. They are needed only once, so they are not kept.
    pub async fn fetch_secrets(node: &NodeContext, inputs: &mut Inputs) -> Result<(), String> {
        let (pod, fetched) = (&inputs.pod, &mut inputs.fetched);
        for (volume, bound) in &fetched.claims {
            let Some((namespace, name)) = bound.secret() else { continue };
            let reader = ClaimReader::new(&node.cluster.client, &node.cluster.objects, pod).await;
            let secret = Box::pin(reader.secret(namespace.unwrap_or(pod.pod_namespace()), name)).await;
            let secret =
                secret.map_err(|why| format!("MountVolume.SetUp failed for volume {:?} : {why}", bound.name))?;
            fetched.claim_secrets.insert(volume.clone(), secret);
        }
        Ok(())
    }
}

async fn read(node: &NodeContext, inputs: &Inputs, volume: &Volume) -> Result<BoundVolume, String> {
    let pod = &inputs.pod;
    let reader = ClaimReader::new(&node.cluster.client, &node.cluster.objects, pod).await;
    let name = claim_name(pod, volume).unwrap_or_default();
    let bound = BoundVolume::new(volume, reader.bound_volume(&name, volume.ephemeral.is_some()).await?);
    if bound.is_block && inputs.is_mounted(volume) {
        return Err(format!("volume {} has volumeMode Block, but is specified in volumeMounts", volume.name));
    }
    Ok(bound)
}

fn not_processed(volume: &str, why: &str) -> String {
    format!(
        "Unable to attach or mount volumes: unmounted volumes=[{volume}], unattached volumes=[], failed to process \
         volumes=[{volume}]: {why}"
    )
}
