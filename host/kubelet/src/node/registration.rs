//! Keeps the Node object in existence and true.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use davit_lifecycle::Event;
use davit_model::{PodNetwork, ProviderInfo};
use davit_network::PodRanges;
use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::desired::DesiredNode;
use super::health::BackendHealth;
use crate::config::Network;
use crate::context::{NodeContext, NodeView, Readiness};
use crate::requests::{describe, status_code, with_timeout};
use crate::watching::states_of;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Bounds the writes if someone else keeps undoing them.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
/// How long the first status waits for the backend's first answer. A restart must not flash NotReady.
const FIRST_CHECK_WITHIN: Duration = Duration::from_secs(10);

struct Registration<'a> {
    node: &'a NodeContext,
    api: Api<core::Node>,
    stored: Option<core::Node>,
    heartbeat_at: Instant,
    /// The UID for which the one-off requests have been made.
    introduced: Option<String>,
    /// The taints that were refused, and are not asked for again.
    refused_taints: Option<Vec<core::Taint>>,
}

/// Returns only if the API server refuses to register the Node.
pub(super) async fn run(
    node: &NodeContext,
    mut providers: watch::Receiver<Arc<ProviderInfo>>,
    mut checks: watch::Receiver<BackendHealth>,
) -> anyhow::Result<()> {
    let api = Api::<core::Node>::all(node.cluster.client.clone());
    let (mut changes, mut configs) = (states_of(node.cluster.nodes.of(&node.name)), node.config.subscribe());
    let mut registration =
        Registration { node, api, stored: None, heartbeat_at: Instant::now(), introduced: None, refused_taints: None };
    let (mut networks, mut pressures) = (node.network.subscribe(), node.pressure.subscribe());
    let mut serving = providers.borrow().clone();
    // Past this the Node says that the provider has not answered.
    let _ = timeout(FIRST_CHECK_WITHIN, checks.changed()).await;
    loop {
        let (config, provider) = (configs.borrow_and_update().clone(), providers.borrow_and_update().clone());
        let (health, network) = (checks.borrow_and_update().clone(), networks.borrow_and_update().clone());
        announce_swap(node, &serving, &provider);
        serving = provider.clone();
        node.until_holds_lease().await;
        let pressure = *pressures.borrow_and_update();
        let wanted = DesiredNode { config: &config, provider: &provider, health: &health, network: &network, pressure };
        let wake = match Box::pin(registration.reconcile(&wanted)).await {
            Ok(()) => registration.heartbeat_at,
            Err(error) => {
                let (code, message) =
                    (status_code(&error), format!("cannot register Node {}: {}", node.name, describe(&error)));
                if registration.introduced.is_none() && matches!(code, Some(401 | 403 | 422)) {
                    bail!("{message}; check the node's name, labels and taints, and that this identity may create it");
                }
                if !matches!(code, Some(404 | 409)) {
                    node.errors.note(message);
                    sleep(RETRY_AFTER).await;
                }
                registration.stored = None;
                Instant::now()
            }
        };
        sleep(LEAST_PAUSE).await;
        tokio::select! {
            () = sleep_until(wake) => {}
            Some(change) = changes.next() => registration.watched(change),
            Ok(()) = configs.changed() => {}
            Ok(()) = providers.changed() => {}
            Ok(()) = checks.changed() => {}
            Ok(()) = networks.changed() => {}
            Ok(()) = pressures.changed() => {}
        }
    }
}

fn announce_swap(node: &NodeContext, old: &ProviderInfo, new: &ProviderInfo) {
    let label = |info: &ProviderInfo| {
        format!("{} {} (sha256 {})", info.description.name, info.description.version, info.digest)
    };
    if old.digest != new.digest {
        let message = format!("Provider {} replaced {}", label(new), label(old));
        node.record_node_event(Event::normal("ProviderSwapped", message));
    }
}

impl Registration<'_> {
    fn watched(&mut self, change: Result<Option<core::Node>, String>) {
        let version = |node: &core::Node| node.metadata.resource_version.as_ref()?.parse::<u128>().ok();
        match change {
            // The echo of an earlier write must not be mistaken for its undoing.
            Ok(Some(seen)) if version(&seen).is_some() && version(&seen) < self.stored.as_ref().and_then(version) => {}
            Ok(seen) => self.stored = seen,
            Err(error) => tracing::debug!("watching the Node: {error}"),
        }
    }

    async fn reconcile(&mut self, wanted: &DesiredNode<'_>) -> kube::Result<()> {
        let mut stored = match self.stored.take() {
            Some(stored) => stored,
            None => self.find_or_create(wanted).await?,
        };
        self.update_taints(wanted, &mut stored).await?;
        self.update_labels(wanted, &mut stored).await?;
        let status = stored.status.clone().unwrap_or_default();
        if let Some(patch) = wanted.status_patch(&stored, Instant::now() >= self.heartbeat_at) {
            let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
            stored = with_timeout(self.api.patch_status(&self.node.name, &params, &patch)).await?;
            self.heartbeat_at = Instant::now() + HEARTBEAT_EVERY;
        }
        if self.introduced != stored.metadata.uid {
            self.introduce(&mut stored).await;
        }
        stored.metadata.managed_fields = None;
        self.publish_view(wanted, &stored, wanted.readiness(&status));
        self.stored = Some(stored);
        Ok(())
    }

    async fn find_or_create(&self, wanted: &DesiredNode<'_>) -> kube::Result<core::Node> {
        match with_timeout(self.api.get_opt(&self.node.name)).await? {
            Some(stored) => Ok(stored),
            None => with_timeout(self.api.create(&PostParams::default(), &wanted.node())).await,
        }
    }

    async fn merge(&self, patch: serde_json::Value) -> kube::Result<core::Node> {
        with_timeout(self.api.patch(&self.node.name, &PatchParams::default(), &Patch::Merge(patch))).await
    }

    async fn update_taints(&mut self, wanted: &DesiredNode<'_>, stored: &mut core::Node) -> kube::Result<()> {
        let taints = wanted.taints(stored);
        let were_refused = self.refused_taints.as_ref() == Some(&taints);
        let Some(patch) = wanted.taints_patch(stored).filter(|_| !were_refused) else { return Ok(()) };
        match self.merge(patch).await {
            Err(error) if matches!(status_code(&error), Some(403 | 422)) => {
                self.refused_taints = Some(taints);
                let why = describe(&error);
                self.node.errors.note(format!("cannot change the Node's taints: {why}; use kubectl taint"));
            }
            patched => *stored = patched?,
        }
        Ok(())
    }

    async fn update_labels(&self, wanted: &DesiredNode<'_>, stored: &mut core::Node) -> kube::Result<()> {
        let Some(patch) = wanted.metadata_patch(stored) else { return Ok(()) };
        match self.merge(patch).await {
            // A bad label must not keep the status from being written.
            Err(error) if matches!(status_code(&error), Some(403 | 422)) => {
                self.node.errors.note(format!("cannot change the Node's labels: {}", describe(&error)));
            }
            patched => *stored = patched?,
        }
        Ok(())
    }

    async fn introduce(&mut self, stored: &mut core::Node) {
        // Manifests written for virtual-kubelet select this label, which a node's own identity may not set.
        if !stored.labels().contains_key("kubernetes.io/role")
            && let Ok(labelled) = self.merge(json!({"metadata": {"labels": {"kubernetes.io/role": "agent"}}})).await
        {
            *stored = labelled;
        }
        self.introduced.clone_from(&stored.metadata.uid);
        self.node.record_node_event(Event::normal("Starting", "Starting kubelet."));
    }

    fn publish_view(&self, wanted: &DesiredNode<'_>, stored: &core::Node, readiness: Readiness) {
        let pod_cidrs = stored.spec.as_ref().and_then(|spec| spec.pod_cidrs.clone()).unwrap_or_default();
        let in_use = (wanted.config.network != Network::Backend).then_some(&pod_cidrs);
        let fit = in_use.and_then(|cidrs| PodRanges::new(cidrs, &[]).ok());
        let pod_ranges: Vec<_> = fit.iter().flat_map(|ranges| &ranges.node).map(ToString::to_string).collect();
        let granted = wanted.health.last_good.iter().flat_map(|health| &health.pod_networks);
        let networks: Vec<_> = granted.chain(&pod_ranges).cloned().collect();
        let advertised = wanted.advertised_by_others(stored);
        let view = Arc::new(NodeView {
            uid: stored.metadata.uid.clone(),
            labels: stored.labels().clone(),
            taints: stored.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default(),
            cordoned: stored.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
            advertised: advertised.keys().cloned().collect(),
            allocatable: wanted.allocatable(wanted.known_capacity()).into_iter().chain(advertised).collect(),
            pod_cidrs,
            pod_ranges,
            network: PodNetwork::new(&networks),
            readiness,
            pressure: stored.status.as_ref().map(|status| wanted.pressure(status)).unwrap_or_default(),
        });
        let before = self.node.view.send_replace(view.clone());
        if discriminant(&before.readiness) != discriminant(&view.readiness) {
            self.announce_readiness(&view.readiness);
        }
        if before.pressure.memory != view.pressure.memory {
            self.announce_status(if view.pressure.memory {
                "NodeHasInsufficientMemory"
            } else {
                "NodeHasSufficientMemory"
            });
        }
        if before.pressure.disk != view.pressure.disk {
            self.announce_status(if view.pressure.disk { "NodeHasDiskPressure" } else { "NodeHasNoDiskPressure" });
        }
        if before.cordoned != view.cordoned {
            self.announce_status(if view.cordoned { "NodeNotSchedulable" } else { "NodeSchedulable" });
        }
    }

    fn announce_readiness(&self, readiness: &Readiness) {
        match readiness {
            Readiness::Starting => {}
            Readiness::Ready => {
                tracing::info!("the node is Ready");
                self.announce_status("NodeReady");
            }
            Readiness::Closed(fault) => {
                let message = format!("keeps its pods and takes no new ones: {fault}");
                tracing::warn!("the node {message}");
                let message = format!("Node {} {message}", self.node.name);
                self.node.record_node_event(Event::warning("BackendUnavailable", message));
            }
            Readiness::NotReady(fault) => {
                tracing::info!("the node is NotReady: {fault}");
                self.announce_status("NodeNotReady");
            }
        }
    }

    fn announce_status(&self, reason: &str) {
        self.node.record_node_event(Event::normal(reason, format!("Node {} status is now: {reason}", self.node.name)));
    }
}
