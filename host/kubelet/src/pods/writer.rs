//! A pod's two writes to the API server.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_lifecycle::{PodExt, WriteError};
use http::Method;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::Term;
use crate::cluster::{describe, status_code};

/// These are cleared when the status lacks them. Any other is left, since it may be another writer's.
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

#[derive(Serialize)]
struct Operation<'a> {
    op: &'static str,
    path: String,
    value: &'a RawValue,
}

pub(super) async fn publish(
    term: Arc<Term>,
    pod: Arc<Pod>,
    status: Arc<PodStatus>,
    version: String,
) -> Result<String, WriteError> {
    let reply = send(&term, &pod, Method::PATCH, || patch(&status, &version)).await?;
    Ok(serde_json::from_str::<Reply>(&reply).map_err(|_| WriteError::Failed)?.metadata.resource_version)
}

/// A JSON patch, which costs the API server less than either kind of merge patch. No operation can fail on a pod that
/// has changed, so that shows as a conflict.
fn patch(status: &PodStatus, version: &str) -> serde_json::Result<Vec<u8>> {
    let (status, version) = (serde_json::to_string(status)?, to_raw_value(version)?);
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(&status)?;
    for field in REMOVABLE {
        fields.entry(field).or_insert(RawValue::NULL);
    }
    let values = fields.into_iter().map(|(field, value)| (["/status/", field].concat(), value));
    let values = values.chain([("/metadata/resourceVersion".into(), &*version)]);
    serde_json::to_vec(&values.map(|(path, value)| Operation { op: "add", path, value }).collect::<Vec<_>>())
}

pub(super) async fn remove(term: Arc<Term>, pod: Arc<Pod>) -> Result<(), WriteError> {
    let options = || serde_json::to_vec(&json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.pod_uid()}}));
    send(&term, &pod, Method::DELETE, options).await.map(drop)
}

/// The body is made only when its turn comes, so that a burst does not hold thousands of them.
async fn send(
    term: &Term,
    pod: &Pod,
    method: Method,
    body: impl FnOnce() -> serde_json::Result<Vec<u8>>,
) -> Result<String, WriteError> {
    let (node, namespace, name) = (&term.node, pod.pod_namespace(), pod.pod_name());
    let (subresource, verb) = if method == Method::PATCH { ("/status", "write the status of") } else { ("", "delete") };
    let _turn = node.cluster.turn().await;
    let _writing = term.burst.begin_write();
    if !node.holds_lease() {
        return Err(WriteError::Failed);
    }
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}{subresource}");
    let written = async { node.cluster.write(method, &path, body().map_err(kube::Error::SerdeError)?).await };
    written.await.map_err(|error| match status_code(&error) {
        Some(404) => WriteError::Gone,
        Some(409) => WriteError::Conflict,
        _ => {
            node.note_error(format!("cannot {verb} pod {namespace}/{name}: {}", describe(&error)));
            WriteError::Failed
        }
    })
}
