//! The Podman network that a node's pods join: one that exists, or one that is made for the Node's `podCIDRs`.

use davit_sdk::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{self, Labels};
use crate::names;

const DEFAULT: &str = "podman";

#[derive(Deserialize)]
pub struct Network {
    name: String,
    subnets: Option<Vec<Subnet>>,
    labels: Option<Labels>,
}

#[derive(Deserialize)]
struct Subnet {
    subnet: String,
}

impl Network {
    fn subnets(&self) -> impl Iterator<Item = &String> {
        self.subnets.iter().flatten().map(|subnet| &subnet.subnet)
    }
}

/// The ranges of the network that pods join when the backend chooses their addresses.
///
/// The API does not say which network is the default. It is `podman` if there is one, and could be any otherwise.
pub fn own_ranges(mut networks: Vec<Network>, chosen: Option<&str>) -> Result<Vec<String>> {
    let name = chosen.unwrap_or(DEFAULT);
    if networks.iter().any(|network| network.name == name) {
        networks.retain(|network| network.name == name);
    } else if chosen.is_some() {
        return Err(Error::invalid(format!("Podman has no network `{name}`; create it, or change setting `network`")));
    }
    Ok(networks.iter().flat_map(Network::subnets).cloned().collect())
}

/// The name of the network for a new pod, which is made if need be. None is Podman's default.
pub fn prepare() -> Result<Option<String>> {
    let chosen = Settings::load().get("network").map(str::to_owned);
    let Some(ranges) = network::pod_ranges() else { return Ok(chosen) };
    if ranges.is_empty() {
        return Err(Error::unavailable("the Node has no podCIDR yet"));
    }
    let name = chosen.clone().unwrap_or_else(|| name_for(&ranges));
    let inspect = || api::get("/networks").segment(&name).path("/json").call_optional();
    let found = match inspect()? {
        Some(found) => found,
        None => {
            let made = api::post("/networks/create").json(&spec(&name, &ranges)).send()?;
            // Pods that start together all try to make it.
            if made.is_success() { made } else { inspect()?.ok_or_else(|| api::refusal(&made))? }
        }
    };
    check_fit(&found.json()?, &ranges, chosen.is_some())?;
    Ok(Some(name))
}

/// A Node that is made again may get other ranges, and then gets another network.
fn name_for(ranges: &[String]) -> String {
    format!("davit_{}", ranges.join("_").replace([':', '/'], "-"))
}

fn spec(name: &str, ranges: &[String]) -> Value {
    json!({
        "name": name,
        "driver": "bridge",
        "subnets": ranges.iter().map(|range| json!({ "subnet": range })).collect::<Vec<_>>(),
        "ipv6_enabled": ranges.iter().any(|range| range.contains(':')),
        // Podman's own DNS server would take port 53 on the bridge, and answer for containers' names.
        "dns_enabled": false,
        "labels": names::owner_marks(),
    })
}

/// These errors pass once the operator has acted, so they must not refuse the pod.
fn check_fit(network: &Network, ranges: &[String], is_chosen: bool) -> Result<()> {
    let name = &network.name;
    if !is_chosen && !names::is_this_clusters(network.labels.as_ref()) {
        return Err(Error::unavailable(format!(
            "Podman's network `{name}` belongs to another cluster; give the two clusters different pod ranges, or \
             remove it with `podman network rm {name}`"
        )));
    }
    if network.subnets().count() != ranges.len() || !network.subnets().all(|subnet| ranges.contains(subnet)) {
        return Err(Error::unavailable(format!(
            "Podman's network `{name}` must have exactly the Node's podCIDRs, {}; make it again, or leave out \
             setting `network`",
            ranges.join(" and ")
        )));
    }
    Ok(())
}
