//! A pod's two writes to the API server.

use std::sync::Arc;

use davit_lifecycle::{PodExt, WriteError};
use http::Method;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::manager::PodManager;
use crate::requests::{describe, status_code};

#[derive(Deserialize)]
struct Reply {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(default)]
    resource_version: String,
}

/// A JSON patch. No operation can fail on a pod that has changed, so that shows as a conflict.
///
/// It names the fields that the node owns, and clears those of them that the status lacks. Any other field is left as
/// it is, since it may be another writer's.
struct StatusPatch<'a> {
    status: &'a PodStatus,
    version: &'a str,
}

#[derive(Serialize)]
struct Operation<T> {
    op: &'static str,
    path: &'static str,
    value: T,
}

fn set<T>(path: &'static str, value: T) -> Operation<T> {
    Operation { op: "add", path, value }
}

impl Serialize for StatusPatch<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let status = self.status;
        let mut patch = serializer.serialize_seq(None)?;
        patch.serialize_element(&set("/metadata/resourceVersion", self.version))?;
        patch.serialize_element(&set("/status/phase", &status.phase))?;
        patch.serialize_element(&set("/status/startTime", &status.start_time))?;
        patch.serialize_element(&set("/status/observedGeneration", &status.observed_generation))?;
        patch.serialize_element(&set("/status/reason", &status.reason))?;
        patch.serialize_element(&set("/status/message", &status.message))?;
        patch.serialize_element(&set("/status/hostIP", &status.host_ip))?;
        patch.serialize_element(&set("/status/hostIPs", &status.host_ips))?;
        patch.serialize_element(&set("/status/podIP", &status.pod_ip))?;
        patch.serialize_element(&set("/status/podIPs", &status.pod_ips))?;
        patch.serialize_element(&set("/status/conditions", &status.conditions))?;
        patch.serialize_element(&set("/status/containerStatuses", &status.container_statuses))?;
        patch.serialize_element(&set("/status/initContainerStatuses", &status.init_container_statuses))?;
        if let Some(ephemeral) = &status.ephemeral_container_statuses {
            patch.serialize_element(&set("/status/ephemeralContainerStatuses", ephemeral))?;
        }
        patch.end()
    }
}

pub(super) async fn publish(
    manager: Arc<PodManager>,
    pod: Arc<Pod>,
    status: Arc<PodStatus>,
    version: String,
) -> Result<String, WriteError> {
    let patch = || serde_json::to_vec(&StatusPatch { status: &status, version: &version });
    let reply = send(&manager, &pod, Method::PATCH, patch).await?;
    Ok(serde_json::from_str::<Reply>(&reply).map_err(|_| WriteError::Failed)?.metadata.resource_version)
}

pub(super) async fn remove(manager: Arc<PodManager>, pod: Arc<Pod>) -> Result<(), WriteError> {
    let options = || serde_json::to_vec(&json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.pod_uid()}}));
    send(&manager, &pod, Method::DELETE, options).await.map(drop)
}

/// The body is made only when its turn comes, so that a burst does not hold thousands of them.
async fn send(
    manager: &PodManager,
    pod: &Pod,
    method: Method,
    body: impl FnOnce() -> serde_json::Result<Vec<u8>>,
) -> Result<String, WriteError> {
    let (node, namespace, name) = (&manager.node, pod.pod_namespace(), pod.pod_name());
    let (subresource, verb) = if method == Method::PATCH { ("/status", "write the status of") } else { ("", "delete") };
    let _turn = node.writes.turn().await;
    if !node.holds_lease() {
        return Err(WriteError::Failed);
    }
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}{subresource}");
    let written = async { node.cluster.write(method, &path, body().map_err(kube::Error::SerdeError)?).await };
    written.await.map_err(|error| match status_code(&error) {
        Some(404) => WriteError::Gone,
        Some(409) => WriteError::Conflict,
        _ => {
            node.errors.note(format!("cannot {verb} pod {namespace}/{name}: {}", describe(&error)));
            WriteError::Failed
        }
    })
}
