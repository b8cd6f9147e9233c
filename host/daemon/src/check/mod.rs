//! `davit check`: tries all that `davit run` would need, and changes nothing.

mod cluster;
mod finding;
mod network;
mod provider;
mod scheduling;

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use davit_config::cluster::Credentials;
use davit_config::text::describe;
use davit_config::{Config, NodeSpec};
use davit_kubelet::Network;
use davit_model::NodeGroups;
use davit_registry::Loader;
use futures::StreamExt;

use self::cluster::ReachedCluster;
pub use self::finding::{Finding, Verdict};
use crate::autoscaler;
use crate::panics::catch_panic;

const NODES_AT_ONCE: usize = 16;

type Clusters<'a> = HashMap<&'a Credentials, Result<ReachedCluster>>;

/// Gives `report` the title and the findings of each node and autoscaler, as they come.
pub async fn check(config: Config, mut report: impl FnMut(&str, Vec<Finding>) -> Result<()>) -> Result<()> {
    let loader = Loader::new(config.process.cache_dir, config.process.budget)?;
    let mut clusters = Clusters::new();
    for node in &config.nodes {
        let credentials = &node.endpoint.credentials;
        if !clusters.contains_key(credentials) {
            clusters.insert(credentials, catch_panic(cluster::reach(credentials)).await);
        }
    }

    let checks = config.nodes.iter().map(async |node| {
        let findings = catch_panic(async { Ok(check_node(node, &config.nodes, &loader, &clusters).await) }).await;
        (node, findings.unwrap_or_else(|panic| vec![Finding::of("node", Err(panic))]))
    });
    let mut results = futures::stream::iter(checks).buffered(NODES_AT_ONCE);
    while let Some((node, findings)) = results.next().await {
        let origin = node.origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default();
        report(&format!("node {}{origin}", node.name), findings)?;
    }

    for mut spec in config.autoscalers {
        let title = format!("autoscaler {}", spec.name);
        let listed = async {
            let (_, provider) = autoscaler::open(&mut spec, &loader).await?;
            let listing = provider.groups().await.map_err(|error| anyhow!(error.message))?;
            Ok(format!("{} listed", listing.groups.len()))
        };
        report(&title, vec![Finding::of("node groups", listed.await)])?;
    }
    Ok(())
}

async fn check_node(node: &NodeSpec, all: &[NodeSpec], loader: &Loader, clusters: &Clusters<'_>) -> Vec<Finding> {
    let reached = &clusters[&node.endpoint.credentials];
    let cluster_id = node.endpoint.cluster_id.clone().or_else(|| Some(reached.as_ref().ok()?.id.clone()));
    let mut findings = provider::check(node, loader, cluster_id.unwrap_or_default()).await;
    if node.network() != Network::Backend {
        findings.extend(network::check(node, reached.as_ref().ok()).await);
    }
    let reached = match reached {
        Ok(reached) => reached,
        Err(error) => {
            findings.push(Finding::failure("cluster", describe(error)));
            return findings;
        }
    };
    findings.push(Finding::of("cluster", cluster::check_rights(node, reached).await));
    findings.push(Finding::of("kubelet API", cluster::check_certificates(node, reached)));

    let namespaces = cluster::read_namespaces(node, reached).await.unwrap_or_else(|error| {
        findings.push(Finding::of("namespaces", Err(error)));
        Vec::new()
    });
    let in_same_cluster =
        |other: &&NodeSpec| clusters[&other.endpoint.credentials].as_ref().is_ok_and(|theirs| theirs.id == reached.id);
    if let Some(warning) = scheduling::warning(node, &namespaces, all.iter().filter(in_same_cluster)) {
        findings.push(Finding::warning("scheduling", warning));
    }
    findings
}
