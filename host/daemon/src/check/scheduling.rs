//! Whether the scheduler can tell two tenants' nodes apart.
//!
//! It knows nothing of a node's `namespaces`. A pod that it sends to another tenant's node sits there refused.

use davit_config::{NodeSpec, namespace_label};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;

/// With this, the API server's PodNodeSelector plug-in adds a node selector to each pod of a namespace.
const NODE_SELECTOR_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/node-selector";
/// With this, the policy in `examples/two-tenants` does.
const STEER_LABEL: &str = "davit.dev/steer-pods";

/// A warning if pods meant for `node` may be scheduled to one of `others`, which would refuse them.
///
/// `namespaces` holds those of the node's namespaces that could be read.
pub fn warning<'a>(
    node: &NodeSpec,
    namespaces: &[Namespace],
    others: impl IntoIterator<Item = &'a NodeSpec>,
) -> Option<String> {
    let own = node.namespaces()?;
    for other in others {
        let Some(allowed) = other.namespaces().filter(|_| looks_alike(node, other)) else { continue };
        let is_steered = |name: &String| {
            namespaces.iter().any(|namespace| namespace.name_any() == *name && steers_away(namespace, other))
        };
        let Some(stray) = own.iter().find(|name| !allowed.contains(name) && !is_steered(name)) else { continue };
        let (key, value) = namespace_label(stray);
        let was_read = namespaces.iter().any(|namespace| namespace.name_any() == *stray);
        let doubt = if was_read { "" } else { " (this user cannot read the namespace, so that may be done already)" };
        return Some(format!(
            "node {} looks the same to the scheduler, and refuses the pods of namespace {stray} that it is sent; \
             steer that namespace's pods to nodes with the label {key}={value}, as examples/two-tenants shows{doubt}",
            other.name
        ));
    }
    None
}

/// Whether each pod that selects and tolerates `node` does the same for `other`.
fn looks_alike(node: &NodeSpec, other: &NodeSpec) -> bool {
    let tolerated = node.scheduling_taints();
    other.scheduling_taints().iter().all(|taint| tolerated.contains(taint))
        && node.own_labels().iter().all(|(key, value)| other.own_labels().get(key) == Some(value))
}

/// Whether the namespace has its pods given a node selector that rules out `other`.
fn steers_away(namespace: &Namespace, other: &NodeSpec) -> bool {
    if namespace.labels().get(STEER_LABEL).is_some_and(|value| value == "true") {
        return true;
    }
    let Some(selector) = namespace.annotations().get(NODE_SELECTOR_ANNOTATION) else { return false };
    let labels = other.all_labels();
    let mut required = selector.split(',').filter_map(|pair| pair.split_once('='));
    required.any(|(key, value)| match (key.trim(), value.trim()) {
        // The kubelet gives these to every virtual node.
        ("type" | "kubernetes.io/os" | "kubernetes.io/arch", _) => false,
        ("kubernetes.io/hostname", name) => name != other.name,
        (key, value) => labels.get(key).is_none_or(|actual| actual != value),
    })
}
