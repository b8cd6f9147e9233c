//! Mistakes in a node's `capacity` that Kubernetes accepts, and that no pod could use.

use std::collections::BTreeMap;

use davit_config::is_counted_in_bytes;
use davit_model::ProviderInfo;

const MIB: u64 = 1 << 20;

/// A message for each mistake. `davit check` fails on them, and `davit run` warns.
pub fn mistakes(capacity: &BTreeMap<String, u64>, provider: &ProviderInfo) -> Vec<String> {
    let mut mistakes = Vec::new();
    for (resource, &amount) in capacity.iter().filter(|(_, amount)| **amount > 0) {
        if is_counted_in_bytes(resource) && amount < MIB {
            mistakes.push(format!(
                "the capacity of {resource} is only {amount} byte(s): a bare number is bytes, and `m` is thousandths; \
                 write it like 512Mi or 4Gi"
            ));
        }
        let is_standard = matches!(resource.as_str(), "cpu" | "memory" | "pods" | "ephemeral-storage");
        if !is_standard && !davit_lifecycle::supports(provider, &format!("resource.{resource}")) {
            mistakes.push(format!(
                "provider {} cannot give pods {resource}, so it would refuse each pod that is scheduled here for it; \
                 take it out of the capacity",
                provider.description.name
            ));
        }
    }
    mistakes
}
