//! Trying a node's pod network: the ranges that the cluster gave it, and the machine's settings.

use anyhow::{Context, Result};
use davit_config::NodeSpec;
use davit_network::PodRanges;
use davit_network::tunnel::{Keys, TunnelSettings};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{Api, ListParams};

use super::cluster::ReachedCluster;
use super::finding::Finding;

const SUBJECT: &str = "network";
/// Enough to notice a wrong cluster range, without reading all of a large cluster.
const NODES_SAMPLED: u32 = 500;

/// With no cluster, it looks at the machine alone.
pub async fn check(node: &NodeSpec, cluster: Option<&ReachedCluster>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut ranges = None;
    if let Some(cluster) = cluster {
        match check_cluster(node, cluster, &mut findings).await {
            Ok(found) => ranges = found,
            Err(error) => findings.push(Finding::of(SUBJECT, Err(error))),
        }
    }
    // Until the Node has its own, the operator's ranges say what the firewall must accept.
    let given = || PodRanges { node: node.cluster_cidr().into(), cluster: node.cluster_cidr().into() };
    let ranges = ranges.or_else(|| (!node.cluster_cidr().is_empty()).then(given));
    let problems = match node.tunnel() {
        Some(tunnel) => {
            findings.push(Finding::of(SUBJECT, check_tunnel(node, tunnel, cluster).await));
            davit_network::diagnose_tunnel(ranges.as_ref()).await
        }
        None => davit_network::diagnose(ranges.as_ref()).await,
    };
    if ranges.is_none() {
        let advice = "the firewall was not checked, because the pods' range is not known; set `cluster_cidr`";
        findings.push(Finding::warning(SUBJECT, advice.into()));
    } else if problems.is_empty() {
        findings.push(Finding::of(SUBJECT, Ok("this machine's settings suit Services".into())));
    }
    findings.extend(problems.into_iter().map(|problem| Finding::failure(SUBJECT, problem)));
    findings
}

async fn check_tunnel(node: &NodeSpec, tunnel: &TunnelSettings, cluster: Option<&ReachedCluster>) -> Result<String> {
    // A check changes nothing, so it makes no key.
    if !tunnel.makes_key || tunnel.key_file.exists() {
        Keys::load(tunnel, &node.name)?;
    }
    if let Some(cluster) = cluster.filter(|_| !node.has_network_policy_engine()) {
        let client = cluster.client.kube();
        let scopes: Vec<Api<NetworkPolicy>> = match node.namespaces() {
            Some(namespaces) => namespaces.iter().map(|name| Api::namespaced(client.clone(), name)).collect(),
            None => vec![Api::all(client.clone())],
        };
        for policies in scopes {
            cluster.read(policies.list_metadata(&ListParams::default().limit(1))).await?.context(
                "this user may not list networkpolicies, so no pod would start; grant that, or set \
                 `network_policy_engine` if something else enforces policies for this node",
            )?;
        }
    }
    Ok(format!("pods will dial {}, with tokens from {}", tunnel.address, tunnel.key_file.display()))
}

async fn check_cluster(
    node: &NodeSpec,
    cluster: &ReachedCluster,
    findings: &mut Vec<Finding>,
) -> Result<Option<PodRanges>> {
    let client = cluster.client.kube();
    let services = Api::<Service>::namespaced(client.clone(), "kube-system");
    if node.cluster_dns().is_empty() && matches!(cluster.read(services.get_opt("kube-dns")).await?, Some(None)) {
        let advice = "the cluster has no Service kube-system/kube-dns, so pods cannot look up Services; install \
                      CoreDNS, or set `cluster_dns`";
        findings.push(Finding::warning(SUBJECT, advice.into()));
    }

    let nodes = Api::<Node>::all(client.clone());
    let others = cluster.read(nodes.list(&ListParams::default().limit(NODES_SAMPLED))).await?;
    let others: Vec<_> = others.into_iter().flatten().collect();
    let Some(own) = cluster.read(nodes.get_opt(&node.name)).await?.flatten() else {
        // Another node shows what this one's ranges will be like.
        let alike = others.iter().find_map(|other| PodRanges::new(pod_cidrs(other), node.cluster_cidr()).ok());
        let advice = "the Node does not exist yet or this user may not read it, so its podCIDR was not checked";
        findings.push(Finding::warning(SUBJECT, advice.into()));
        return Ok(alike);
    };
    let ranges = PodRanges::new(pod_cidrs(&own), node.cluster_cidr())?;
    findings.push(match first_outside(&ranges, &others) {
        Some((other, range)) => Finding::failure(
            SUBJECT,
            format!(
                "node {other} has the pods of {range}, which is outside {}, so they would not see this node's pods' \
                 own addresses; set `cluster_cidr` to the range of all the cluster's pods",
                listed(&ranges.cluster)
            ),
        ),
        None => {
            let (own, all) = (listed(&ranges.node), listed(&ranges.cluster));
            Finding::of(SUBJECT, Ok(format!("pods get addresses in {own}, and keep them within {all}")))
        }
    });
    Ok(Some(ranges))
}

fn pod_cidrs(node: &Node) -> &[String] {
    node.spec.as_ref().and_then(|spec| spec.pod_cidrs.as_deref()).unwrap_or_default()
}

fn first_outside<'a>(ranges: &PodRanges, nodes: &'a [Node]) -> Option<(&'a str, IpNet)> {
    nodes.iter().find_map(|node| {
        let mut theirs = pod_cidrs(node).iter().filter_map(|range| range.parse::<IpNet>().ok());
        let outside = theirs.find(|range| !ranges.cluster.iter().any(|all| all.contains(range)))?;
        Some((node.metadata.name.as_deref()?, outside))
    })
}

fn listed(ranges: &[IpNet]) -> String {
    ranges.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
}
