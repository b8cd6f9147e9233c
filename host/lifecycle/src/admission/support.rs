//! Compares the features that a pod uses with those that its provider declares.

use davit_model::{RestartPolicy, Role};
use k8s_openapi::api::core::v1::{Container, Pod};

use super::features::{Severity, lookup, supports};
use super::field_uses::FieldUses;
use super::gate::Gate;
use super::refusal::{Refusal, RefusalReason};
use crate::spec::PodExt;

/// Returns a warning for each field that the provider ignores.
pub(super) fn check_pod(gate: &Gate<'_>, pod: &Pod) -> Result<Vec<String>, Refusal> {
    let restarts_whole_pods = !gate.provider.capabilities.containers && !gate.provider.profile.backend_restarts;
    let has_several = pod.pod_spec().containers.len() > 1;
    if restarts_whole_pods && has_several && pod.restart_policy() == RestartPolicy::OnFailure {
        let message = format!(
            "provider {} can only restart a pod whole, which under spec.restartPolicy OnFailure would run a finished \
             container again; use Never, or one container",
            gate.provider.description.name
        );
        return Err(Refusal::new(RefusalReason::UnsupportedByProvider, message));
    }
    let mut uses = FieldUses::default();
    uses.pod(pod);
    compare(gate, uses)
}

pub(super) fn check_container(gate: &Gate<'_>, role: Role, container: &Container) -> Result<Vec<String>, Refusal> {
    let mut uses = FieldUses::default();
    uses.container(role, container);
    compare(gate, uses)
}

fn compare(gate: &Gate<'_>, uses: FieldUses) -> Result<Vec<String>, Refusal> {
    let provider = &gate.provider.description.name;
    let (mut refused, mut warnings) = (Vec::new(), Vec::new());
    let is_counted = |feature: &str| gate.advertised.iter().any(|it| feature.strip_prefix("resource.") == Some(it));
    // Tokens are the node's to allow, whatever the provider declares.
    let lacks = |feature: &str| feature != "tokens" && !is_counted(feature) && !supports(gate.provider, feature);
    for (feature, field) in uses.found.into_iter().filter(|(feature, _)| lacks(feature)) {
        let field = format!("{} (feature {feature})", field.trim_end_matches(".name"));
        match severity(gate, &feature) {
            Severity::Refuse => refused.push(field),
            Severity::Warn => warnings.push(format!("provider {provider} ignores {field}")),
        }
    }
    refused.dedup();
    warnings.dedup();
    if refused.is_empty() {
        return Ok(warnings);
    }
    let fields = refused.join(", ");
    let message = format!("provider {provider} does not support {fields}; remove that, or use another node");
    Err(Refusal::new(RefusalReason::UnsupportedByProvider, message))
}

fn severity(gate: &Gate<'_>, feature: &str) -> Severity {
    match (lookup(feature), feature.strip_prefix("resource.")) {
        (Some(known), _) => known.severity,
        // Like the kubelet, run a pod whose extended resource is somebody else's to provide.
        (None, Some(resource)) if !gate.allocatable.contains_key(resource) => Severity::Warn,
        (None, _) => Severity::Refuse,
    }
}
