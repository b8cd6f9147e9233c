//! Davit enforces no NetworkPolicy, so a pod behind a tunnel must not run as if the one that selects it did not exist.

use davit_lifecycle::{Failure, PodExt};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::{Api, ResourceExt};

use crate::context::NodeContext;
use crate::requests::{describe, with_timeout};

const WAY_OUT: &str = "set `network_policy_engine` if something else enforces policies for this node";

pub(super) async fn require_none(node: &NodeContext, pod: &Pod) -> Result<(), Failure> {
    let policies = Api::<NetworkPolicy>::namespaced(node.cluster.client.clone(), pod.pod_namespace());
    let policies = with_timeout(policies.list(&ListParams::default())).await.map_err(|error| {
        let why = describe(&error);
        Failure::NetworkNotReady(format!(
            "cannot tell whether a NetworkPolicy selects the pod: {why}; let Davit list networkpolicies, or {WAY_OUT}"
        ))
    })?;
    match policies.iter().find(|policy| selects(policy, pod)) {
        Some(policy) => Err(Failure::Unsupported(format!(
            "NetworkPolicy {} selects this pod, and Davit's tunnel cannot enforce it; use another node, or {WAY_OUT}",
            policy.name_any()
        ))),
        None => Ok(()),
    }
}

/// A selector that cannot be understood counts as selecting every pod.
fn selects(policy: &NetworkPolicy, pod: &Pod) -> bool {
    let selector = policy.spec.as_ref().and_then(|spec| spec.pod_selector.clone()).unwrap_or_default();
    Selector::try_from(selector).ok().is_none_or(|selector| selector.matches(pod.labels()))
}
