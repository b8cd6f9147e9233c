//! The kubelet's checks that a pod belongs on this node at all.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Pod, Taint, Toleration};

use super::gate::Gate;
use super::refusal::{Refusal, RefusalReason};
use crate::spec::PodExt;

const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

pub(super) fn check_sysctls(pod: &Pod) -> Result<(), Refusal> {
    let spec = pod.pod_spec();
    let sysctls = spec.security_context.iter().flat_map(|context| context.sysctls.iter().flatten());
    if let Some(name) =
        sysctls.map(|sysctl| sysctl.name.replace('/', ".")).find(|name| !SAFE_SYSCTLS.contains(&name.as_str()))
    {
        return Err(Refusal::new(
            RefusalReason::SysctlForbidden,
            format!("forbidden sysctl: {name:?} not allowlisted"),
        ));
    }
    Ok(())
}

pub(super) fn check_os(gate: &Gate<'_>, pod: &Pod) -> Result<(), Refusal> {
    let spec = pod.pod_spec();
    if pod.metadata.labels.as_ref().and_then(|labels| labels.get("kubernetes.io/os")).is_some_and(|os| os != gate.os) {
        let message = "Failed to admit pod as the `kubernetes.io/os` label doesn't match node label";
        return Err(Refusal::new(RefusalReason::OsLabelMismatch, message));
    }
    if spec.os.as_ref().is_some_and(|os| os.name != gate.os) {
        let message = "Failed to admit pod as the OS field doesn't match node OS";
        return Err(Refusal::new(RefusalReason::OsNotSupported, message));
    }
    Ok(())
}

pub(super) fn check_selectors_and_taints(gate: &Gate<'_>, pod: &Pod) -> Result<(), Refusal> {
    let spec = pod.pod_spec();
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let selected = spec.node_selector.iter().flatten().all(|(key, value)| gate.labels.get(key) == Some(value))
        && required.is_none_or(|selector| selects(gate, selector));
    if !selected {
        let message = "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector";
        return Err(Refusal::new(RefusalReason::NodeAffinity, message));
    }
    // The controller manager's own taints come and go with the Node's health, and it evicts for them itself.
    let mut evicting =
        gate.taints.iter().filter(|taint| taint.effect == "NoExecute" && !taint.key.starts_with("node.kubernetes.io/"));
    if evicting.any(|taint| !spec.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint))) {
        let message = "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate";
        return Err(Refusal::new(RefusalReason::TaintToleration, message));
    }
    Ok(())
}

pub(super) fn selects(gate: &Gate<'_>, selector: &NodeSelector) -> bool {
    selector.node_selector_terms.iter().any(|term| term_matches(gate, term))
}

fn term_matches(gate: &Gate<'_>, term: &NodeSelectorTerm) -> bool {
    let labels = term
        .match_expressions
        .iter()
        .flatten()
        .map(|rule| rule_matches(rule, gate.labels.get(&rule.key).map(String::as_str)));
    let fields = term
        .match_fields
        .iter()
        .flatten()
        .map(|rule| rule_matches(rule, (rule.key == "metadata.name").then_some(gate.name)));
    labels.chain(fields).reduce(|all, one| all && one).unwrap_or(false)
}

fn rule_matches(rule: &NodeSelectorRequirement, actual: Option<&str>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let listed = values.iter().any(|value| Some(value.as_str()) == actual);
    let order = || Some(actual?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match rule.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers =
        |field: &Option<String>, actual: &str| field.as_deref().is_none_or(|field| field.is_empty() || field == actual);
    covers(&toleration.effect, &taint.effect)
        && covers(&toleration.key, &taint.key)
        && (toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default())
}
