//! The gate's answer, and the proof of admission that only the gate can make.

use std::ops::Deref;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use super::refusal::Refusal;
use crate::spec::PodExt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The pod may run. Each warning names a field that the provider ignores.
    Admitted { permit: Permit, warnings: Vec<String> },
    /// The pod has begun, so it is kept whatever the node would now say. `objection` is the rule that it breaks.
    Adopted { permit: Permit, objection: Option<Refusal> },
    /// The pod is allowed here but does not fit. It is adopted if its workload turns out to exist already.
    DoesNotFit { permit: Permit, refusal: Refusal },
    /// The pod is not allowed here. Nothing that a backend says can change that, and no provider hears of it.
    Forbidden(Refusal),
}

impl Verdict {
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Admitted { .. } | Self::Adopted { .. } => None,
            Self::DoesNotFit { refusal, .. } | Self::Forbidden(refusal) => Some(refusal),
        }
    }
}

/// Says that the gate allows one pod on the node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Permit {
    uid: Box<str>,
}

impl Permit {
    pub(super) fn for_pod(pod: &Pod) -> Self {
        Self { uid: pod.pod_uid().into() }
    }

    /// None if `pod` is not the one that was admitted, or a later version of it.
    pub fn admit(&self, pod: Arc<Pod>) -> Option<AdmittedPod> {
        (*self.uid == *pod.pod_uid()).then_some(AdmittedPod(pod))
    }
}

/// A pod that has passed the gate. Secrets, ConfigMaps and tokens are read only for one of these.
#[derive(Debug, Clone)]
pub struct AdmittedPod(Arc<Pod>);

impl Deref for AdmittedPod {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.0
    }
}
