//! `/pods` and `/runningpods`.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::node::{self, Node};
use crate::reply::{self, Reply};

fn list(items: Vec<Value>) -> Reply {
    reply::json(&json!({"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": items}))
}

pub(crate) fn all(node: &Node) -> Reply {
    list(node.pods.all().iter().map(|entry| json!(entry.pod)).collect())
}

pub(crate) fn running(node: &Node) -> Reply {
    list(node.pods.all().iter().filter_map(|entry| outline(&entry.pod)).collect())
}

/// Like the kubelet, this gives only names and images, and only of what runs.
fn outline(pod: &Pod) -> Option<Value> {
    let running = node::container_statuses(pod).filter(|status| node::running(status).is_some());
    let containers: Vec<_> = running.map(|status| json!({"name": status.name, "image": status.image})).collect();
    let metadata = json!({"name": pod.metadata.name, "namespace": pod.metadata.namespace, "uid": pod.metadata.uid});
    (!containers.is_empty()).then(|| json!({"metadata": metadata, "spec": {"containers": containers}, "status": {}}))
}
