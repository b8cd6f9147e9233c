//! Whether a node takes a pod. The gate asks first whether the pod is allowed here, and then whether it fits.

mod allowances;
mod features;
mod field_uses;
mod gate;
mod placement;
mod privileges;
mod refusal;
mod resize;
mod size;
mod support;
mod usage;
mod verdict;

use davit_model::Role;
use k8s_openapi::api::core::v1::{Container, NodeSelector, Pod};

pub use allowances::Allowances;
pub use features::{FEATURES, Feature, Severity, supports};
pub use gate::Gate;
pub(crate) use refusal::{MESSAGE_PREFIX, stored_refusal_reason};
pub use refusal::{Refusal, RefusalReason};
pub use resize::ResizeRequest;
pub use usage::{Reservation, Usage};
pub use verdict::{AdmittedPod, Permit, Verdict};

use crate::record::Record;
use crate::spec::PodExt;

impl Gate<'_> {
    /// `usage` holds the other pods that are still active.
    pub fn admit(&self, pod: &Pod, usage: &Usage) -> Verdict {
        let objection = self.check_policy(pod).err();
        if let Some(permit) = adopt(pod) {
            return Verdict::Adopted { permit, objection };
        }
        if let Some(refusal) = objection {
            return Verdict::Forbidden(refusal);
        }
        let permit = Permit::for_pod(pod);
        match self.check_fit(pod, usage) {
            Ok(warnings) => Verdict::Admitted { permit, warnings },
            Err(refusal) => Verdict::DoesNotFit { permit, refusal },
        }
    }

    /// Checks a container that was added to `pod` after its admission.
    pub fn check_added(&self, pod: &Pod, role: Role, container: &Container) -> Result<(), Refusal> {
        size::check(pod)?;
        privileges::check_container(self, role, container)?;
        support::check_container(self, role, container)?;
        Ok(())
    }

    /// Whether the node is one of those that a pod's or a volume's node affinity requires.
    pub fn matches(&self, selector: &NodeSelector) -> bool {
        placement::selects(self, selector)
    }

    /// The rules that protect the machine and the other tenants.
    fn check_policy(&self, pod: &Pod) -> Result<(), Refusal> {
        let namespace = pod.pod_namespace();
        if self.namespaces.is_some_and(|allowed| !allowed.iter().any(|name| name == namespace)) {
            let message = format!(
                "node {} does not run pods of namespace {namespace}; an operator can add it to the node's namespaces",
                self.name
            );
            return Err(Refusal::new(RefusalReason::NamespaceNotAllowed, message));
        }
        size::check(pod)?;
        placement::check_sysctls(pod)?;
        privileges::check_pod(self, pod)
    }

    fn check_fit(&self, pod: &Pod, usage: &Usage) -> Result<Vec<String>, Refusal> {
        if let Some(message) = self.pressure.objection(pod) {
            return Err(Refusal::new(RefusalReason::Pressure, message));
        }
        placement::check_os(self, pod)?;
        usage.check(pod, self.allocatable, self.provider.queues())?;
        placement::check_selectors_and_taints(self, pod)?;
        support::check_pod(self, pod)
    }
}

/// A permit for a pod whose status shows that an owner of this node admitted it and began it. The status is the only
/// evidence that counts, because neither the pod's author nor a backend can write it.
pub(crate) fn adopt(pod: &Pod) -> Option<Permit> {
    has_begun(pod).then(|| Permit::for_pod(pod))
}

/// Whether the pod's status shows that its workload was made, or may have been.
pub fn has_begun(pod: &Pod) -> bool {
    // A refused pod that is deleted shows its containers as terminated, though none ran.
    Record::of(pod) != Record::default() && stored_refusal_reason(pod).is_none()
}

#[cfg(test)]
mod tests;
