//! A pod at rest, kept as compressed JSON: parsed, it takes many times the memory.

use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::Pod;
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

/// A longer dictionary would slow every pod down.
const DICTIONARY_BYTES: usize = 4096;

/// A node's pods are much alike, so the first serves as the dictionary for all.
#[derive(Default)]
pub(crate) struct Packer(OnceLock<Arc<[u8]>>);

#[derive(Clone)]
pub(crate) struct PackedPod(Arc<Packed>);

struct Packed {
    bytes: Box<[u8]>,
    dictionary: Arc<[u8]>,
    version: Option<String>,
}

impl Packer {
    pub fn pack(&self, pod: &Pod) -> Option<PackedPod> {
        let json = serde_json::to_vec(pod).ok()?;
        let dictionary = self.0.get_or_init(|| json[json.len().saturating_sub(DICTIONARY_BYTES)..].into()).clone();
        // A copy, since shrinking in place would keep most of the room.
        let bytes = compress_prepend_size_with_dict(&json, &dictionary).as_slice().into();
        Some(PackedPod(Arc::new(Packed { bytes, dictionary, version: pod.metadata.resource_version.clone() })))
    }
}

impl PackedPod {
    pub fn has_version_of(&self, pod: &Pod) -> bool {
        self.0.version == pod.metadata.resource_version
    }

    pub fn unpack(&self) -> Arc<Pod> {
        let json = decompress_size_prepended_with_dict(&self.0.bytes, &self.0.dictionary).ok();
        json.and_then(|json| serde_json::from_slice(&json).ok()).expect("a pod is read back as it was written")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_comes_back_whole() {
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
        let pod: Pod = serde_json::from_value(json).unwrap();
        assert_eq!(*Packer::default().pack(&pod).unwrap().unpack(), pod);
    }

    #[test]
    fn pods_of_any_size_come_back_whichever_was_first() {
        let mut random = fastrand::Rng::with_seed(1);
        let pods = [0, 1, 4000, 70_000, 250_000].map(|length| {
            let text: String = std::iter::repeat_with(|| random.char('a'..='d')).take(length).collect();
            serde_json::from_value::<Pod>(json!({"metadata": {"annotations": {"a": text}}})).unwrap()
        });
        for first in &pods {
            let packer = Packer::default();
            for pod in [first].into_iter().chain(&pods) {
                assert_eq!(*packer.pack(pod).unwrap().unpack(), *pod);
            }
        }
    }
}
