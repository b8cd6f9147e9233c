//! A pod's two writes to the API server.

use std::sync::Arc;

use davit_lifecycle::{PodExt, WriteError};
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Term;
use crate::cluster::{describe, status_code, timely};

/// Only the new version is wanted of the reply.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// A merge patch replaces lists whole, but removes a field only if it is null.
const REMOVABLE: [&str; 9] = [
    "reason",
    "message",
    "hostIP",
    "hostIPs",
    "podIP",
    "podIPs",
    "conditions",
    "containerStatuses",
    "initContainerStatuses",
];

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

pub(super) async fn publish(
    term: Arc<Term>,
    pod: Arc<Pod>,
    status: Arc<PodStatus>,
    version: String,
) -> Result<String, WriteError> {
    let patch = || {
        let mut status = json!(status);
        if let Value::Object(fields) = &mut status {
            for field in REMOVABLE {
                fields.entry(field).or_insert(Value::Null);
            }
        }
        json!({"metadata": {"resourceVersion": version}, "status": status})
    };
    send(&term, &pod, Method::PATCH, patch).await
}

pub(super) async fn remove(term: Arc<Term>, pod: Arc<Pod>) -> Result<(), WriteError> {
    let options = || json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.pod_uid()}});
    send(&term, &pod, Method::DELETE, options).await.map(drop)
}

/// The body is made only when its turn comes, so that a burst does not hold thousands of them.
async fn send(term: &Term, pod: &Pod, method: Method, body: impl FnOnce() -> Value) -> Result<String, WriteError> {
    let (node, is_patch) = (&term.node, method == Method::PATCH);
    let _turn = node.cluster.turn().await;
    if !node.holds_lease() {
        return Err(WriteError::Failed);
    }
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}{}",
        pod.pod_namespace(),
        pod.pod_name(),
        if is_patch { "/status" } else { "" }
    );
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header(CONTENT_TYPE, if is_patch { "application/merge-patch+json" } else { "application/json" })
        .header(ACCEPT, METADATA_ONLY)
        .body(body().to_string().into_bytes())
        .map_err(|_| WriteError::Failed)?;
    match Box::pin(timely(node.cluster.client.request::<Reply>(request))).await {
        Ok(reply) => Ok(reply.metadata.resource_version),
        Err(error) => Err(match status_code(&error) {
            Some(404) => WriteError::Gone,
            Some(409) => WriteError::Conflict,
            _ => {
                let verb = if is_patch { "write the status of" } else { "delete" };
                node.note_error(format!(
                    "cannot {verb} pod {}/{}: {}",
                    pod.pod_namespace(),
                    pod.pod_name(),
                    describe(&error)
                ));
                WriteError::Failed
            }
        }),
    }
}
