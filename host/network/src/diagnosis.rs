//! Finds the machine's settings that would break Services. It changes nothing.

use anyhow::{Context, Result};
use davit_tunnel::device;
use serde::Deserialize;

use crate::command::{IP, IP6TABLES_LEGACY, IPTABLES_LEGACY, NFT, Tool};
use crate::ranges::PodRanges;

/// What differs between IPv4 and IPv6.
struct Family {
    is_ipv4: bool,
    nft: &'static str,
    iptables: &'static str,
    legacy: Tool,
    /// Lists the tables of iptables-legacy that are in use.
    legacy_tables: &'static str,
    forwarding: &'static str,
}

const IPV4: Family = Family {
    is_ipv4: true,
    nft: "ip",
    iptables: "iptables",
    legacy: IPTABLES_LEGACY,
    legacy_tables: "/proc/net/ip_tables_names",
    forwarding: "net.ipv4.ip_forward",
};
const IPV6: Family = Family {
    is_ipv4: false,
    nft: "ip6",
    iptables: "ip6tables",
    legacy: IP6TABLES_LEGACY,
    legacy_tables: "/proc/net/ip6_tables_names",
    forwarding: "net.ipv6.conf.all.forwarding",
};

#[derive(Deserialize)]
struct Listing {
    nftables: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    chain: Option<Chain>,
}

#[derive(Deserialize)]
struct Chain {
    family: String,
    table: String,
    name: String,
    hook: Option<String>,
    policy: Option<String>,
}

/// Each problem, with its fix. With no ranges, as before the Node exists, it looks at the kernel's settings for IPv4,
/// and cannot judge the firewall.
pub async fn diagnose(ranges: Option<&PodRanges>) -> Vec<String> {
    let families = [(IPV4, ranges.is_none_or(PodRanges::has_ipv4)), (IPV6, ranges.is_some_and(PodRanges::has_ipv6))];
    find_problems(ranges, &families, true).await
}

/// Like [`diagnose`], for a tunnel, which needs no bridge and carries only IPv4.
pub async fn diagnose_tunnel(ranges: Option<&PodRanges>) -> Vec<String> {
    let mut problems = find_problems(ranges, &[(IPV4, true)], false).await;
    if let Err(error) = std::fs::File::options().read(true).write(true).open(device::PATH) {
        problems.push(format!("cannot open {}: {error}; run `modprobe tun`, and run Davit as root", device::PATH));
    }
    problems
}

async fn find_problems(ranges: Option<&PodRanges>, families: &[(Family, bool)], has_bridge: bool) -> Vec<String> {
    let mut problems: Vec<_> = IP.run(&["-Version"]).await.err().iter().map(|error| format!("{error:#}")).collect();
    for (family, _) in families.iter().filter(|(_, is_used)| *is_used) {
        let of_pods = ranges.iter().flat_map(|ranges| &ranges.cluster);
        let of_pods: Vec<_> =
            of_pods.filter(|range| range.addr().is_ipv4() == family.is_ipv4).map(ToString::to_string).collect();
        problems.extend(family.sysctl_problems(has_bridge).await);
        for found in [family.nftables_problems(&of_pods).await, family.legacy_problems(&of_pods).await] {
            problems.extend(found.unwrap_or_else(|error| vec![format!("cannot read the firewall: {error:#}")]));
        }
    }
    let mut seen = std::collections::HashSet::new();
    problems.retain(|problem| seen.insert(problem.clone()));
    problems
}

impl Family {
    async fn sysctl_problems(&self, has_bridge: bool) -> Vec<String> {
        let switch_on = |name: &str, effect: &str| {
            format!("{name} is 0, so {effect}; run `sysctl -w {name}=1`, and keep it in /etc/sysctl.d")
        };
        let mut problems = Vec::new();
        if sysctl(self.forwarding).await.as_deref() == Some("0") {
            problems.push(switch_on(self.forwarding, "this machine routes nothing for pods or Services"));
        }
        if !has_bridge {
            return problems;
        }
        let filter = format!("net.bridge.bridge-nf-call-{}", self.iptables);
        let effect = "a pod gets no answer from a Service's pods on the same node";
        match sysctl(&filter).await.as_deref() {
            None => problems.push(format!(
                "the module br_netfilter is not loaded, so {effect}; run `modprobe br_netfilter`, and list it in \
                 /etc/modules-load.d"
            )),
            Some("0") => problems.push(switch_on(&filter, effect)),
            Some(_) => {}
        }
        problems
    }

    /// This also sees the rules of iptables where that is built on nftables, as on current distributions.
    async fn nftables_problems(&self, ranges: &[String]) -> Result<Vec<String>> {
        let listing = NFT.run(&["--json", "list", "chains"]).await?;
        let listing: Listing = serde_json::from_str(&listing).context("`nft` listed its chains in an unknown form")?;
        let chains = listing.nftables.into_iter().filter_map(|entry| entry.chain);
        let forwarding = chains.filter(|chain| chain.hook.as_deref() == Some("forward"));
        let mut problems = Vec::new();
        for Chain { family, table, name, policy, .. } in forwarding {
            // firewalld's policy is to accept, and its last rule rejects.
            let drops = policy.as_deref() == Some("drop") || table == "firewalld";
            if !drops || ![self.nft, "inet"].contains(&family.as_str()) {
                continue;
            }
            let rules = NFT.run(&["list", "table", &family, &table]).await?;
            let Some(range) = first_not_accepted(ranges, &rules) else { continue };
            let ip = self.nft;
            let fix = if table == "firewalld" {
                format!("`firewall-cmd --permanent --zone=trusted --add-source={range}` and `firewall-cmd --reload`")
            } else if family != "inet" && name == "FORWARD" {
                accept_with(self.iptables, range)
            } else {
                let insert = format!("nft insert rule {family} {table} {name} {ip}");
                format!("`{insert} saddr {range} accept` and `{insert} daddr {range} accept`")
            };
            problems.push(dropping(&format!("chain {name} of table {family} {table}"), &fix));
        }
        Ok(problems)
    }

    async fn legacy_problems(&self, ranges: &[String]) -> Result<Vec<String>> {
        // Asking iptables-legacy about a table would load it.
        let tables = tokio::fs::read_to_string(self.legacy_tables).await.unwrap_or_default();
        if !tables.lines().any(|table| table == "filter") {
            return Ok(Vec::new());
        }
        let (program, rules) = (format!("{}-legacy", self.iptables), self.legacy.run(&["--list-rules"]).await?);
        let dropped = first_not_accepted(ranges, &rules).filter(|_| rules.contains("-P FORWARD DROP"));
        let problem = |range| dropping(&format!("chain FORWARD of {program}"), &accept_with(&program, range));
        Ok(dropped.map(problem).into_iter().collect())
    }
}

async fn sysctl(name: &str) -> Option<String> {
    let value = tokio::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).await.ok()?;
    Some(value.trim().to_owned())
}

/// A range counts as accepted if one rule accepts what comes from it and one what goes to it, or if firewalld sends it
/// to its trusted zone. Podman's own rule for replies to the bridge does not count.
fn first_not_accepted<'a>(ranges: &'a [String], rules: &str) -> Option<&'a str> {
    let accepts = |sides: [&str; 2], range: &str| {
        rules.lines().filter(|rule| !rule.to_lowercase().contains("established")).any(|rule| {
            let words: Vec<_> = rule.split_whitespace().collect();
            let names_range = words.windows(2).any(|pair| sides.contains(&pair[0]) && pair[1] == range);
            names_range && words.iter().any(|word| word.eq_ignore_ascii_case("accept"))
        })
    };
    let is_trusted = |range: &str| rules.lines().any(|rule| rule.contains(range) && rule.contains("_trusted"));
    let is_accepted =
        |range: &&str| is_trusted(range) || accepts(["saddr", "-s"], range) && accepts(["daddr", "-d"], range);
    ranges.iter().map(String::as_str).find(|range| !is_accepted(range))
}

fn accept_with(iptables: &str, range: &str) -> String {
    format!("`{iptables} -I FORWARD -s {range} -j ACCEPT` and `{iptables} -I FORWARD -d {range} -j ACCEPT`")
}

fn dropping(chain: &str, fix: &str) -> String {
    format!("{chain} drops forwarded traffic, so other nodes cannot reach the pods; run {fix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_must_be_accepted_both_ways_and_not_only_for_replies() {
        let ranges = ["10.244.0.0/16".to_owned()];
        let from = "ip saddr 10.244.0.0/16 counter packets 0 bytes 0 accept\n";
        let lacking = ["", "ip daddr 10.244.0.0/16 ct state related,established accept", "ip daddr 10.244.0.0/16 drop"];
        for to in lacking {
            assert_eq!(first_not_accepted(&ranges, &format!("{from}{to}")), Some("10.244.0.0/16"), "{to}");
        }
        let enough = [
            &format!("{from}ip daddr 10.244.0.0/16 accept"),
            "-A FORWARD -d 10.244.0.0/16 -j ACCEPT\n-A FORWARD -s 10.244.0.0/16 -j ACCEPT",
            "ip saddr 10.244.0.0/16 goto filter_FWD_trusted",
        ];
        for rules in enough {
            assert_eq!(first_not_accepted(&ranges, rules), None, "{rules}");
        }
    }
}
