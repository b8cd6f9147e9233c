//! Simulated node groups. Their servers are entries in the host's cache, so a restart returns each to its minimum.

use davit_sdk::*;
use serde::{Deserialize, Serialize};

use crate::Sim;

const MOST_SERVERS: u32 = 10_000;
const GROUP_FORM: &str = "NAME:MIN:MAX or NAME:MIN:MAX:CORES:GIB";

pub fn settings() -> Vec<Setting> {
    vec![
        Setting::text("groups", &format!("Node groups for the autoscaler, separated by commas, each {GROUP_FORM}"))
            .default_to("small:0:10:2:8,large:0:5:16:64"),
        Setting::integer("boot-seconds", "How long a node group's new server is reported as being created")
            .default_to("0"),
    ]
}

#[derive(Debug, PartialEq)]
pub struct Group {
    name: String,
    min: u32,
    max: u32,
    cores: u32,
    gib: u32,
    boot_seconds: u32,
}

pub fn configured(settings: &Settings) -> Result<Vec<Group>> {
    let boot_seconds = settings.parse("boot-seconds")?.unwrap_or(0);
    let mut groups: Vec<Group> = Vec::new();
    for text in settings.list("groups") {
        let refuse = |why: &str| Error::invalid(format!("setting `groups`: `{text}` {why}"));
        let mut parts = text.split(':').map(str::trim);
        let name = parts.next().unwrap_or_default().to_owned();
        let (min, max, cores, gib) = match parts.map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[min, max]) => (min, max, 4, 16),
            Ok(&[min, max, cores, gib]) => (min, max, cores, gib),
            _ => return Err(refuse(&format!("is not {GROUP_FORM}"))),
        };
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(refuse("needs a name of letters, digits and hyphens"));
        } else if groups.iter().any(|group| group.name == name) {
            return Err(refuse("repeats a name"));
        } else if min > max || max > MOST_SERVERS {
            return Err(refuse(&format!("needs MIN <= MAX <= {MOST_SERVERS}")));
        }
        groups.push(Group { name, min, max, cores, gib, boot_seconds });
    }
    Ok(groups)
}

#[derive(Deserialize, Serialize)]
struct Servers {
    /// How many were ever made, so that no number is used twice.
    made: u32,
    /// Each one's number, and the second at which it has booted.
    present: Vec<(u32, u64)>,
}

impl Group {
    fn named(name: &str) -> Result<Self> {
        let found = configured(&Settings::load())?.into_iter().find(|group| group.name == name);
        found.ok_or_else(|| Error::invalid(format!("setting `groups` has no group `{name}`")))
    }

    fn servers(&self) -> Servers {
        cache::get(&self.key())
            .unwrap_or_else(|| Servers { made: self.min, present: (1..=self.min).map(|number| (number, 0)).collect() })
    }

    fn keep(&self, servers: &Servers) {
        cache::set(&self.key(), servers, cache::LONGEST_MS);
    }

    fn key(&self) -> String {
        format!("group/{}", self.name)
    }

    fn instance(&self, &(number, booted): &(u32, u64)) -> Instance {
        let state = if booted <= host::now() / time::SECOND { InstanceState::Running } else { InstanceState::Creating };
        Instance { id: format!("sim://{}/{number}", self.name), state, failure: None }
    }
}

impl NodeGroups for Sim {
    fn list() -> Result<GroupListing> {
        let listed = |group: &Group| NodeGroup {
            id: group.name.clone(),
            name: group.name.clone(),
            min: group.min,
            max: group.max,
            instances: group.servers().present.iter().map(|server| group.instance(server)).collect(),
            handle: String::new(),
        };
        let groups = configured(&Settings::load())?.iter().map(listed).collect();
        Ok(GroupListing { groups, unreadable: Vec::new(), gpu_label: "sim.davit.dev/gpu".into() })
    }

    fn grow(group: NodeGroup, count: u32) -> Result<Growth> {
        let group = Group::named(&group.id)?;
        let mut servers = group.servers();
        let booted = host::now() / time::SECOND + u64::from(group.boot_seconds);
        let new: Vec<_> = (1..=count).map(|offset| (servers.made + offset, booted)).collect();
        servers.made += count;
        servers.present.extend(&new);
        group.keep(&servers);
        Ok(Growth { made: new.iter().map(|server| group.instance(server)).collect(), stopped_by: None })
    }

    fn remove(group: NodeGroup, instance: String) -> Result<()> {
        let group = Group::named(&group.id)?;
        let mut servers = group.servers();
        servers.present.retain(|server| group.instance(server).id != instance);
        group.keep(&servers);
        Ok(())
    }

    fn template(group: NodeGroup) -> Result<NodeTemplate> {
        let group = Group::named(&group.id)?;
        let capacity = vec![
            ("cpu".into(), u64::from(group.cores) * 1_000),
            ("memory".into(), u64::from(group.gib) << 30),
            ("ephemeral-storage".into(), 100 << 30),
            ("pods".into(), 110),
        ];
        let labels =
            [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64"), ("sim.davit.dev/group", &group.name)];
        Ok(NodeTemplate { labels: pairs(labels), taints: Vec::new(), allocatable: capacity.clone(), capacity })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers() -> Vec<(String, InstanceState)> {
        <Sim as NodeGroups>::list()
            .unwrap()
            .groups
            .remove(0)
            .instances
            .into_iter()
            .map(|server| (server.id, server.state))
            .collect()
    }

    #[test]
    fn servers_boot_and_their_numbers_are_not_reused() {
        testing::set_settings([("groups", "a : 1 : 3"), ("boot-seconds", "5")]);
        let group = <Sim as NodeGroups>::list().unwrap().groups.remove(0);
        Sim::grow(group.clone(), 1).unwrap();
        Sim::remove(group.clone(), "sim://a/2".into()).unwrap();
        Sim::grow(group, 1).unwrap();
        let first = ("sim://a/1".to_owned(), InstanceState::Running);
        assert_eq!(servers(), [first.clone(), ("sim://a/3".into(), InstanceState::Creating)]);
        testing::set_now(testing::START + 5 * time::SECOND);
        assert_eq!(servers(), [first, ("sim://a/3".into(), InstanceState::Running)]);
    }

    #[test]
    fn bad_groups_are_named() {
        for text in ["a", "a:1", "a:x:2", "a:3:2", ":0:1", "a/b:0:1", "a:0:1,a:0:2", "a:0:99999"] {
            let error = configured(&Settings::from_pairs([("groups", text)])).unwrap_err();
            assert!(error.message.starts_with("setting `groups`: `"), "{text}");
        }
    }
}
