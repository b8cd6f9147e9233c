//! What the Node object should say, and the patches that get it there.

use std::collections::{BTreeMap, BTreeSet};

use davit_lifecycle::pressure::{Pressure, Threshold};
use davit_lifecycle::{amounts, supports, to_quantity};
use davit_model::{ErrorKind, ProviderInfo};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    self as core, DaemonEndpoint, NodeAddress, NodeCondition, NodeDaemonEndpoints, NodeFeatures, NodeSpec, NodeStatus,
    NodeSystemInfo, Taint,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::health::BackendHealth;
use crate::config::{BackendOutage, Network, NodeConfig};
use crate::context::{NetworkState, Readiness};

/// The labels, taints and extended resources that come from the configuration or the provider, so that one which is
/// withdrawn can be told from someone else's.
const MANAGED_LABELS: &str = "davit.dev/labels";
const MANAGED_TAINTS: &str = "davit.dev/taints";
const MANAGED_RESOURCES: &str = "davit.dev/resources";
const DEFAULT_CAPACITY: [(&str, u64); 4] =
    [("cpu", 20_000), ("memory", 100 << 30), ("ephemeral-storage", 100 << 30), ("pods", 110)];
const KUBELET_VERSION: &str = concat!("v1.34.3-davit.", env!("CARGO_PKG_VERSION"));

pub(super) struct DesiredNode<'a> {
    pub config: &'a NodeConfig,
    pub provider: &'a ProviderInfo,
    pub health: &'a BackendHealth,
    pub network: &'a NetworkState,
    pub pressure: Option<Pressure>,
}

impl DesiredNode<'_> {
    pub fn node(&self) -> core::Node {
        let nothing = core::Node::default();
        let metadata = ObjectMeta {
            name: Some(self.config.name.clone()),
            labels: Some(self.labels(&nothing)),
            annotations: Some(self.annotations(&nothing)),
            ..ObjectMeta::default()
        };
        let spec = NodeSpec { taints: Some(self.taints(&nothing)), ..NodeSpec::default() };
        core::Node { metadata, spec: Some(spec), status: Some(self.status(&nothing)) }
    }

    pub fn readiness(&self, stored: &NodeStatus) -> Readiness {
        let provider = &self.provider.description.name;
        let fault = match (&self.health.failure, &self.health.last_good) {
            (Some(failure), _) => format!("provider {provider}: {}", failure.message),
            (None, None) => format!("provider {provider} has not yet answered"),
            (None, Some(_)) => return Readiness::Ready,
        };
        let is_only_full = self.health.failure.as_ref().is_some_and(|failure| failure.kind == ErrorKind::NoCapacity);
        // The stored condition covers a restart during the outage. A backend that has never worked is NotReady.
        let was_ready = stored.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status != "False");
        let has_worked = self.health.last_good.is_some() || was_ready;
        if is_only_full || has_worked && self.config.backend_outage == BackendOutage::StayReady {
            Readiness::Closed(fault)
        } else {
            Readiness::NotReady(fault)
        }
    }

    /// The figures that can be relied on.
    pub fn known_capacity(&self) -> BTreeMap<String, u64> {
        let mut capacity = BTreeMap::new();
        if let Some(health) = &self.health.last_good {
            capacity.extend(DEFAULT_CAPACITY.map(|(name, amount)| (name.to_owned(), amount)));
            capacity.extend(health.capacity.iter().cloned());
        }
        capacity.extend(self.config.capacity.clone());
        capacity
    }

    /// Less what must stay available. A figure of the operator's is what pods may have, and stays whole.
    pub fn allocatable(&self, mut capacity: BTreeMap<String, u64>) -> BTreeMap<String, u64> {
        for (name, amount) in &mut capacity {
            if self.provider.capabilities.measures_machine() && !self.config.capacity.contains_key(name) {
                *amount = amount.saturating_sub(Threshold::reserved(&self.config.eviction_hard, name, *amount));
            }
        }
        capacity
    }

    /// The stored conditions stand until the machine has been looked at, so that a restart does not clear them.
    pub fn pressure(&self, stored: &NodeStatus) -> Pressure {
        let shows = |kind| stored.conditions.iter().flatten().any(|it| it.type_ == kind && it.status == "True");
        self.pressure.unwrap_or_else(|| Pressure { memory: shows("MemoryPressure"), disk: shows("DiskPressure") })
    }

    /// The extended resources that someone else has patched into the Node's capacity.
    pub fn advertised_by_others(&self, stored: &core::Node) -> BTreeMap<String, u64> {
        let own = self.own_extended_resources(stored);
        stored_capacity(stored).into_iter().filter(|(name, _)| name.contains('/') && !own.contains(name)).collect()
    }

    /// One that is no longer configured stays Davit's until it has gone from the Node.
    fn own_extended_resources(&self, stored: &core::Node) -> BTreeSet<String> {
        let earlier = stored_capacity(stored).into_keys();
        let earlier = earlier.filter(|name| managed(stored, MANAGED_RESOURCES).any(|listed| listed == name));
        earlier.chain(self.known_capacity().into_keys()).filter(|name| name.contains('/')).collect()
    }

    fn architecture(&self) -> &str {
        let reported = self.health.last_good.as_ref().map(|health| health.architecture.as_str());
        reported.filter(|name| !name.is_empty()).unwrap_or(match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        })
    }

    /// The provider's labels, without those that someone else has set. Until it has answered, as after a restart
    /// during an outage, the Node keeps what it had.
    fn provided_labels(&self, stored: &core::Node) -> BTreeMap<String, String> {
        let is_ours = |key: &str| managed(stored, MANAGED_LABELS).any(|listed| listed == key);
        let mut labels: BTreeMap<_, _> = match &self.health.placement {
            Some(placement) => placement.labels.iter().cloned().collect(),
            None if self.provider.capabilities.placement => stored.labels().clone(),
            None => BTreeMap::new(),
        };
        labels.retain(|key, _| is_ours(key) || !stored.labels().contains_key(key));
        labels
    }

    /// The operator's taints, and the provider's that have other keys.
    pub fn taints(&self, stored: &core::Node) -> Vec<Taint> {
        let (ours, others): (Vec<_>, Vec<_>) = (stored.spec.iter().flat_map(|spec| spec.taints.iter().flatten()))
            .partition(|taint| managed(stored, MANAGED_TAINTS).any(|id| id == taint_id(taint)));
        let convert = |taint: &davit_model::Taint| Taint {
            key: taint.key.clone(),
            value: Some(taint.value.clone()).filter(|value| !value.is_empty()),
            effect: taint.effect.clone(),
            time_added: None,
        };
        let mut provided: Vec<_> = match &self.health.placement {
            Some(placement) => placement.taints.iter().map(convert).collect(),
            None if self.provider.capabilities.placement => ours.into_iter().cloned().collect(),
            None => Vec::new(),
        };
        // A taint is written before it is listed as ours, so only one with another value must be someone else's.
        let overrides = |other: &Taint, taint: &Taint| taint_id(other) == taint_id(taint) && other.value != taint.value;
        provided.retain(|taint| !others.iter().any(|other| overrides(other, taint)));
        provided.retain(|taint| self.config.taints.iter().all(|configured| configured.key != taint.key));
        self.config.taints.iter().cloned().chain(provided).collect()
    }

    fn labels(&self, stored: &core::Node) -> BTreeMap<String, String> {
        let (name, os, architecture) = (self.config.name.as_str(), self.config.os(self.provider), self.architecture());
        let defaults = [
            ("kubernetes.io/hostname", name[..name.floor_char_boundary(63)].trim_end_matches(['-', '.'])),
            ("kubernetes.io/os", os),
            ("kubernetes.io/arch", architecture),
            ("beta.kubernetes.io/os", os),
            ("beta.kubernetes.io/arch", architecture),
            ("node.kubernetes.io/exclude-from-external-load-balancers", "true"),
            ("type", "virtual-kubelet"),
        ];
        let defaults = defaults.into_iter().map(|(key, value)| (key.into(), value.into()));
        self.provided_labels(stored).into_iter().chain(defaults).chain(self.config.labels.clone()).collect()
    }

    fn annotations(&self, stored: &core::Node) -> BTreeMap<String, String> {
        let labels: BTreeSet<_> =
            self.provided_labels(stored).into_keys().chain(self.config.labels.keys().cloned()).collect();
        let annotations = [
            ("davit.dev/provider", self.provider.description.name.clone()),
            ("davit.dev/provider-version", self.provider.description.version.clone()),
            ("davit.dev/provider-sha256", self.provider.digest.clone()),
            (MANAGED_LABELS, Vec::from_iter(labels).join(",")),
            (MANAGED_TAINTS, self.taints(stored).iter().map(taint_id).collect::<Vec<_>>().join(",")),
            (MANAGED_RESOURCES, Vec::from_iter(self.own_extended_resources(stored)).join(",")),
        ];
        annotations.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }

    pub fn metadata_patch(&self, stored: &core::Node) -> Option<Value> {
        let differing = |wanted: BTreeMap<String, String>, stored: &BTreeMap<String, String>| -> Map<String, Value> {
            wanted
                .into_iter()
                .filter(|(key, value)| stored.get(key) != Some(value))
                .map(|(key, value)| (key, value.into()))
                .collect()
        };
        let wanted = self.labels(stored);
        let dropped = managed(stored, MANAGED_LABELS).filter(|key| !wanted.contains_key(*key));
        let mut labels: Map<_, _> = dropped.map(|key| (key.to_owned(), Value::Null)).collect();
        labels.extend(differing(wanted, stored.labels()));
        let annotations = differing(self.annotations(stored), stored.annotations());
        (!labels.is_empty() || !annotations.is_empty())
            .then(|| json!({"metadata": {"labels": labels, "annotations": annotations}}))
    }

    /// Must be sent before `metadata_patch`, which forgets the taints that were configured before.
    pub fn taints_patch(&self, stored: &core::Node) -> Option<Value> {
        let stored_taints = stored.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let wanted = self.taints(stored);
        let configured = |taint: &Taint| wanted.iter().any(|wanted| taint_id(wanted) == taint_id(taint));
        let ours = |taint: &Taint| configured(taint) || managed(stored, MANAGED_TAINTS).any(|id| id == taint_id(taint));
        let value = |taint: &Taint| (taint_id(taint), taint.value.clone().unwrap_or_default());
        let present: BTreeMap<_, _> = stored_taints.clone().filter(|taint| ours(taint)).map(value).collect();
        if present == wanted.iter().map(value).collect() {
            return None;
        }
        let taints: Vec<_> = stored_taints.filter(|taint| !ours(taint)).chain(&wanted).collect();
        Some(json!({"metadata": {"resourceVersion": stored.metadata.resource_version}, "spec": {"taints": taints}}))
    }

    /// A strategic merge patch, which keeps others' conditions. None if only the heartbeat would change.
    pub fn status_patch(&self, node: &core::Node, heartbeat_due: bool) -> Option<Value> {
        let (wanted, stored) = (self.status(node), node.status.clone().unwrap_or_default());
        let essence = |condition: &NodeCondition| NodeCondition { last_heartbeat_time: None, ..condition.clone() };
        let stored_conditions: Vec<_> = stored.conditions.iter().flatten().map(essence).collect();
        let same = wanted.conditions.iter().flatten().all(|condition| stored_conditions.contains(&essence(condition)))
            && amounts(wanted.capacity.as_ref()) == amounts(stored.capacity.as_ref())
            && amounts(wanted.allocatable.as_ref()) == amounts(stored.allocatable.as_ref())
            && (&wanted.addresses, &wanted.daemon_endpoints, &wanted.node_info, &wanted.features)
                == (&stored.addresses, &stored.daemon_endpoints, &stored.node_info, &stored.features);
        if same && !heartbeat_due {
            return None;
        }
        let mut status = json!(wanted);
        status["features"] = json!(wanted.features);
        let replace = json!({"$patch": "replace"});
        status["addresses"].as_array_mut()?.push(replace);
        for (name, _) in [&stored.capacity, &stored.allocatable].into_iter().flatten().flatten() {
            for list in ["capacity", "allocatable"] {
                status[list].as_object_mut()?.entry(name).or_insert(Value::Null);
            }
        }
        // They may have changed since the Node was read, and only their owner may write them.
        let others = self.advertised_by_others(node);
        status["capacity"].as_object_mut()?.retain(|name, _| !others.contains_key(name));
        Some(json!({"status": status}))
    }

    /// Whether the network is unavailable, with the reason and the message.
    fn network_condition<'a>(&'a self, stored: &'a NodeStatus) -> (bool, &'a str, &'a str) {
        let earlier = stored.conditions.iter().flatten().find(|it| it.type_ == "NetworkUnavailable");
        match (self.config.network, self.network, earlier) {
            (Network::Backend, ..) => (false, "RouteCreated", "the backend provides the pod network"),
            // A restart must not taint the Node for the moment that it takes to look.
            (_, NetworkState::Starting, Some(NodeCondition { status, reason: Some(reason), message, .. })) => {
                (status == "True", reason, message.as_deref().unwrap_or_default())
            }
            (_, network, _) => match network.fault() {
                Some(why) => (true, "NetworkNotReady", why),
                None if self.config.tunnel.is_some() => {
                    (false, "TunnelIsOpen", "pods get their addresses from the Node's podCIDR")
                }
                None => (false, "BridgeIsReady", "pods get their addresses from the Node's podCIDRs"),
            },
        }
    }

    fn status(&self, node: &core::Node) -> NodeStatus {
        let stored = &node.status.clone().unwrap_or_default();
        let mut capacity: BTreeMap<_, _> = DEFAULT_CAPACITY.map(|(name, amount)| (name.to_owned(), amount)).into();
        if self.health.last_good.is_none() {
            capacity.extend(amounts(stored.capacity.as_ref()));
        }
        capacity.extend(self.known_capacity());
        capacity.extend(self.advertised_by_others(node));
        let [mut allocatable, capacity] = [self.allocatable(capacity.clone()), capacity].map(|amounts| {
            BTreeMap::from_iter(amounts.into_iter().map(|(name, amount)| (name.clone(), to_quantity(&name, amount))))
        });
        let readiness = self.readiness(stored);
        if matches!(readiness, Readiness::Closed(_)) {
            // A node's own identity may not taint itself, and a cordon is the operator's to set.
            allocatable.insert("pods".into(), to_quantity("pods", 0));
        }
        let runtime =
            self.health.last_good.as_ref().map(|health| health.runtime.clone()).filter(|runtime| !runtime.is_empty());
        let provider = &self.provider.description;
        NodeStatus {
            addresses: Some(vec![NodeAddress { type_: "InternalIP".into(), address: self.config.ip.to_string() }]),
            daemon_endpoints: Some(NodeDaemonEndpoints {
                kubelet_endpoint: Some(DaemonEndpoint { port: self.config.port.into() }),
            }),
            allocatable: Some(allocatable),
            capacity: Some(capacity),
            conditions: Some(conditions(&readiness, self.network_condition(stored), self.pressure(stored), stored)),
            // Clients take this as a promise that containers' statuses have their users too.
            features: (supports(self.provider, "security.strict-groups") && self.provider.capabilities.users)
                .then_some(NodeFeatures { supplemental_groups_policy: Some(true) }),
            node_info: Some(NodeSystemInfo {
                architecture: self.architecture().into(),
                operating_system: self.config.os(self.provider).into(),
                kubelet_version: KUBELET_VERSION.into(),
                container_runtime_version: runtime
                    .unwrap_or_else(|| format!("{}://{}", provider.name, provider.version)),
                os_image: format!("Davit {}", provider.name),
                ..NodeSystemInfo::default()
            }),
            ..NodeStatus::default()
        }
    }
}

fn conditions(
    readiness: &Readiness,
    network: (bool, &str, &str),
    pressure: Pressure,
    stored: &NodeStatus,
) -> Vec<NodeCondition> {
    let now = Time(Timestamp::now());
    let condition = |kind: &str, is_true: bool, reason: &str, message: &str| {
        let status = if is_true { "True" } else { "False" };
        let unchanged = stored.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == status);
        NodeCondition {
            type_: kind.into(),
            status: status.into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_heartbeat_time: Some(now.clone()),
            last_transition_time: unchanged.and_then(|it| it.last_transition_time.clone()).or(Some(now.clone())),
        }
    };
    let (is_unavailable, network_reason, network_message) = network;
    let ready_reason = if readiness.is_ready() { "KubeletReady" } else { "KubeletNotReady" };
    vec![
        condition("NetworkUnavailable", is_unavailable, network_reason, network_message),
        match readiness.backend_fault() {
            Some(fault) => condition("BackendUnavailable", true, "BackendCheckFailed", fault),
            None => condition("BackendUnavailable", false, "BackendIsAvailable", "the backend answers"),
        },
        if pressure.memory {
            condition(
                "MemoryPressure",
                true,
                "KubeletHasInsufficientMemory",
                "kubelet has insufficient memory available",
            )
        } else {
            condition("MemoryPressure", false, "KubeletHasSufficientMemory", "kubelet has sufficient memory available")
        },
        if pressure.disk {
            condition("DiskPressure", true, "KubeletHasDiskPressure", "kubelet has disk pressure")
        } else {
            condition("DiskPressure", false, "KubeletHasNoDiskPressure", "kubelet has no disk pressure")
        },
        condition("PIDPressure", false, "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        condition("Ready", readiness.is_ready(), ready_reason, readiness.message()),
    ]
}

fn stored_capacity(stored: &core::Node) -> BTreeMap<String, u64> {
    amounts(stored.status.as_ref().and_then(|status| status.capacity.as_ref()))
}

fn taint_id(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

fn managed<'a>(stored: &'a core::Node, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    stored.annotations().get(annotation).into_iter().flat_map(|list| list.split(',')).filter(|item| !item.is_empty())
}
