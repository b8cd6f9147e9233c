//! Whose an Azure resource is, and what to call it.

use std::collections::BTreeMap;

use chrono::DateTime;
use davit_sdk::marks::{Mark, Scheme};
use davit_sdk::{Timestamp, Workload, WorkloadId, host};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const LONGEST_NAME: usize = 63;
const HASH_DIGITS: usize = 12;

/// The one tag that virtual-kubelet's providers do not write.
const ATTEMPT: &str = "DavitAttempt";
const TAGS: Scheme = Scheme::new(&[
    (Mark::Cluster, "ClusterName"),
    (Mark::Node, "NodeName"),
    (Mark::Uid, "UID"),
    (Mark::Attempt, ATTEMPT),
    (Mark::Namespace, "Namespace"),
    (Mark::Name, "PodName"),
]);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Tags(BTreeMap<String, String>);

impl Tags {
    pub fn of(workload: &Workload) -> Self {
        let created = DateTime::from_timestamp_nanos(workload.created.try_into().unwrap_or_default());
        Self(TAGS.write(&workload.id))
            .with("CreationTimestamp", created.format("%Y-%m-%d %H:%M:%S +0000 UTC").to_string())
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    /// Azure compares tag names without case, and may return them in another.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Whether they mark this very workload, be it made by Davit or by virtual-kubelet.
    pub fn mark(&self, id: &WorkloadId) -> bool {
        self.get("UID") == Some(&id.uid)
            && self.get("NodeName") == Some(&host::identity().node)
            && self.get(ATTEMPT).unwrap_or("0") == id.attempt.to_string()
    }

    /// The workload, if Davit made it for this cluster and node, and so may sweep it.
    pub fn own_workload(&self, handle: &str) -> Option<WorkloadId> {
        TAGS.read(|name| self.get(name)).map(|id| WorkloadId { handle: Some(handle.into()), ..id })
    }

    /// When the pod was created. The tag is in Go's format, `2018-05-30 17:02:49.5 +0000 UTC`.
    pub fn created(&self) -> Option<Timestamp> {
        let (time, _zone_name) = self.get("CreationTimestamp")?.rsplit_once(' ')?;
        DateTime::parse_from_str(time, "%Y-%m-%d %H:%M:%S%.f %z").ok()?.timestamp_nanos_opt()?.try_into().ok()
    }
}

/// A name for the workload that is valid for a container group, a Mesh resource and a Batch task.
pub fn name(id: &WorkloadId) -> String {
    hashed_name(&format!("{}-{}", id.namespace, id.name), &format!("{}/{}", id.uid, id.attempt))
}

/// Whether the handle is that of a resource which virtual-kubelet made and named.
pub fn is_adopted(id: &WorkloadId) -> bool {
    id.handle.as_ref().is_some_and(|handle| *handle != name(id))
}

/// As much of `readable` as fits in 63 lower-case letters, digits and hyphens, made unique by a hash of `identity`.
pub fn hashed_name(readable: &str, identity: &str) -> String {
    let words: Vec<_> = readable.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut stem = words.join("-").to_ascii_lowercase();
    stem.truncate(LONGEST_NAME - HASH_DIGITS - 1);
    let hash = format!("{:.HASH_DIGITS$x}", Sha256::digest(identity));
    format!("{}-{hash}", stem.trim_end_matches('-')).trim_start_matches('-').into()
}

/// Whether Azure would accept the name, and so whether it is worth asking for.
pub fn is_valid_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && name.trim_matches('-') == name
}

#[cfg(test)]
mod tests {
    use davit_sdk::{testing, time};

    use super::*;

    fn id(namespace: &str, name: &str, uid: &str) -> WorkloadId {
        WorkloadId { namespace: namespace.into(), name: name.into(), uid: uid.into(), ..WorkloadId::default() }
    }

    #[test]
    fn pods_whose_joined_names_agree_get_different_names() {
        assert_ne!(name(&id("a-b", "c", "1")), name(&id("a", "b-c", "2")));
        assert_ne!(name(&id("a", "b", "1")), name(&WorkloadId { attempt: 1, ..id("a", "b", "1") }));
    }

    #[test]
    fn any_pod_name_gives_a_valid_name() {
        for length in 0..=253 {
            let pod: String = "web.v1--x".chars().cycle().take(length).collect();
            for namespace in ["", "default"] {
                let name = name(&id(namespace, &pod, "1"));
                assert!(is_valid_name(&name) && !name.contains("--"), "{name}");
            }
        }
    }

    #[test]
    fn what_virtual_kubelet_made_is_adopted_by_uid_and_never_swept() {
        let tags = Tags::default().with("uid", "1").with("NodeName", "test-node").with("ClusterName", "test-cluster");
        assert!(tags.mark(&id("a", "b", "1")));
        assert!(!tags.mark(&id("a", "b", "2")));
        assert_eq!(tags.own_workload("x"), None);
    }

    #[test]
    fn other_nodes_and_clusters_are_invisible() {
        let workload = testing::workload();
        let tags = Tags::of(&workload);
        assert_eq!(tags.own_workload("x"), Some(WorkloadId { handle: Some("x".into()), ..workload.id.clone() }));
        assert!(!tags.clone().with("NodeName", "other").mark(&workload.id));
        for tag in ["NodeName", "ClusterName"] {
            assert_eq!(tags.clone().with(tag, "other").own_workload("x"), None);
        }
    }

    #[test]
    fn go_timestamps_are_read_and_written() {
        let read = |text: &str| Tags::default().with("CreationTimestamp", text).created();
        assert_eq!(read("2018-05-30 17:02:49 +0000 UTC"), time::parse("2018-05-30T17:02:49Z"));
        assert_eq!(read("2018-05-30 19:02:49.25 +0200 CEST"), time::parse("2018-05-30T17:02:49.25Z"));
        assert_eq!(Tags::of(&testing::workload()).created(), Some(testing::START));
    }
}
