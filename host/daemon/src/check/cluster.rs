//! Trying a node's cluster: its credential, its rights and its certificates.

use anyhow::{Result, ensure};
use davit_api::{Access, Server};
use davit_config::NodeSpec;
use davit_config::cluster::Credentials;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, PostParams};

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

pub struct ReachedCluster {
    pub client: davit_kubeconfig::Client,
    pub id: String,
}

impl ReachedCluster {
    /// None if this user may not read it, as a node or a bootstrap token may not read much.
    pub async fn read<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
        let read = async {
            match request.await {
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
                answer => answer.map(Some),
            }
        };
        self.client.ask(read).await
    }
}

pub async fn reach(credentials: &Credentials) -> Result<ReachedCluster> {
    let client = credentials.sign_in().await?;
    let id = match credentials {
        // The token may ask for a certificate and nothing else, and asking would be a change.
        Credentials::Bootstrap { .. } => client.ask(client.kube().apiserver_version()).await.map(|_| String::new())?,
        _ => client.ask(davit_kubelet::cluster_id(client.kube())).await?,
    };
    Ok(ReachedCluster { client, id })
}

pub async fn check_rights(node: &NodeSpec, cluster: &ReachedCluster) -> Result<String> {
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
pub fn check_certificates(node: &NodeSpec, cluster: &ReachedCluster) -> Result<String> {
    let endpoint = &node.endpoint;
    let access = Access::new(&cluster.client, endpoint.client_ca.clone())?;
    Server::new(access, &node.name, endpoint.ip.unwrap_or([127, 0, 0, 1].into()), endpoint.certificate.clone())?;
    Ok("certificates".into())
}

/// Those of the node's `namespaces` that this user may read. Fails if one of them does not exist.
pub async fn read_namespaces(node: &NodeSpec, cluster: &ReachedCluster) -> Result<Vec<Namespace>> {
    let api = Api::<Namespace>::all(cluster.client.kube().clone());
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for name in node.namespaces().unwrap_or_default() {
        match cluster.read(api.get_opt(name)).await? {
            Some(Some(namespace)) => found.push(namespace),
            Some(None) => missing.push(name.as_str()),
            None => {}
        }
    }
    ensure!(
        missing.is_empty(),
        "the cluster has no namespace {}; create it, or correct the node's `namespaces`",
        missing.join(", ")
    );
    Ok(found)
}
