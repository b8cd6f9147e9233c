//! `davit check`: tries all that `davit run` would need, and changes nothing.

use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use davit_api::{Access, Server};
use davit_sandbox::Context;
use futures::StreamExt;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::{Api, PostParams};

use crate::cluster::{Credentials, ask};
use crate::config::{Args, NodeSpec};
use crate::output;
use crate::provider::Loader;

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
    client: kube::Client,
    config: kube::Config,
    id: String,
}

/// What was tried, and how it went.
type Finding = (&'static str, Result<String>);

pub async fn run(args: Args) -> Result<ExitCode> {
    let config = args.load()?;
    let loader = Loader::new(config.process.cache_dir, config.process.budget)?;
    let mut clusters = HashMap::new();
    for node in &config.nodes {
        let credentials = &node.endpoint.credentials;
        if !clusters.contains_key(credentials) {
            clusters.insert(credentials, reach(credentials).await);
        }
    }
    let checks = config.nodes.iter().map(|node| check(node, &loader, &clusters[&node.endpoint.credentials]));
    let mut results = futures::stream::iter(checks).buffered(AT_ONCE).zip(futures::stream::iter(&config.nodes));
    let mut failures = 0;
    while let Some((findings, node)) = results.next().await {
        let origin = node.origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default();
        output::print(&format!("node {}{origin}\n", node.name))?;
        failures += show(findings)?;
    }
    for mut spec in config.autoscalers {
        output::print(&format!("autoscaler {}\n", spec.name))?;
        let listed = async {
            let (_, provider) = spec.open(&loader).await?;
            let listing = davit_model::NodeGroups::groups(&*provider).await.map_err(|error| anyhow!(error.message))?;
            Ok(format!("{} listed", listing.groups.len()))
        };
        failures += show(vec![("node groups", listed.await)])?;
    }
    ensure!(failures == 0, "{failures} check(s) failed");
    output::print(&format!("{} node(s) checked, and nothing changed\n", config.nodes.len()))?;
    Ok(ExitCode::SUCCESS)
}

/// Returns how many failed.
fn show(findings: Vec<Finding>) -> Result<usize> {
    let mut failures = 0;
    for (subject, outcome) in findings {
        failures += usize::from(outcome.is_err());
        let (verdict, text) = outcome.map_or_else(|error| ("FAIL", format!("{error:#}")), |text| ("ok", text));
        let lines: Vec<_> = text.lines().map(output::one_line).collect();
        output::print(&format!("  {verdict:4}  {subject:11}  {}\n", lines.join("\n        ")))?;
    }
    Ok(failures)
}

async fn reach(credentials: &Credentials) -> Result<Reached> {
    let config = credentials.read().await?;
    let client = kube::Client::try_from(config.clone())?;
    let id = match credentials {
        // The token may ask for a certificate and nothing else, and asking would be a change.
        Credentials::Bootstrap { .. } => ask(&config, client.apiserver_version()).await.map(|_| String::new())?,
        _ => ask(&config, davit_kubelet::cluster_id(&client)).await?,
    };
    Ok(Reached { client, config, id })
}

async fn check(node: &NodeSpec, loader: &Loader, cluster: &Result<Reached>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let id = node.endpoint.cluster_id.clone().or_else(|| Some(cluster.as_ref().ok()?.id.clone()));
    let context = Context { cluster: id.unwrap_or_default(), node: node.name.clone(), ..Context::default() };
    let opened = loader.open(&mut node.provider.clone(), context).await;
    match opened.and_then(|provider| crate::run::require_workloads(&provider).map(|()| provider)) {
        Ok(provider) => {
            let info = provider.current();
            let (name, version, digest) = (&info.description.name, &info.description.version, &info.digest);
            findings
                .push(("provider", Ok(format!("{name} {version}, sha256 {digest:.12}, with its settings and grants"))));
            let health = davit_model::Backend::check(&*provider).await;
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
    let url = &cluster.config.cluster_url;
    if matches!(node.endpoint.credentials, Credentials::Bootstrap { .. }) {
        return Ok(format!("{url}; no certificate was asked for"));
    }
    let (reviews, params) = (Api::all(cluster.client.clone()), PostParams::default());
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
        if !ask(&cluster.config, reviews.create(&params, &review)).await?.status.is_some_and(|status| status.allowed) {
            lacking.push(format!("{verb} {path}"));
        }
    }
    ensure!(lacking.is_empty(), "this user may not {} at {url}; see docs/operations.md", lacking.join(", "));
    Ok(url.to_string())
}

/// The port is not tried: a running Davit holds it.
fn check_certificates(node: &NodeSpec, cluster: &Reached) -> Result<String> {
    let endpoint = &node.endpoint;
    let access = Access::new(cluster.client.clone(), &cluster.config, endpoint.client_ca.clone())?;
    Server::new(access, &node.name, endpoint.ip.unwrap_or([127, 0, 0, 1].into()), endpoint.certificate.clone())?;
    Ok("certificates".into())
}
