//! The node that a submission is for, and whether it could ever run the request.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use davit_kubeconfig::Client;
use davit_lifecycle::{amounts, to_quantity};
use k8s_openapi::api::core::v1::{Node, Toleration};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::messages::say;
use crate::request::Request;

const DISK: &str = "ephemeral-storage";
/// Stands for whichever kind of GPU the node has.
const GPU: &str = "nvidia.com/gpu";
const DAVIT_TAINT: &str = "virtual-kubelet.io/provider";

pub struct TargetNode {
    pub requests: BTreeMap<String, u64>,
    pub tolerations: Vec<Toleration>,
    /// How many pods it holds at once, if known.
    pub slots: Option<u64>,
}

impl TargetNode {
    pub async fn find(client: &Client, request: &Request) -> Result<Self> {
        let nodes = Api::<Node>::all(client.kube().clone());
        let read = async {
            match nodes.get(request.node()).await {
                Ok(node) => Ok(Ok(node)),
                Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(Err(status.code)),
                Err(error) => Err(error),
            }
        };
        match client.ask(read).await? {
            Ok(node) => Self::fitting(&node, requests(request)),
            Err(403) => {
                say(format!("you may not read node {}, so the request is not checked against it", request.node()));
                Ok(Self { requests: requests(request), tolerations: tolerations([DAVIT_TAINT]), slots: None })
            }
            Err(_) => {
                let known = nodes.list_metadata(&ListParams::default().labels("type=virtual-kubelet").limit(20)).await;
                let known: Vec<_> = known.iter().flat_map(|list| &list.items).map(ResourceExt::name_any).collect();
                let hint = if known.is_empty() {
                    "start one with `davit run`".into()
                } else {
                    format!("try {}", known.join(", "))
                };
                bail!("the cluster has no node {}; {hint}", request.node())
            }
        }
    }

    fn fitting(node: &Node, mut requests: BTreeMap<String, u64>) -> Result<Self> {
        let (name, spec, status) =
            (node.name_any(), node.spec.clone().unwrap_or_default(), node.status.clone().unwrap_or_default());
        ensure!(
            spec.unschedulable != Some(true),
            "node {name} is cordoned; run `kubectl uncordon {name}` or use another"
        );
        let allocatable = amounts(status.allocatable.as_ref());
        if !allocatable.contains_key(DISK) && requests.remove(DISK).is_some() {
            say(format!("node {name} does not account for disk, so --disk is left out"));
        }
        let other_gpu = allocatable.keys().find(|name| name.ends_with("/gpu") && !allocatable.contains_key(GPU));
        if let Some(kind) = other_gpu
            && let Some(count) = requests.remove(GPU)
        {
            requests.insert(kind.clone(), count);
        }
        for (resource, asked) in &requests {
            let offered = allocatable.get(resource).copied().unwrap_or(0);
            ensure!(
                *asked <= offered,
                "the request can never fit: each task asks for {resource} {}, and node {name} has {} in all; ask for less",
                to_quantity(resource, *asked).0,
                to_quantity(resource, offered).0
            );
        }
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        if let Some(ready) = ready.filter(|ready| ready.status != "True") {
            say(format!("node {name} is not ready, so the Job will wait: {}", ready.message.as_deref().unwrap_or("")));
        }
        // Naming the node is consent to its own taints, but not to those that say it is unwell.
        let own = spec.taints.iter().flatten().filter(|taint| !taint.key.starts_with("node.kubernetes.io/"));
        let tolerations = tolerations(own.map(|taint| taint.key.as_str()));
        Ok(Self { requests, tolerations, slots: allocatable.get("pods").copied() })
    }
}

fn requests(request: &Request) -> BTreeMap<String, u64> {
    let gpus = request.gpu.filter(|count| *count > 0).map(u64::from);
    let asked = [("cpu", request.cpu), ("memory", request.memory), (DISK, request.disk), (GPU, gpus)];
    asked.into_iter().filter_map(|(resource, amount)| Some((resource.to_owned(), amount?))).collect()
}

/// By default, Kubernetes evicts the pods of a node that has been away for five minutes. That would stop tasks that are
/// doing well, and delete finished ones with their results.
fn tolerations<'a>(keys: impl IntoIterator<Item = &'a str>) -> Vec<Toleration> {
    let of = |key: &str| Toleration { key: Some(key.into()), operator: Some("Exists".into()), ..Toleration::default() };
    let absences = ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"];
    let staying = absences.map(|key| Toleration { effect: Some("NoExecute".into()), ..of(key) });
    keys.into_iter().map(of).chain(staying).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_stay_on_a_node_that_is_away_but_are_not_sent_to_one() {
        let target = TargetNode::fitting(&Node::default(), BTreeMap::new()).unwrap();
        let terms: Vec<_> = target.tolerations.iter().map(|it| (it.effect.as_deref(), it.toleration_seconds)).collect();
        assert_eq!(terms, [(Some("NoExecute"), None); 2]);
    }
}
