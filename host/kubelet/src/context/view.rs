//! What the API server and the backend last said about a node.

use std::collections::BTreeMap;

use davit_lifecycle::pressure::Pressure;
use davit_model::PodNetwork;
use k8s_openapi::api::core::v1::Taint;

#[derive(Debug, Default, Clone)]
pub(crate) struct NodeView {
    /// None until the Node is registered.
    pub uid: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Until the backend has answered, only the operator's figures: a guess must not refuse a pod.
    pub allocatable: BTreeMap<String, u64>,
    /// The names of those that someone else has put into the Node.
    pub advertised: Vec<String>,
    /// As the Node has them, unchecked.
    pub pod_cidrs: Vec<String>,
    /// Those ranges, if pods take their addresses from them and they are fit for it.
    pub pod_ranges: Vec<String>,
    pub network: PodNetwork,
    pub readiness: Readiness,
    pub pressure: Pressure,
}

/// What the Node says of itself. Each text says what is wrong with the backend.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) enum Readiness {
    #[default]
    Starting,
    Ready,
    /// Ready, so that no pod is evicted, and with no room for a new one.
    Closed(String),
    NotReady(String),
}

impl Readiness {
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready | Self::Closed(_))
    }

    pub fn backend_fault(&self) -> Option<&str> {
        match self {
            Self::Starting | Self::Ready => None,
            Self::Closed(fault) | Self::NotReady(fault) => Some(fault),
        }
    }

    /// The message of the Node's Ready condition.
    pub fn message(&self) -> &str {
        match self {
            Self::Starting => "starting",
            Self::Ready | Self::Closed(_) => "kubelet is posting ready status",
            Self::NotReady(fault) => fault,
        }
    }
}
