//! Keeps the node's pod network working, where Davit provides it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use davit_lifecycle::Event;
use davit_model::ProviderInfo;
use davit_network::{Bridge, PodRanges};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::config::{Network, NodeConfig};
use crate::context::{NetworkState, NodeContext};

const REPAIR_EVERY: Duration = Duration::from_secs(10);
const BRIDGE_FEATURE: &str = "network.bridge";

/// A wildcard does not count, since a component that is older than the feature may declare one.
pub fn require_bridge_support(provider: &ProviderInfo) -> Result<()> {
    ensure!(
        provider.profile.features.iter().any(|feature| feature == BRIDGE_FEATURE),
        "provider {} cannot put pods on a bridge; use network `backend`, or a provider with feature `{BRIDGE_FEATURE}`",
        provider.description.name
    );
    Ok(())
}

pub(super) async fn run(node: &NodeContext, mut providers: watch::Receiver<Arc<ProviderInfo>>) {
    let (mut configs, mut views) = (node.config.subscribe(), node.view.subscribe());
    loop {
        let (config, provider) = (configs.borrow_and_update().clone(), providers.borrow_and_update().clone());
        if config.network == Network::Backend {
            publish(node, NetworkState::Backend);
            // The sender is a field of `node`, so the channel cannot close.
            let _ = configs.changed().await;
            continue;
        }
        let Ok(view) = views.wait_for(|view| view.uid.is_some()).await.map(|view| view.clone()) else { return };
        let state = match Box::pin(keep_bridge(node, &config, &provider, &view.pod_cidrs)).await {
            Ok(bridge) => NetworkState::Ready(bridge),
            Err(error) => NetworkState::Unavailable(format!("{error:#}")),
        };
        publish(node, state);
        tokio::select! {
            () = sleep(REPAIR_EVERY) => {}
            Ok(()) = configs.changed() => {}
            Ok(()) = providers.changed() => {}
            true = async { views.wait_for(|now| now.pod_cidrs != view.pod_cidrs).await.is_ok() } => {}
        }
    }
}

async fn keep_bridge(
    node: &NodeContext,
    config: &NodeConfig,
    provider: &ProviderInfo,
    pod_cidrs: &[String],
) -> Result<Arc<Bridge>> {
    require_bridge_support(provider)?;
    let ranges = PodRanges::new(pod_cidrs, &config.cluster_cidr)?;
    let present = node.network.borrow().bridge().filter(|bridge| *bridge.ranges() == ranges);
    if let Some(bridge) = present {
        bridge.repair().await?;
        return Ok(bridge);
    }
    let bridge = Bridge::set_up(ranges).await?;
    for problem in davit_network::diagnose(Some(bridge.ranges())).await {
        node.errors.note(problem.clone());
        node.record_node_event(Event::warning("NetworkMisconfigured", problem));
    }
    Ok(Arc::new(bridge))
}

fn publish(node: &NodeContext, state: NetworkState) {
    if *node.network.borrow() == state {
        return;
    }
    match &state {
        NetworkState::Unavailable(why) => node.errors.note(format!("only pods on the host's network can start: {why}")),
        NetworkState::Ready(bridge) => {
            let PodRanges { node, cluster } = bridge.ranges();
            tracing::info!(pod_cidrs = ?node, cluster_cidr = ?cluster, "the pod network is ready");
        }
        NetworkState::Starting | NetworkState::Backend => {}
    }
    node.network.send_replace(state);
    // Those that wait for the network try again at once.
    for handle in node.pods.all() {
        handle.send(|inbox| inbox.sources_changed = true);
    }
}
