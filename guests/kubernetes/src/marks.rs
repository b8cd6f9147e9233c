//! The names and labels that tie remote objects to this node and its pods.

use std::collections::BTreeMap;

use davit_sdk::marks::{Mark, Scheme};
use davit_sdk::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const OWNER: &str = "davit.dev/owner";
pub const WORKLOAD: &str = "davit.dev/workload";
pub const UID: &str = "davit.dev/uid";
/// The UID is a label. These values may be too long for one.
pub const ANNOTATIONS: Scheme = Scheme::new(&[
    (Mark::Cluster, "davit.dev/cluster"),
    (Mark::Node, "davit.dev/node"),
    (Mark::Pod, "davit.dev/pod"),
    (Mark::Attempt, ATTEMPT),
]);
const ATTEMPT: &str = "davit.dev/attempt";

/// Leaves the remote name within the 63 characters of a host name.
const NAME_CHARACTERS: usize = 40;

/// Twenty hexadecimal digits, which suit a name or a label whatever the text was.
pub fn digest(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0]));
    hash.finalize()[..10].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn owner() -> String {
    let identity = host::identity();
    digest(&[&identity.cluster, &identity.node])
}

/// Selects all of this node's objects.
pub fn owned() -> String {
    format!("{OWNER}={}", owner())
}

/// The remote claim of a volume. Nodes that share a remote namespace never name the same one.
pub fn claim_name(volume: &str) -> String {
    format!("davit-{}", digest(&[&owner(), volume]))
}

pub struct Marks<'a> {
    pub id: &'a WorkloadId,
    /// Unique to the cluster, node, pod and attempt.
    pub key: String,
    /// The remote pod's name, and the start of its Secrets' names.
    pub name: String,
}

impl<'a> Marks<'a> {
    pub fn of(id: &'a WorkloadId) -> Self {
        let key = digest(&[&owner(), &id.uid, &id.attempt.to_string()]);
        let stem: String = id.name.replace('.', "-").chars().take(NAME_CHARACTERS).collect();
        Self { id, name: format!("{stem}-{key}"), key }
    }

    pub fn selector(&self) -> String {
        format!("{WORKLOAD}={}", self.key)
    }

    /// The local pod's own labels and annotations stay behind unless the operator passes them: there they could join a
    /// Service or call a webhook.
    pub fn metadata(&self, name: &str) -> Value {
        json!({
            "name": name,
            "labels": {OWNER: owner(), WORKLOAD: self.key, UID: self.id.uid, "app.kubernetes.io/managed-by": "davit"},
            "annotations": ANNOTATIONS.write(self.id),
        })
    }

    pub fn secret_name(&self, purpose: &str, of: &str) -> String {
        format!("{}-{purpose}-{}", self.name, &digest(&[of])[..10])
    }
}

/// None unless the marks agree with each other, as they do only on what this node made.
pub fn identify(labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>) -> Option<WorkloadId> {
    let attempt = annotations.get(ATTEMPT)?.parse().ok()?;
    let id = ANNOTATIONS.read_for(labels.get(UID)?, attempt, |key| annotations.get(key).map(String::as_str))?;
    (Marks::of(&id).key == *labels.get(WORKLOAD)?).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote_pod::Metadata;

    #[test]
    fn marks_give_back_the_identity_unless_altered() {
        let id = WorkloadId { name: "a.b".repeat(80), attempt: 2, ..testing::workload().id };
        let marks = Marks::of(&id);
        assert!(marks.name.len() <= 63 && !marks.name.contains('.'));
        let mut metadata: Metadata = serde_json::from_value(marks.metadata(&marks.name)).unwrap();
        assert_eq!(identify(&metadata.labels, &metadata.annotations).as_ref(), Some(&id));
        metadata.labels.insert(UID.into(), "another".into());
        assert_eq!(identify(&metadata.labels, &metadata.annotations), None);
    }
}
