//! Which labels and taints a guest may give its Node. Davit's identity may be allowed more than a kubelet's, so the
//! API server cannot be relied on to refuse the rest.

use std::collections::HashSet;

use davit_model::names::{is_label_text, is_qualified_name};
use davit_model::text::line;
use davit_model::{NodePlacement, Taint};

use crate::fault::Fault;
use crate::validate::at_most;

const MAX_LABELS: usize = 64;
const MAX_TAINTS: usize = 16;
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// Of Kubernetes' own labels, those that the NodeRestriction admission plug-in lets a kubelet set.
const KUBELET_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const KUBELET_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

pub(crate) fn check(NodePlacement { labels, taints }: &mut NodePlacement) -> Result<(), Fault> {
    at_most("the number of labels", labels.len(), MAX_LABELS)?;
    at_most("the number of taints", taints.len(), MAX_TAINTS)?;
    let refuse = |what, key, why| Err(Fault::Nonsense(format!("the {what} {:?} {why}", line(key, 100))));
    let mut seen = HashSet::new();
    for (key, value) in &*labels {
        if !is_valid(key, value) || !seen.insert((key, "")) {
            return refuse("label", key, "is given twice, or its key or value is not valid");
        }
        if is_reserved(key) && !is_under(key, KUBELET_DOMAINS) && !KUBELET_LABELS.contains(&key.as_str()) {
            return refuse("label", key, "is not one that a kubelet may set");
        }
        if key.starts_with("namespace.davit.dev/") {
            return refuse("label", key, "would draw another tenant's pods; only the node's `namespaces` set it");
        }
    }
    for Taint { key, value, effect } in &*taints {
        if !is_valid(key, value) || !EFFECTS.contains(&effect.as_str()) || !seen.insert((key, effect)) {
            return refuse("taint", key, "is given twice, or its key, value or effect is not valid");
        }
        // Controllers act on these, as by deleting the Node's pods and detaching their volumes.
        if is_reserved(key) {
            return refuse("taint", key, "belongs to Kubernetes");
        }
    }
    Ok(())
}

fn is_valid(key: &str, value: &str) -> bool {
    is_qualified_name(key) && (value.is_empty() || is_label_text(value))
}

fn is_reserved(key: &str) -> bool {
    is_under(key, ["kubernetes.io", "k8s.io"])
}

fn is_under(key: &str, domains: [&str; 2]) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return false };
    domains.iter().any(|domain| prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(labels: &[(&str, &str)], taints: &[(&str, &str)]) -> bool {
        let labels = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let taint =
            |&(key, effect): &(&str, &str)| Taint { key: key.into(), value: String::new(), effect: effect.into() };
        check(&mut NodePlacement { labels, taints: taints.iter().map(taint).collect() }).is_ok()
    }

    #[test]
    fn labels_are_those_that_a_kubelet_may_set() {
        for key in ["gpu", "notkubernetes.io/a", "topology.kubernetes.io/zone", "a.node.kubernetes.io/b"] {
            assert!(accepts(&[(key, "x")], &[]), "{key}");
        }
        for key in [
            "node-role.kubernetes.io/master",
            "node-restriction.kubernetes.io/a",
            "x.k8s.io/a",
            "namespace.davit.dev/a",
            "a b",
            "",
        ] {
            assert!(!accepts(&[(key, "x")], &[]), "{key}");
        }
        assert!(!accepts(&[("a", "two words")], &[]) && !accepts(&[("a", "1"), ("a", "2")], &[]));
    }

    #[test]
    fn taints_are_valid_and_the_providers_own() {
        assert!(accepts(&[("gpu", "")], &[("gpu", "NoSchedule"), ("gpu", "NoExecute")]));
        for taint in [("gpu", "Never"), ("node.kubernetes.io/out-of-service", "NoExecute")] {
            assert!(!accepts(&[], &[taint]), "{taint:?}");
        }
    }
}
