//! Why a pod does not run on a node.

use std::fmt;

use k8s_openapi::api::core::v1::Pod;

use crate::pressure::EVICTED;
use crate::spec::PodExt;

/// How a refused pod's `status.message` begins, as with a kubelet.
pub(crate) const MESSAGE_PREFIX: &str = "Pod was rejected: ";

/// Displayed, it is the pod's `status.reason`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RefusalReason {
    NamespaceNotAllowed,
    NotAllowedOnNode,
    PodTooLarge,
    UnsupportedByProvider,
    /// The provider's `create` refused, with its own reason if it gave one.
    ByProvider(Option<String>),
    SysctlForbidden,
    OsLabelMismatch,
    OsNotSupported,
    OutOf(String),
    NodePorts,
    NodeAffinity,
    TaintToleration,
    Pressure,
}

impl fmt::Display for RefusalReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NamespaceNotAllowed => "NamespaceNotAllowed",
            Self::NotAllowedOnNode => "NotAllowedOnNode",
            Self::PodTooLarge => "PodTooLarge",
            Self::UnsupportedByProvider => "UnsupportedByProvider",
            Self::ByProvider(reason) => reason.as_deref().unwrap_or("RefusedByProvider"),
            Self::SysctlForbidden => "SysctlForbidden",
            Self::OsLabelMismatch => "PodOSSelectorNodeLabelDoesNotMatch",
            Self::OsNotSupported => "PodOSNotSupported",
            Self::OutOf(resource) => return write!(formatter, "OutOf{resource}"),
            Self::NodePorts => "NodePorts",
            Self::NodeAffinity => "NodeAffinity",
            Self::TaintToleration => "TaintToleration",
            Self::Pressure => EVICTED,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub reason: RefusalReason,
    pub message: String,
}

impl Refusal {
    pub(crate) fn new(reason: RefusalReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// Whether the pod stays Pending instead of failing. A kubelet fails the pods that it refuses. For Davit's own
    /// refusals the scheduler would send each replacement here again, so the pod's controller would loop. A Job counts
    /// its failures, and does not.
    pub(crate) fn leaves_pending(&self, pod: &Pod) -> bool {
        use RefusalReason::{ByProvider, NamespaceNotAllowed, NotAllowedOnNode, PodTooLarge, UnsupportedByProvider};
        let is_davits_own = matches!(
            self.reason,
            NamespaceNotAllowed | NotAllowedOnNode | PodTooLarge | UnsupportedByProvider | ByProvider(_)
        );
        let mut owners = pod.metadata.owner_references.iter().flatten();
        is_davits_own && owners.any(|owner| owner.controller == Some(true) && owner.kind != "Job")
    }
}

/// The reason for which the pod's stored status says that it was refused, if it does.
pub(crate) fn stored_refusal_reason(pod: &Pod) -> Option<&str> {
    let status = pod.pod_status();
    let is_refusal = status.message.as_deref().is_some_and(|message| message.starts_with(MESSAGE_PREFIX));
    status.reason.as_deref().filter(|_| is_refusal)
}
