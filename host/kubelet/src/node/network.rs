//! Keeps the node's pod network working, where Davit provides it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, ensure};
use davit_lifecycle::Event;
use davit_model::ProviderInfo;
use davit_network::tunnel::{Tunnel, TunnelPlan, TunnelSettings};
use davit_network::{Bridge, PodRanges};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::config::{Network, NodeConfig};
use crate::context::{NetworkState, NodeContext};

const REPAIR_EVERY: Duration = Duration::from_secs(10);
/// A tunnel's port and device may be held for a moment more by the node's last owner.
const RETRY_TUNNEL_AFTER: Duration = Duration::from_secs(1);

/// A wildcard does not count, since a component that is older than the feature may declare one.
pub fn require_network_support(network: Network, provider: &ProviderInfo) -> Result<()> {
    let (place, features): (_, &[_]) = match network {
        Network::Backend => return Ok(()),
        Network::Bridge => ("on a bridge", &["network.bridge"]),
        Network::Tunnel => ("behind a tunnel", &["network.tun", "network.wrap"]),
    };
    ensure!(
        provider.profile.features.iter().any(|feature| features.contains(&feature.as_str())),
        "provider {} cannot put pods {place}; use network `backend`, or a provider with feature `{}`",
        provider.description.name,
        features.join("` or `")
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
        let state = Box::pin(keep(node, &config, &provider, &view.pod_cidrs)).await;
        let pause = if state.is_err() && config.tunnel.is_some() { RETRY_TUNNEL_AFTER } else { REPAIR_EVERY };
        publish(node, state.unwrap_or_else(|error| NetworkState::Unavailable(format!("{error:#}"))));
        tokio::select! {
            () = sleep(pause) => {}
            Ok(()) = configs.changed() => {}
            Ok(()) = providers.changed() => {}
            true = async { views.wait_for(|now| now.pod_cidrs != view.pod_cidrs).await.is_ok() } => {}
        }
    }
}

async fn keep(
    node: &NodeContext,
    config: &NodeConfig,
    provider: &ProviderInfo,
    pod_cidrs: &[String],
) -> Result<NetworkState> {
    require_network_support(config.network, provider)?;
    let ranges = PodRanges::new(pod_cidrs, &config.cluster_cidr)?;
    match &config.tunnel {
        Some(settings) => keep_tunnel(node, config, settings, ranges).await.map(NetworkState::Tunnel),
        None => keep_bridge(node, ranges).await.map(NetworkState::Bridge),
    }
}

async fn keep_tunnel(
    node: &NodeContext,
    config: &NodeConfig,
    settings: &TunnelSettings,
    ranges: PodRanges,
) -> Result<Arc<Tunnel>> {
    let api_service = node.cluster.services.cluster_ip("default", "kubernetes").await.map_err(Error::msg)?;
    let plan = TunnelPlan::new(&node.name, config.ip, settings, &ranges, api_service.and_then(|ip| ip.parse().ok()))?;
    let present = node.network.borrow().tunnel();
    match present {
        Some(tunnel) if *tunnel.plan() == plan => return tunnel.repair().await.map(|()| tunnel),
        Some(outdated) => outdated.close().await,
        None => {}
    }
    let tunnel = Tunnel::start(plan, node.roster.clone()).await?;
    report(node, davit_network::diagnose_tunnel(Some(&ranges)).await);
    Ok(Arc::new(tunnel))
}

async fn keep_bridge(node: &NodeContext, ranges: PodRanges) -> Result<Arc<Bridge>> {
    let present = node.network.borrow().bridge().filter(|bridge| *bridge.ranges() == ranges);
    if let Some(bridge) = present {
        bridge.repair().await?;
        return Ok(bridge);
    }
    let bridge = Bridge::set_up(ranges).await?;
    report(node, davit_network::diagnose(Some(bridge.ranges())).await);
    Ok(Arc::new(bridge))
}

fn report(node: &NodeContext, problems: Vec<String>) {
    for problem in problems {
        node.errors.note(problem.clone());
        node.record_node_event(Event::warning("NetworkMisconfigured", problem));
    }
}

fn publish(node: &NodeContext, state: NetworkState) {
    if *node.network.borrow() == state {
        return;
    }
    match &state {
        NetworkState::Unavailable(why) => node.errors.note(format!("only pods on the host's network can start: {why}")),
        NetworkState::Bridge(bridge) => {
            let PodRanges { node, cluster } = bridge.ranges();
            tracing::info!(pod_cidrs = ?node, cluster_cidr = ?cluster, "the pod network is ready");
        }
        NetworkState::Tunnel(tunnel) => {
            let plan = tunnel.plan();
            tracing::info!(pod_cidr = %plan.range, address = %plan.settings.address, routes = ?plan.routes(), "the tunnel is open");
        }
        NetworkState::Starting | NetworkState::Backend => {}
    }
    // It may have lost its firewall, so it must not stay open until its last holder lets go.
    if let Some(replaced) = node.network.send_replace(state).tunnel() {
        replaced.stop();
    }
    // Those that wait for the network try again at once.
    for handle in node.pods.all() {
        handle.send(|inbox| inbox.sources_changed = true);
    }
}
