//! Whether any remote node could ever hold a pod, whatever its present load.

use std::collections::BTreeMap;

use davit_sdk::http::Request;
use davit_sdk::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{ApiRequest, NODES};
use crate::config::Config;
use crate::remote_pod::Metadata;

pub const DISK: &str = "ephemeral-storage";
const CACHE_KEY: &str = "nodes";
const CORDON: &str = "node.kubernetes.io/unschedulable";

type Resources = BTreeMap<String, u64>;

/// What matters of the remote nodes.
#[derive(Default, Deserialize, Serialize)]
pub struct Nodes {
    count: usize,
    /// False only if there are nodes and none of them lists any.
    pub has_disk: bool,
    /// The distinct allocatable amounts of those that this node's pods may use.
    sizes: Vec<Resources>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Metadata,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<NodeTaint>,
}

#[derive(Deserialize)]
struct NodeTaint {
    key: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: BTreeMap<String, String>,
}

impl Node {
    fn is_usable(&self, config: &Config) -> bool {
        let tolerates = |key: &str| {
            // Some pods may tolerate the second kind, and none must be refused that could run.
            config.tolerations.iter().any(|tolerated| tolerated == key) || config.passed.tolerations.matches(key)
        };
        // Kubernetes' own taints, such as not-ready and memory-pressure, describe conditions that pass.
        let passes =
            |key: &str| key.starts_with("node.kubernetes.io/") || key.starts_with("node.cloudprovider.kubernetes.io/");
        (!self.spec.unschedulable || tolerates(CORDON))
            && self
                .spec
                .taints
                .iter()
                .all(|taint| taint.effect == "PreferNoSchedule" || passes(&taint.key) || tolerates(&taint.key))
            && config.node_selector.iter().all(|(key, value)| self.metadata.labels.get(key) == Some(value))
    }
}

impl Nodes {
    /// As they were within the state interval, if they were read then.
    pub fn recent() -> Option<Self> {
        cache::get(CACHE_KEY)
    }

    /// None if this credential may not list them.
    pub fn read(config: &Config) -> Result<Option<Self>> {
        if !config.read_nodes {
            return Ok(None);
        }
        let nodes = match Request::get(NODES, "/api/v1/nodes").all() {
            Ok(nodes) => Self::summarise(&nodes, config),
            Err(error) if error.kind == ErrorKind::Denied => return Ok(None),
            Err(error) => return Err(error),
        };
        cache::set(CACHE_KEY, &nodes, config.state_interval_ms);
        Ok(Some(nodes))
    }

    fn summarise(nodes: &[Node], config: &Config) -> Self {
        let size = |node: &Node| amounts(node.status.allocatable.iter().map(|(name, text)| (name, text.as_str())));
        let mut sizes: Vec<_> = nodes.iter().filter(|node| node.is_usable(config)).map(size).collect();
        sizes.sort();
        sizes.dedup();
        let has_disk = nodes.is_empty() || nodes.iter().any(|node| node.status.allocatable.contains_key(DISK));
        Self { count: nodes.len(), has_disk, sizes }
    }

    pub fn check(&self, spec: &Value) -> Result<()> {
        let wanted = requests(spec);
        let offer = |size: &Resources, name: &String| size.get(name).copied().unwrap_or(0);
        if self.sizes.iter().any(|size| wanted.iter().all(|(name, amount)| *amount <= offer(size, name))) {
            return Ok(());
        }
        let why = if self.count == 0 {
            "the remote cluster has no nodes".into()
        } else if self.sizes.is_empty() {
            format!("all {} remote nodes are cordoned, tainted or outside the node-selector", self.count)
        } else {
            let most = |name| (name, self.sizes.iter().map(|size| offer(size, name)).max().unwrap_or(0));
            let (asked, offered) = (wanted.iter().map(|(name, amount)| (name, *amount)), wanted.keys().map(most));
            format!(
                "it asks for {} on one node, and the most that any offers is {}",
                describe(asked),
                describe(offered)
            )
        };
        let advice = "Ask for less, or set fit-check=false if an autoscaler would add a node";
        Err(Error::invalid(format!("No remote node can ever fit this pod: {why}. {advice}.")).with_reason("NoNodeFits"))
    }
}

fn describe<'a>(amounts: impl Iterator<Item = (&'a String, u64)>) -> String {
    amounts
        .map(|(name, amount)| format!("{name}={}", davit_quantity::format_amount(name, amount)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn amounts<'a>(quantities: impl Iterator<Item = (&'a String, &'a str)>) -> Resources {
    quantities.filter_map(|(name, text)| Some((name.clone(), davit_quantity::parse_amount(name, text)?))).collect()
}

/// As the scheduler counts: the containers that run together, or any larger need of an init container.
fn requests(spec: &Value) -> Resources {
    let of = |holder: &Value| {
        let quantities = holder["resources"]["requests"].as_object().into_iter().flatten();
        amounts(quantities.filter_map(|(name, text)| Some((name, text.as_str()?))))
    };
    let list = |field| spec[field].as_array().into_iter().flatten();
    let init = list("initContainers").map(|container| (container, container["restartPolicy"] == "Always"));
    let (mut running, mut peak) = (Resources::new(), Resources::new());
    for (container, stays) in init.chain(list("containers").map(|container| (container, true))) {
        for (name, amount) in of(container) {
            let total = running.get(&name).unwrap_or(&0).saturating_add(amount);
            peak.entry(name.clone()).and_modify(|most| *most = total.max(*most)).or_insert(total);
            if stays {
                running.insert(name, total);
            }
        }
    }
    peak.extend(of(spec));
    peak
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::tests::config;

    fn nodes(list: Value, settings: &[(&str, &str)]) -> Nodes {
        Nodes::summarise(&serde_json::from_value::<Vec<Node>>(list).unwrap(), &config(settings).unwrap())
    }

    fn node(cpu: &str, memory: &str, spec: Value) -> Value {
        json!({"spec": spec, "status": {"allocatable": {"cpu": cpu, "memory": memory}}})
    }

    fn asking(cpu: &str, memory: &str) -> Value {
        json!({"containers": [{"resources": {"requests": {"cpu": cpu, "memory": memory}}}]})
    }

    #[test]
    fn one_node_must_cover_every_request() {
        let nodes = nodes(json!([node("8", "1Gi", json!({})), node("500m", "64Gi", json!({}))]), &[]);
        assert_eq!([nodes.check(&asking("8", "1Gi")), nodes.check(&asking("0.5", "64Gi"))], [Ok(()), Ok(())]);
        let message = nodes.check(&asking("0.6", "2Gi")).unwrap_err().message;
        assert!(
            message.contains("cpu=600m, memory=2Gi on one node, and the most that any offers is cpu=8, memory=64Gi")
        );
        assert!(!nodes.has_disk);
    }

    #[test]
    fn cordons_and_lasting_taints_count() {
        let fits = |spec, settings| nodes(json!([node("1", "1Gi", spec)]), settings).check(&asking("1", "1")).is_ok();
        let taint = |key| json!({"taints": [{"key": key, "effect": "NoSchedule"}]});
        assert!(!fits(json!({"unschedulable": true}), &[]));
        assert!(!fits(taint("gpu"), &[]));
        assert!(fits(taint("gpu"), &[("tolerations", "gpu")]));
        assert!(fits(taint("node.kubernetes.io/not-ready"), &[]));
        assert!(!fits(json!({}), &[("node-selector", "pool=batch")]));
        assert!(nodes(json!([]), &[]).check(&json!({})).unwrap_err().message.contains("has no nodes"));
    }

    #[test]
    fn init_containers_count_alone_and_sidecars_throughout() {
        let cpu = |amount, policy| json!({"restartPolicy": policy, "resources": {"requests": {"cpu": amount}}});
        let total =
            |init| requests(&json!({"initContainers": init, "containers": [cpu("1", ""), cpu("2", "")]}))["cpu"];
        assert_eq!(total(json!([cpu("2", ""), cpu("1", "Always")])), 4000);
        assert_eq!(total(json!([cpu("1", "Always"), cpu("5", "")])), 6000);
    }
}
