//! The names and labels of a workload's objects. Names follow from the workload's ID, so no handle is needed.

use davit_sdk::WorkloadId;
use davit_sdk::marks::{Mark, Scheme};

use crate::api::{Labels, Member, Pod};

const CLUSTER: &str = "davit.dev/cluster";
const NODE: &str = "davit.dev/node";
const UID: &str = "davit.dev/uid";
const ATTEMPT: &str = "davit.dev/attempt";
pub const NAMESPACE: &str = "davit.dev/namespace";
pub const NAME: &str = "davit.dev/name";
const LABELS: Scheme = Scheme::new(&[
    (Mark::Cluster, CLUSTER),
    (Mark::Node, NODE),
    (Mark::Uid, UID),
    (Mark::Attempt, ATTEMPT),
    (Mark::Namespace, NAMESPACE),
    (Mark::Name, NAME),
]);
/// On an instance: its image as the pod spelt it.
pub const IMAGE: &str = "davit.dev/image";
pub const IMAGE_ID: &str = "davit.dev/image-id";
/// On an instance that has Podman mount a `subPath` of a claim.
pub const SUB_PATHS: &str = "davit.dev/sub-paths";
/// On the volume through which a pod holds a device: its CDI name, and the resource that it counts as.
pub const DEVICE: &str = "davit.dev/device";
pub const RESOURCE: &str = "davit.dev/resource";
/// On an image that keeps a finished pod's logs.
pub const FINISHED: &str = "davit.dev/finished";
/// Holds the images that keep finished pods' logs.
pub const FINISHED_REPOSITORY: &str = "localhost/davit-finished";
/// Holds the tags that mark the images that Davit pulled.
pub const PULLED_REPOSITORY: &str = "localhost/davit-pulled";

/// Parts are joined by underscores, which no Kubernetes name holds.
pub struct Names {
    /// The name of the pod and of its volume on disk.
    pub pod: String,
}

/// What an instance's name tells.
#[derive(Debug, PartialEq)]
pub struct InstanceName<'a> {
    pub pod: &'a str,
    pub container: &'a str,
    pub number: u32,
}

impl Names {
    pub fn of(id: &WorkloadId) -> Self {
        Self { pod: format!("davit_{}_{}", id.uid, id.attempt) }
    }

    fn part(&self, part: &str) -> String {
        format!("{}_{part}", self.pod)
    }

    pub fn infra(&self) -> String {
        self.part("infra")
    }

    /// The infra container until the workload is complete. Renaming it is the commit.
    pub fn unfinished_infra(&self) -> String {
        self.part("setup")
    }

    /// Process 1 of a pod that shares its processes. It also holds the namespaces of a pod that has its own users.
    pub fn reaper(&self) -> String {
        self.part("reaper")
    }

    /// Makes the connections of port-forwards to a pod on the host's network.
    pub fn relay(&self) -> String {
        self.part("relay")
    }

    /// A container that is never started, through which the machine's files can be seen.
    pub fn host_view(&self) -> String {
        self.part("host")
    }

    /// Like [`Self::host_view`], for the files of one container's image.
    pub fn image_view(&self, container: &str) -> String {
        self.part(&format!("{container}_image"))
    }

    pub fn instance(&self, container: &str, number: u32) -> String {
        self.part(&format!("{container}_{number}"))
    }

    pub fn finished_image(&self) -> String {
        format!("{FINISHED_REPOSITORY}:{}", self.pod)
    }

    pub fn files_volume(&self) -> String {
        self.part("files")
    }

    pub fn nfs_volume(&self, volume: &str) -> String {
        self.part(&format!("nfs_{volume}"))
    }

    pub fn memory_volume(&self, volume: &str) -> String {
        self.part(&format!("memory_{volume}"))
    }
}

impl<'a> InstanceName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (rest, number) = name.rsplit_once('_')?;
        let (pod, container) = rest.rsplit_once('_')?;
        (pod.split('_').count() == 3).then_some(Self { pod, container, number: number.parse().ok()? })
    }
}

/// A pod's instances, without its helpers.
pub fn instances(pod: &Pod) -> impl Iterator<Item = (InstanceName<'_>, &Member)> {
    pod.members().iter().filter_map(|member| Some((InstanceName::parse(&member.name)?, member)))
}

/// The volume through which a pod holds a device. The name is the same for every node that uses this Podman.
pub fn device_hold(device: &str) -> String {
    let escape =
        |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c.into() } else { format!("_{:X}", u32::from(c)) };
    format!("davit-device-{}", device.chars().map(escape).collect::<String>())
}

/// A short name for any text, which is the same in every release: its FNV-1a hash.
pub fn digest(text: &str) -> String {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
}

/// The pod UID in the name of any object.
pub fn uid_in(name: &str) -> Option<&str> {
    Some(name.strip_prefix("davit_")?.split_once('_')?.0)
}

pub fn marks(id: &WorkloadId) -> Labels {
    LABELS.write(id)
}

/// The workload that these labels mark, if it is this cluster's and node's.
pub fn marked(labels: Option<&Labels>) -> Option<WorkloadId> {
    LABELS.read(|key| labels?.get(key).map(String::as_str))
}

/// For an object that belongs to the node and not to one workload.
pub fn owner_marks() -> Labels {
    LABELS.write_owner()
}

pub fn is_this_nodes(labels: Option<&Labels>) -> bool {
    LABELS.is_own(|key| labels?.get(key).map(String::as_str))
}

pub fn is_this_clusters(labels: Option<&Labels>) -> bool {
    labels.and_then(|labels| labels.get(CLUSTER)) == Some(&davit_sdk::host::identity().cluster)
}

/// A filter for listings. It names one label, since Podman 4 joins several with "or" for volumes.
pub fn filter(id: Option<&WorkloadId>) -> serde_json::Value {
    let label = id.map_or_else(|| NODE.to_owned(), |id| format!("{UID}={}", id.uid));
    serde_json::json!({ "label": [label] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use davit_sdk::testing;

    #[test]
    fn helpers_are_never_taken_for_instances() {
        let id = testing::workload().id;
        let names = Names::of(&id);
        let name = names.instance("infra", 12);
        assert_eq!(InstanceName::parse(&name), Some(InstanceName { pod: &names.pod, container: "infra", number: 12 }));
        let views = [names.host_view(), names.image_view("1")];
        for helper in [names.pod.clone(), names.infra(), names.unfinished_infra(), names.reaper(), names.relay()]
            .into_iter()
            .chain(views)
        {
            assert_eq!(InstanceName::parse(&helper), None, "{helper}");
            assert_eq!(uid_in(&helper), Some(id.uid.as_str()));
        }
    }

    #[test]
    fn only_this_owners_marks_count() {
        let id = testing::workload().id;
        assert_eq!(marked(Some(&marks(&id))), Some(id.clone()));
        for label in [CLUSTER, NODE] {
            let mut labels = marks(&id);
            labels.insert(label.into(), "another".into());
            assert_eq!(marked(Some(&labels)), None);
        }
    }
}
