//! The nftables rules that confine what comes out of a node's tunnel.
//!
//! A pod may answer whoever calls it, and may call pods, Services and what the operator lists. The machine itself and
//! its own network are out of reach, except as a Service's endpoint.

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;

use super::plan::{TunnelPlan, ipv4};
use crate::command::NFT;

/// Keeps one pod from filling the machine's table of connections.
const NEW_CONNECTIONS: &str = "1000/second burst 2000 packets";

/// Each node has a table of its own, named after its device.
pub(super) struct Firewall {
    table: String,
    script: String,
    /// The table as `nft` listed it just after it was written.
    listed: String,
}

impl Firewall {
    /// `local_network` is the machine's own subnet, which a wrong guess at the pods' range could include.
    pub async fn write(plan: &TunnelPlan, local_network: Option<Ipv4Net>) -> Result<Self> {
        let mut firewall = Self { table: plan.device(), script: script(plan, local_network), listed: String::new() };
        firewall.rewrite().await?;
        Ok(firewall)
    }

    /// Writes the rules again if someone has flushed or changed them.
    pub async fn restore(&mut self) -> Result<()> {
        if self.list().await.is_ok_and(|listed| listed == self.listed) {
            return Ok(());
        }
        tracing::warn!("the tunnel's firewall rules had been changed or flushed, and are written again");
        self.rewrite().await
    }

    async fn rewrite(&mut self) -> Result<()> {
        NFT.run(&[&self.script]).await.context("cannot write the tunnel's firewall rules")?;
        self.listed = self.list().await?;
        ensure!(self.listed.contains("masquerade"), "something flushed the tunnel's firewall rules at once");
        Ok(())
    }

    async fn list(&self) -> Result<String> {
        NFT.run(&["--terse", "--stateless", &format!("list table ip {}", self.table)]).await
    }
}

/// One transaction, so no packet meets an empty table.
fn script(plan: &TunnelPlan, local_network: Option<Ipv4Net>) -> String {
    let device = plan.device();
    let (routes, open, pods) = (set(plan.routes()), set(plan.open_ranges()), set(plan.pods.clone()));
    let listed = ipv4(&plan.settings.allow);
    let accept_listed = if listed.is_empty() { String::new() } else { format!("ip daddr {} accept", set(listed)) };
    let drop_local_network = local_network.map(|range| format!("ip daddr {range} drop")).unwrap_or_default();
    let unroutable = if plan.settings.inbound { format!("ip daddr != {pods}") } else { String::new() };
    // `entering` sees the address that the pod asked for, and `leaving` the one that kube-proxy has made of it.
    format!(
        "add table ip {device}
        delete table ip {device}
        table ip {device} {{
            set callers {{ type ipv4_addr; flags dynamic, timeout; timeout 10s; size 65535; }}
            chain prerouting {{ type filter hook prerouting priority -150; iifname {device} jump entering; }}
            chain input {{ type filter hook input priority -10; iifname {device} jump leaving; }}
            chain forward {{ type filter hook forward priority -10; iifname {device} jump leaving; }}
            chain entering {{
                ct state established,related accept
                ct state != new drop
                update @callers {{ ip saddr limit rate over {NEW_CONNECTIONS} }} drop
                {accept_listed}
                fib daddr type != unicast drop
                {drop_local_network}
                ip daddr != {routes} drop
            }}
            chain leaving {{
                ct state established,related accept
                ct status dnat accept
                ip daddr != {open} drop
            }}
            chain postrouting {{
                type nat hook postrouting priority 90;
                iifname {device} oifname != {device} {unroutable} masquerade
            }}
        }}"
    )
}

/// nftables refuses ranges that overlap.
fn set(ranges: Vec<Ipv4Net>) -> String {
    let ranges: Vec<_> = Ipv4Net::aggregate(&ranges).iter().map(ToString::to_string).collect();
    format!("{{ {} }}", ranges.join(", "))
}
