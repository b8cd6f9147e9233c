//! `/pods` and `/runningpods`.

use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::node::{self, Node};
use crate::reply::{self, Failure, Reply};

#[derive(Serialize)]
struct List {
    #[serde(flatten)]
    head: Value,
    items: Vec<Box<RawValue>>,
}

/// Each item becomes text before the next is made, since a node may have many thousands.
fn list(items: impl Iterator<Item = impl Serialize>) -> Reply {
    let items = items.map(|item| to_raw_value(&item)).collect::<Result<_, _>>();
    let head = json!({"kind": "PodList", "apiVersion": "v1", "metadata": {}});
    reply::json(&List { head, items: items.map_err(|error| Failure::internal(error.to_string()))? })
}

pub(crate) fn all(node: &Node) -> Reply {
    list(node.pods.all().map(|entry| entry.pod))
}

pub(crate) fn running(node: &Node) -> Reply {
    list(node.pods.all().filter_map(|entry| outline(&entry.pod)))
}

/// Like the kubelet, this gives only names and images, and only of what runs.
fn outline(pod: &Pod) -> Option<Value> {
    let running = node::container_statuses(pod).filter(|status| node::running(status).is_some());
    let containers: Vec<_> = running.map(|status| json!({"name": status.name, "image": status.image})).collect();
    let metadata = json!({"name": pod.metadata.name, "namespace": pod.metadata.namespace, "uid": pod.metadata.uid});
    (!containers.is_empty()).then(|| json!({"metadata": metadata, "spec": {"containers": containers}, "status": {}}))
}
