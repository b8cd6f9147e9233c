//! A pod at rest, kept as JSON: parsed, it takes five to ten times the memory.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

#[derive(Clone)]
pub(super) struct PackedPod {
    json: Arc<str>,
    pub version: Option<String>,
}

impl PackedPod {
    pub fn new(pod: &Pod) -> Option<Self> {
        serde_json::to_string(pod)
            .ok()
            .map(|json| Self { json: json.into(), version: pod.metadata.resource_version.clone() })
    }

    pub fn unpack(&self) -> Arc<Pod> {
        serde_json::from_str(&self.json).expect("a pod is read back as it was written")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::watched::WatchedPod;
    use super::*;

    #[test]
    fn a_watched_pod_loses_only_its_managed_fields() {
        let json = json!({
            "metadata": {
                "name": "p", "generateName": "p", "namespace": "n", "uid": "u", "resourceVersion": "7", "generation": 2,
                "creationTimestamp": "0001-01-01T00:00:00Z", "deletionTimestamp": "9999-01-01T00:00:00Z",
                "deletionGracePeriodSeconds": 0, "finalizers": [], "labels": {}, "annotations": {"a": "\u{0}\"é"},
                "ownerReferences": [{"apiVersion": "v1", "kind": "K", "name": "o", "uid": "v"}],
                "managedFields": [{"manager": "m", "fieldsV1": {"f:spec": {}}}],
            },
            "spec": {"containers": [{
                "name": "c",
                "resources": {"limits": {"cpu": "1e3"}},
                "readinessProbe": {"tcpSocket": {"port": "80"}},
            }]},
            "status": {"startTime": "1970-01-01T00:00:00Z", "conditions": [{"type": "T", "lastProbeTime": null}]},
        });
        let mut whole: Pod = serde_json::from_value(json.clone()).unwrap();
        whole.metadata.managed_fields = None;
        let WatchedPod(watched) = serde_json::from_value(json).unwrap();
        assert_eq!(*PackedPod::new(&watched).unwrap().unpack(), whole);
    }
}
