//! Images and their credentials. ACI knows Docker Hub by one name only.

use std::collections::BTreeMap;

use davit_sdk::{Container, Workload};
use serde_json::{Value, json};

const HUB: &str = "index.docker.io";
const OTHER_HUB_NAMES: [&str; 2] = ["docker.io", "registry-1.docker.io"];

/// The image's name, with its registry spelled as in its credential.
pub fn name(container: &Container) -> String {
    match container.image.split_once('/') {
        Some((registry, rest)) if OTHER_HUB_NAMES.contains(&registry) && !container.credentials.is_empty() => {
            format!("{HUB}/{rest}")
        }
        _ => container.image.clone(),
    }
}

/// Whether the pod may have spelled this image otherwise.
pub fn may_be_renamed(image: &str) -> bool {
    image.split_once('/').is_some_and(|(registry, _)| registry == HUB)
}

/// A group takes one credential for each registry.
pub fn credentials(workload: &Workload) -> Vec<Value> {
    let mut by_server = BTreeMap::new();
    for best in workload.containers.iter().filter_map(|container| container.credentials.first()) {
        let server = if OTHER_HUB_NAMES.contains(&best.server.as_str()) { HUB } else { &best.server };
        let described = json!({"server": server, "username": best.username, "password": best.password});
        by_server.entry(server).or_insert(described);
    }
    by_server.into_values().collect()
}
