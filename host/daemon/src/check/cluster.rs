//! `davit check`: tries all that `davit run` would need, and changes nothing.

use std::collections::HashMap;

use anyhow::{Result, anyhow, ensure};
use davit_api::{Access, Server};
use davit_config::cluster::Credentials;
use davit_config::{Config, NodeSpec};
use davit_registry::Loader;
use davit_sandbox::Context;
use futures::StreamExt;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::{Api, PostParams};

use crate::autoscaler;
use crate::node::require_workloads;

const AT_ONCE: usize = 16;

/// A sample of what a node needs, as verb, group, resource and namespace: enough to tell an identity that was never
/// meant for this.
const RIGHTS: [(&str, &str, &str, &str); 6] = [
    ("create", "", "nodes", ""),
    ("patch", "", "nodes/status", ""),
    ("update", "coordination.k8s.io", "leases", "kube-node-lease"),
    ("patch", "", "pods/status", ""),
    ("create", "", "events", ""),
    ("create", "authorization.k8s.io", "subjectaccessreviews", ""),
];

struct Reached {
    client: davit_kubeconfig::Client,
    id: String,
}

/// What was tried, and how it went.
pub type Finding = (&'static str, Result<String>);

/// Gives `report` the title and the findings of each node and autoscaler, as they come.
pub async fn check(config: Config, mut report: impl FnMut(&str, Vec<Finding>) -> Result<()>) -> Result<()> {
    let loader = Loader::new(config.process.cache_dir, config.process.budget)?;
    let mut clusters = HashMap::new();
    for node in &config.nodes {
        let credentials = &node.endpoint.credentials;
        if !clusters.contains_key(credentials) {
            clusters.insert(credentials, reach(credentials).await);
        }
    }
    let checks = config.nodes.iter().map(|node| check_node(node, &loader, &clusters[&node.endpoint.credentials]));
    let mut results = futures::stream::iter(checks).buffered(AT_ONCE).zip(futures::stream::iter(&config.nodes));
    while let Some((findings, node)) = results.next().await {
        let origin = node.origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default();
        report(&format!("node {}{origin}", node.name), findings)?;
    }
    for mut spec in config.autoscalers {
        let title = format!("autoscaler {}", spec.name);
        let listed = async {
            let (_, provider) = autoscaler::open(&mut spec, &loader).await?;
            let listing = davit_model::NodeGroups::groups(&*provider).await.map_err(|error| anyhow!(error.message))?;
            Ok(format!("{} listed", listing.groups.len()))
        };
        report(&title, vec![("node groups", listed.await)])?;
    }
    Ok(())
}

async fn reach(credentials: &Credentials) -> Result<Reached> {
    let client = credentials.sign_in().await?;
    let id = match credentials {
        // The token may ask for a certificate and nothing else, and asking would be a change.
        Credentials::Bootstrap { .. } => client.ask(client.kube().apiserver_version()).await.map(|_| String::new())?,
        _ => client.ask(davit_kubelet::cluster_id(client.kube())).await?,
    };
    Ok(Reached { client, id })
}

async fn check_node(node: &NodeSpec, loader: &Loader, cluster: &Result<Reached>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let id = node.endpoint.cluster_id.clone().or_else(|| Some(cluster.as_ref().ok()?.id.clone()));
    let context = Context { cluster: id.unwrap_or_default(), node: node.name.clone(), ..Context::default() };
    let opened = loader.open(&mut node.provider.clone(), context).await;
    match opened.and_then(|provider| require_workloads(&provider).map(|()| provider)) {
        Ok(provider) => {
            let info = provider.current();
            let (name, version, digest) = (&info.description.name, &info.description.version, &info.digest);
            findings
                .push(("provider", Ok(format!("{name} {version}, sha256 {digest:.12}, with its settings and grants"))));
            let health = davit_backend::Backend::check(&*provider).await;
            findings.push(("backend", health.map(|health| health.runtime).map_err(|error| anyhow!(error.message))));
        }
        Err(error) => findings.push(("provider", Err(error))),
    }
    match cluster {
        Ok(cluster) => {
            findings.push(("cluster", check_rights(node, cluster).await));
            findings.push(("kubelet API", check_certificates(node, cluster)));
        }
        Err(error) => findings.push(("cluster", Err(anyhow!("{error:#}")))),
    }
    findings
}

async fn check_rights(node: &NodeSpec, cluster: &Reached) -> Result<String> {
    let url = cluster.client.server();
    if matches!(node.endpoint.credentials, Credentials::Bootstrap { .. }) {
        return Ok(format!("{url}; no certificate was asked for"));
    }
    let (reviews, params) = (Api::all(cluster.client.kube().clone()), PostParams::default());
    let mut lacking = Vec::new();
    for (verb, group, path, namespace) in RIGHTS {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: Some(namespace.into()),
            name: (verb != "create" && resource != "pods").then(|| node.name.clone()),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        if !cluster.client.ask(reviews.create(&params, &review)).await?.status.is_some_and(|status| status.allowed) {
            lacking.push(format!("{verb} {path}"));
        }
    }
    ensure!(lacking.is_empty(), "this user may not {} at {url}; see docs/operations.md", lacking.join(", "));
    Ok(url)
}

/// The port is not tried: a running Davit holds it.
fn check_certificates(node: &NodeSpec, cluster: &Reached) -> Result<String> {
    let endpoint = &node.endpoint;
    let access = Access::new(&cluster.client, endpoint.client_ca.clone())?;
    Server::new(access, &node.name, endpoint.ip.unwrap_or([127, 0, 0, 1].into()), endpoint.certificate.clone())?;
    Ok("certificates".into())
}
