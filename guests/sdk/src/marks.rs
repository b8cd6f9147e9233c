//! The marks that say whose a backend's object is, and which workload it belongs to.
//!
//! Name the labels or tags that hold them once, in a [`Scheme`], and use it both to write and to read:
//!
//! ```ignore
//! const LABELS: Scheme = Scheme::new(&[
//!     (Mark::Cluster, "cluster"),
//!     (Mark::Node, "node"),
//!     (Mark::Uid, "uid"),
//!     (Mark::Attempt, "attempt"),
//! ]);
//!
//! let labels = LABELS.write(&workload.id);
//! let found = LABELS.read(|key| labels.get(key).map(String::as_str));
//! ```

use std::collections::BTreeMap;

use crate::{WorkloadId, host};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    Cluster,
    Node,
    Uid,
    Attempt,
    Namespace,
    Name,
    /// `NAMESPACE/NAME`, in place of the two.
    Pod,
}

/// The key under which a backend stores each mark.
#[derive(Clone, Copy, Debug)]
pub struct Scheme(&'static [(Mark, &'static str)]);

impl Scheme {
    pub const fn new(keys: &'static [(Mark, &'static str)]) -> Self {
        Self(keys)
    }

    /// The workload's marks by key, with this cluster and node as its owner.
    pub fn write(&self, id: &WorkloadId) -> BTreeMap<String, String> {
        let owner = host::identity();
        let value = |mark| match mark {
            Mark::Cluster => owner.cluster.clone(),
            Mark::Node => owner.node.clone(),
            Mark::Uid => id.uid.clone(),
            Mark::Attempt => id.attempt.to_string(),
            Mark::Namespace => id.namespace.clone(),
            Mark::Name => id.name.clone(),
            Mark::Pod => format!("{}/{}", id.namespace, id.name),
        };
        self.0.iter().map(|(mark, key)| ((*key).to_owned(), value(*mark))).collect()
    }

    /// The marks of this cluster and node alone, for an object that belongs to no workload, such as a volume.
    pub fn write_owner(&self) -> BTreeMap<String, String> {
        let owner = host::identity();
        let entry = |(mark, key): &(Mark, &str)| match mark {
            Mark::Cluster => Some(((*key).to_owned(), owner.cluster.clone())),
            Mark::Node => Some(((*key).to_owned(), owner.node.clone())),
            _ => None,
        };
        self.0.iter().filter_map(entry).collect()
    }

    /// Whether an object's marks name this cluster and node.
    pub fn is_own<'a>(&self, stored: impl Fn(&str) -> Option<&'a str>) -> bool {
        let owner = host::identity();
        self.value(Mark::Cluster, &stored) == Some(&owner.cluster)
            && self.value(Mark::Node, &stored) == Some(&owner.node)
    }

    /// The workload that an object's marks name, given the value `stored` under each key. None unless they have a UID
    /// and an attempt and name this cluster and node, so what this gives is safe for `Workloads::list`.
    pub fn read<'a>(&self, stored: impl Fn(&str) -> Option<&'a str>) -> Option<WorkloadId> {
        let uid = self.value(Mark::Uid, &stored)?;
        let attempt = self.value(Mark::Attempt, &stored)?.parse().ok()?;
        self.read_for(uid, attempt, stored)
    }

    /// Like [`Self::read`], for an object whose UID and attempt are kept elsewhere, such as in its name.
    pub fn read_for<'a>(
        &self,
        uid: &str,
        attempt: u32,
        stored: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<WorkloadId> {
        let value = |mark| self.value(mark, &stored);
        if uid.is_empty() || !self.is_own(&stored) {
            return None;
        }
        let joined = value(Mark::Pod).and_then(|pod| pod.split_once('/'));
        let apart = || (value(Mark::Namespace).unwrap_or_default(), value(Mark::Name).unwrap_or_default());
        let (namespace, name) = joined.unwrap_or_else(apart);
        Some(WorkloadId { uid: uid.into(), attempt, namespace: namespace.into(), name: name.into(), handle: None })
    }

    fn value<'a>(&self, wanted: Mark, stored: &impl Fn(&str) -> Option<&'a str>) -> Option<&'a str> {
        self.0.iter().find(|(mark, _)| *mark == wanted).and_then(|(_, key)| stored(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    const SCHEME: Scheme = Scheme::new(&[
        (Mark::Cluster, "c"),
        (Mark::Node, "n"),
        (Mark::Uid, "u"),
        (Mark::Attempt, "a"),
        (Mark::Pod, "p"),
    ]);

    fn read(marks: &BTreeMap<String, String>) -> Option<WorkloadId> {
        SCHEME.read(|key| marks.get(key).map(String::as_str))
    }

    #[test]
    fn what_is_written_is_read_back_and_only_the_pods_name_may_be_missing() {
        let id = WorkloadId { attempt: 3, ..testing::workload().id };
        let marks = SCHEME.write(&id);
        assert_eq!((marks["p"].as_str(), read(&marks)), ("default/web", Some(id)));
        for key in ["c", "n", "u", "a", "p"] {
            let mut fewer = marks.clone();
            fewer.remove(key);
            assert_eq!(read(&fewer).is_some(), key == "p", "{key}");
        }
    }

    #[test]
    fn an_empty_uid_names_no_workload() {
        assert_eq!(read(&SCHEME.write(&WorkloadId { uid: String::new(), ..testing::workload().id })), None);
    }

    #[test]
    fn another_owners_marks_name_no_workload() {
        for key in ["c", "n"] {
            let mut marks = SCHEME.write(&testing::workload().id);
            marks.insert(key.into(), "another".into());
            assert_eq!(read(&marks), None);
        }
    }
}
