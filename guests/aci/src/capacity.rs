//! The region's quota, as the node's capacity.

use davit_azure::arm::{self, Collection, Scope};
use davit_sdk::{Amounts, Result, cache, host};
use serde_json::Value;

use crate::service::{API_VERSION, PROVIDER};

const REFRESH_MS: u32 = 10 * 60 * 1000;

pub fn locations(scope: &Scope) -> Result<String> {
    Ok(format!("/subscriptions/{}/providers/{PROVIDER}/locations", scope.segment("subscription")?))
}

pub fn read(scope: &Scope) -> Result<Amounts> {
    let locations = Collection { path: locations(scope)?, api_version: API_VERSION };
    let request = locations.request("GET", &scope.region()?).path("/usages");
    let freshness = format!("fresh {}", request.target);
    if !cache::is_marked(&freshness) {
        // A role that is limited to the resource group cannot read the quota, and can still run pods.
        match arm::call(&request) {
            Ok(response) => host::cache_set(&request.target, &response.body, cache::LONGEST_MS),
            Err(error) => host::warn(format!("cannot read the region's quota: {}", error.message)),
        }
        cache::mark(&freshness, REFRESH_MS);
    }
    let usages = cache::get(&request.target);
    Ok(from_usages(&usages.unwrap_or_default()))
}

/// Falls back on Azure's default quota. Memory has no quota.
pub fn from_usages(usages: &Value) -> Amounts {
    let limit = |name: &str| {
        let usage = usages["value"].as_array().into_iter().flatten().find(|usage| usage["name"]["value"] == name);
        usage.and_then(|usage| usage["limit"].as_u64()).unwrap_or(100)
    };
    vec![
        ("cpu".into(), limit("StandardCores").saturating_mul(1000)),
        ("memory".into(), 4 << 40),
        ("pods".into(), limit("ContainerGroups")),
    ]
}
