//! Keeps the Node object in existence and true.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use davit_model::{PodNetwork, ProviderInfo};
use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::health::Checked;
use super::object::Wanted;
use super::{Node, View};
use crate::cluster::{describe, status_code, timely};
use crate::watching::watch_one;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Bounds the writes if someone else keeps undoing them.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
/// How long the first status waits for the backend's first answer. A restart must not flash NotReady.
const FIRST_CHECK_WITHIN: Duration = Duration::from_secs(10);

struct Registration<'a> {
    node: &'a Node,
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
    node: &Node,
    mut providers: watch::Receiver<Arc<ProviderInfo>>,
    mut checks: watch::Receiver<Checked>,
) -> anyhow::Result<()> {
    let api = Api::<core::Node>::all(node.cluster.client.clone());
    let (mut changes, mut configs) = (watch_one(api.clone(), &node.name), node.config.subscribe());
    let mut registration =
        Registration { node, api, stored: None, heartbeat_at: Instant::now(), introduced: None, refused_taints: None };
    let mut serving = providers.borrow().clone();
    // Past this the Node says that the provider has not answered.
    let _ = timeout(FIRST_CHECK_WITHIN, checks.changed()).await;
    loop {
        let (config, provider) = (configs.borrow_and_update().clone(), providers.borrow_and_update().clone());
        let checked = checks.borrow_and_update().clone();
        announce_swap(node, &serving, &provider);
        serving = provider.clone();
        node.until_holds_lease().await;
        let wanted = Wanted { config: &config, provider: &provider, checked: &checked };
        let wake = match Box::pin(registration.reconcile(&wanted)).await {
            Ok(()) => registration.heartbeat_at,
            Err(error) => {
                let (code, message) =
                    (status_code(&error), format!("cannot register Node {}: {}", node.name, describe(&error)));
                if registration.introduced.is_none() && matches!(code, Some(401 | 403 | 422)) {
                    bail!("{message}; check the node's name, labels and taints, and that this identity may create it");
                }
                if !matches!(code, Some(404 | 409)) {
                    node.note_error(message);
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
        }
    }
}

fn announce_swap(node: &Node, old: &ProviderInfo, new: &ProviderInfo) {
    let label = |info: &ProviderInfo| {
        format!("{} {} (sha256 {})", info.description.name, info.description.version, info.digest)
    };
    if old.digest != new.digest {
        node.record_node_event(false, "ProviderSwapped", &format!("Provider {} replaced {}", label(new), label(old)));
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

    async fn reconcile(&mut self, wanted: &Wanted<'_>) -> kube::Result<()> {
        let (name, params) = (self.node.name.as_str(), PatchParams::default());
        let mut stored = match self.stored.take() {
            Some(stored) => stored,
            None => match timely(self.api.get_opt(name)).await? {
                Some(stored) => stored,
                None => timely(self.api.create(&PostParams::default(), &wanted.node())).await?,
            },
        };
        if let Some(patch) =
            wanted.taints_patch(&stored).filter(|_| self.refused_taints.as_ref() != Some(&wanted.config.taints))
        {
            match timely(self.api.patch(name, &params, &Patch::Merge(patch))).await {
                Err(error) if matches!(status_code(&error), Some(403 | 422)) => {
                    self.refused_taints = Some(wanted.config.taints.clone());
                    self.node.note_error(format!(
                        "cannot change the Node's taints: {}; use kubectl taint",
                        describe(&error)
                    ));
                }
                patched => stored = patched?,
            }
        }
        if let Some(patch) = wanted.metadata_patch(&stored) {
            match timely(self.api.patch(name, &params, &Patch::Merge(patch))).await {
                // A bad label must not keep the status from being written.
                Err(error) if matches!(status_code(&error), Some(403 | 422)) => {
                    self.node.note_error(format!("cannot change the Node's labels: {}", describe(&error)));
                }
                patched => stored = patched?,
            }
        }
        if let Some(patch) =
            wanted.status_patch(&stored.status.clone().unwrap_or_default(), Instant::now() >= self.heartbeat_at)
        {
            stored = timely(self.api.patch_status(name, &params, &Patch::Strategic(patch))).await?;
            self.heartbeat_at = Instant::now() + HEARTBEAT_EVERY;
        }
        if self.introduced != stored.metadata.uid {
            // Manifests written for virtual-kubelet select this label, which a node's own identity may not set.
            let role = Patch::Merge(json!({"metadata": {"labels": {"kubernetes.io/role": "agent"}}}));
            if !stored.labels().contains_key("kubernetes.io/role") {
                stored = timely(self.api.patch(name, &params, &role)).await.unwrap_or(stored);
            }
            self.introduced.clone_from(&stored.metadata.uid);
            self.node.record_node_event(false, "Starting", "Starting kubelet.");
        }
        stored.metadata.managed_fields = None;
        self.publish_view(wanted, &stored);
        self.stored = Some(stored);
        Ok(())
    }

    fn publish_view(&self, wanted: &Wanted<'_>, stored: &core::Node) {
        let (ready, message) = wanted.readiness();
        let networks = wanted.checked.health.as_ref().map(|health| health.pod_networks.as_slice()).unwrap_or_default();
        let taints = stored.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
        let cordoned = stored.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        let before = self.node.view.send_replace(Arc::new(View {
            uid: stored.metadata.uid.clone(),
            labels: stored.labels().clone(),
            taints,
            cordoned,
            allocatable: wanted.known_capacity(),
            network: PodNetwork::new(networks),
            ready,
            message: message.clone(),
        }));
        let announce = |reason: &str| {
            self.node.record_node_event(false, reason, &format!("Node {} status is now: {reason}", self.node.name));
        };
        if before.uid.is_none() || before.ready != ready {
            tracing::info!("the node is {}", if ready { "Ready".into() } else { format!("NotReady: {message}") });
            announce(if ready { "NodeReady" } else { "NodeNotReady" });
        }
        if before.cordoned != cordoned {
            announce(if cordoned { "NodeNotSchedulable" } else { "NodeSchedulable" });
        }
    }
}
