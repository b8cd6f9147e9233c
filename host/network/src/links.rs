//! The machine's network interfaces, as `ip` shows them.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::Deserialize;

use crate::command::IP;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Link {
    #[serde(rename = "ifname")]
    pub name: String,
    #[serde(rename = "addr_info")]
    addresses: Vec<Address>,
    #[serde(rename = "linkinfo")]
    details: Details,
}

#[derive(Debug, Deserialize)]
struct Address {
    local: Option<IpAddr>,
    #[serde(rename = "prefixlen", default)]
    prefix_length: u8,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Details {
    #[serde(rename = "info_kind")]
    kind: String,
    #[serde(rename = "info_slave_data")]
    port: Port,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Port {
    hairpin: bool,
}

impl Link {
    pub fn is_bridge(&self) -> bool {
        self.details.kind == "bridge"
    }

    pub fn subnet_of(&self, own: IpAddr) -> Option<IpNet> {
        let address = self.addresses.iter().find(|address| address.local == Some(own))?;
        IpNet::new(own, address.prefix_length).ok()
    }

    pub fn address_in(&self, ranges: &[IpNet]) -> Option<IpAddr> {
        let mut addresses = self.addresses.iter().filter_map(|address| address.local);
        addresses.find(|address| ranges.iter().any(|range| range.contains(address)))
    }
}

pub(crate) async fn all() -> Result<Vec<Link>> {
    show(&["address", "show"]).await
}

/// Lets each port of the bridge that holds one of these ranges send a frame back where it came from, which is how a
/// pod reaches itself through a Service. Returns false if there is no such bridge, as while the node has no pod.
pub(crate) async fn enable_hairpin(ranges: &[IpNet]) -> Result<bool> {
    let bridges = show(&["address", "show", "type", "bridge"]).await?;
    let Some(bridge) = bridges.iter().find(|link| link.address_in(ranges).is_some()) else { return Ok(false) };
    let outcome = async {
        for port in show(&["link", "show", "master", &bridge.name]).await? {
            if !port.details.port.hairpin {
                let set = IP.run(&["link", "set", "dev", &port.name, "type", "bridge_slave", "hairpin", "on"]).await;
                unless_gone(&port.name, set.map(drop)).await?;
            }
        }
        Ok(())
    };
    unless_gone(&bridge.name, outcome.await).await.context("cannot set hairpin mode on the pods' bridge")?;
    Ok(true)
}

/// A port goes when its pod ends, and the bridge goes with the last pod.
async fn unless_gone(name: &str, outcome: Result<()>) -> Result<()> {
    if outcome.is_err() && all().await?.iter().all(|link| link.name != name) { Ok(()) } else { outcome }
}

async fn show(arguments: &[&str]) -> Result<Vec<Link>> {
    let listing = IP.run(&[&["-json", "-details"], arguments].concat()).await?;
    serde_json::from_str(&listing).context("cannot read the list of network interfaces")
}
