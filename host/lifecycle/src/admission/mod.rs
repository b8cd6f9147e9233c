//! Whether a node takes a pod.

mod features;
mod placement;
mod usage;

use davit_model::ProviderInfo;
use k8s_openapi::api::core::v1::{Pod, Taint};
use std::collections::BTreeMap;

pub use features::{FEATURES, Feature, Severity, is_automatic_token_mount, supports, volume_kind};
pub use usage::{Share, Usage};

use crate::PodExt;

/// What an operator lets pods do to the machine that runs them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Allowances {
    pub host_path: bool,
    pub host_namespaces: bool,
    pub privileged: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub reason: String,
    pub message: String,
    /// A replacement would be refused too, so failing the pod would make its controller loop.
    pub repeats: bool,
    /// The provider must not even hear of the pod.
    pub private: bool,
}

impl Refusal {
    /// A refusal that a real kubelet would make too.
    fn kubelet(reason: impl Into<String>, message: String) -> Self {
        Self { reason: reason.into(), message, repeats: false, private: false }
    }

    pub(crate) fn lasting(reason: impl Into<String>, message: String) -> Self {
        Self { repeats: true, ..Self::kubelet(reason, message) }
    }

    /// Whether the pod stays Pending instead of failing. A Job counts its failures, so it does not loop.
    pub fn holds(&self, pod: &Pod) -> bool {
        let mut owners = pod.metadata.owner_references.iter().flatten();
        self.repeats && owners.any(|owner| owner.controller == Some(true) && owner.kind != "Job")
    }
}

/// Warnings for an admitted pod, or the reason why it is not.
pub type Verdict = Result<Vec<String>, Refusal>;

/// The node, as admission sees it.
pub struct Gate<'a> {
    pub name: &'a str,
    pub os: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub taints: &'a [Taint],
    pub allocatable: &'a BTreeMap<String, u64>,
    pub namespaces: Option<&'a [String]>,
    pub allow: Allowances,
    /// Whether the provider is given service-account tokens.
    pub tokens: bool,
    pub provider: &'a ProviderInfo,
}

impl Gate<'_> {
    /// `usage` holds the other pods that are still active.
    pub fn admit(&self, pod: &Pod, usage: &Usage) -> Verdict {
        let namespace = pod.pod_namespace();
        if self.namespaces.is_some_and(|allowed| !allowed.iter().any(|name| name == namespace)) {
            let message = format!(
                "node {} does not run pods of namespace {namespace}; an operator can add it to the node's namespaces",
                self.name
            );
            return Err(Refusal { private: true, ..Refusal::lasting("NamespaceNotAllowed", message) });
        }
        placement::check_os_and_sysctls(self, pod)?;
        usage.check(pod, self.allocatable)?;
        placement::check_selectors_and_taints(self, pod)?;
        self.check_features(pod)
    }
}

#[cfg(test)]
mod tests;
