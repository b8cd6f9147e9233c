//! The nftables rules that let a pod's address reach other nodes' pods unchanged.
//!
//! Podman masquerades everything that leaves its bridge. A connection's source is translated only once, so an earlier
//! rule that translates it to itself prevents that, and none of Podman's rules has to be edited.

use std::fmt::Write;

use anyhow::{Context, Result};

use crate::command::NFT;
use crate::ranges::PodRanges;

/// All of Davit's rules are in this table, so deleting it removes them.
const TABLE: &str = "inet davit";
/// Podman and kube-proxy translate sources at 100.
const PRIORITY: i32 = 90;
/// kube-proxy marks the connections that it must masquerade.
const MASQUERADE_MARK: u32 = 0x4000;

/// One node's chain.
#[derive(Debug)]
pub(crate) struct Rules {
    chain: String,
    /// The chain as `nft` listed it just after it was written.
    listed: String,
    script: String,
}

impl Rules {
    pub async fn write(ranges: &PodRanges) -> Result<Self> {
        let chain = chain_name(ranges);
        let mut rules = Self { script: script(&chain, ranges), chain, listed: String::new() };
        rules.rewrite().await?;
        Ok(rules)
    }

    /// Writes them again if someone has flushed or changed them, and returns whether it did.
    pub async fn restore(&mut self) -> Result<bool> {
        if self.list().await.is_ok_and(|listed| listed == self.listed) {
            return Ok(false);
        }
        self.rewrite().await.map(|()| true)
    }

    /// One transaction, so no packet meets an empty chain.
    async fn rewrite(&mut self) -> Result<()> {
        NFT.run(&[&self.script]).await.context("cannot write the firewall rules")?;
        self.listed = self.list().await?;
        // Flushed in between, the empty chain would pass for the right one ever after.
        if !self.listed.contains("snat") {
            self.listed.clear();
        }
        Ok(())
    }

    async fn list(&self) -> Result<String> {
        NFT.run(&[&format!("list chain {TABLE} {}", self.chain)]).await
    }
}

/// Named after the range, which no other node on the machine can have.
fn chain_name(ranges: &PodRanges) -> String {
    let first = ranges.node.first().map(ToString::to_string).unwrap_or_default();
    format!("pods_{}", first.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

fn script(chain: &str, ranges: &PodRanges) -> String {
    let mut script = format!(
        "add table {TABLE}\n\
         add chain {TABLE} {chain} {{ type nat hook postrouting priority {PRIORITY}; }}\n\
         flush chain {TABLE} {chain}\n"
    );
    for own in &ranges.node {
        let ip = if own.addr().is_ipv4() { "ip" } else { "ip6" };
        for cluster in ranges.cluster.iter().filter(|cluster| cluster.addr().is_ipv4() == own.addr().is_ipv4()) {
            // Traffic within the node is left alone: a pod that calls itself through a Service must be masqueraded.
            let _ = writeln!(
                script,
                "add rule {TABLE} {chain} {ip} saddr {own} {ip} daddr {cluster} {ip} daddr != {own} \
                 meta mark & {MASQUERADE_MARK:#x} == 0 snat {ip} to {ip} saddr"
            );
        }
    }
    script
}
