//! Trying a node's provider: its component, settings, grants, capacity and backend.

use davit_backend::Backend;
use davit_config::NodeSpec;
use davit_kubelet::{Network, require_network_support};
use davit_registry::Loader;
use davit_sandbox::{Context, Provider, missing_pod_networks_message};

use super::finding::Finding;
use crate::capacity;
use crate::node::require_workloads;

pub async fn check(node: &NodeSpec, loader: &Loader, cluster_id: String) -> Vec<Finding> {
    let expects_bridge = node.network() == Network::Bridge;
    let expects_tunnel = node.tunnel().map(|tunnel| tunnel.address.to_string());
    let context =
        Context { cluster: cluster_id, node: node.name.clone(), expects_bridge, expects_tunnel, ..Context::default() };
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
    if let Err(error) = require_network_support(node.network(), &info) {
        findings.push(Finding::of("network", Err(error)));
    }
    findings.extend(check_backend(&provider).await);
    findings
}

async fn check_backend(provider: &Provider) -> Vec<Finding> {
    let usable = async { Ok::<_, davit_model::Error>((provider.check().await?, provider.preflight().await?)) };
    let (health, warnings) = match usable.await {
        Ok(answers) => answers,
        Err(error) => return vec![Finding::failure("backend", error.message)],
    };
    let mut findings = vec![Finding::of("backend", Ok(health.runtime))];
    findings.extend(warnings.into_iter().map(|warning| Finding::warning("backend", warning)));
    let missing = provider.missing_pod_networks();
    if !missing.is_empty() {
        let message = missing_pod_networks_message(&provider.current().description.name, &missing);
        findings.push(Finding::failure("grants", message));
    }
    findings
}
