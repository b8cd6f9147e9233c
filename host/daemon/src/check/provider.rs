//! Trying a node's provider: its component, settings, grants, capacity and backend.

use anyhow::anyhow;
use davit_config::NodeSpec;
use davit_backend::Backend;
use davit_registry::Loader;
use davit_sandbox::Context;

use super::finding::Finding;
use crate::capacity;
use crate::node::require_workloads;

pub async fn check(node: &NodeSpec, loader: &Loader, cluster_id: String) -> Vec<Finding> {
    let context = Context { cluster: cluster_id, node: node.name.clone(), ..Context::default() };
    let opened = loader.open(&mut node.provider.clone(), context).await;
    let provider = match opened.and_then(|provider| require_workloads(&provider).map(|()| provider)) {
        Ok(provider) => provider,
        Err(error) => return vec![Finding::of("provider", Err(error))],
    };
    let info = provider.current();
    let (name, version, digest) = (&info.description.name, &info.description.version, &info.digest);
    let loaded = format!("{name} {version}, sha256 {digest:.12}, with its settings and grants");
    let mut findings = vec![Finding::of("provider", Ok(loaded))];
    for mistake in capacity::mistakes(node.capacity(), &info) {
        findings.push(Finding::failure("capacity", mistake));
    }

    let runtime = provider.check().await.map(|health| health.runtime);
    findings.push(Finding::of("backend", runtime.map_err(|error| anyhow!(error.message))));
    findings
}
