//! The addresses of one node's pods, and of all the cluster's.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;

/// What most installers give a cluster's pods, in IPv4 and IPv6.
const USUAL_CLUSTER_PREFIXES: (u8, u8) = (16, 56);
const SHORTEST_PREFIX: u8 = 8;

#[derive(Debug, Clone, PartialEq)]
pub struct PodRanges {
    /// At most one of each IP family, in the Node's order.
    pub node: Vec<IpNet>,
    /// Traffic to these keeps its source address.
    pub cluster: Vec<IpNet>,
}

impl PodRanges {
    /// `pod_cidrs` are the Node's, and `cluster_cidr` is the operator's. For an IP family that it leaves out, the
    /// cluster's range is taken to be of the usual size around the node's.
    pub fn new(pod_cidrs: &[String], cluster_cidr: &[IpNet]) -> Result<Self> {
        ensure!(
            !pod_cidrs.is_empty(),
            "the Node has no podCIDR; run kube-controller-manager with --allocate-node-cidrs and --cluster-cidr, or \
             set the Node's spec.podCIDRs"
        );
        let node: Vec<_> = pod_cidrs.iter().map(|text| node_range(text)).collect::<Result<_>>()?;
        let mut cluster = Vec::new();
        for own in &node {
            let given: Vec<_> = cluster_cidr.iter().filter(|it| it.addr().is_ipv4() == own.addr().is_ipv4()).collect();
            if given.is_empty() {
                cluster.push(usual_range_around(*own));
                continue;
            }
            ensure!(
                given.iter().any(|range| range.contains(own)),
                "the Node's podCIDR {own} is outside `cluster_cidr`; set that to the range of all the cluster's pods"
            );
            cluster.extend(given.into_iter().map(IpNet::trunc));
        }
        Ok(Self { node, cluster })
    }

    pub fn has_ipv4(&self) -> bool {
        self.node.iter().any(|range| range.addr().is_ipv4())
    }

    pub fn has_ipv6(&self) -> bool {
        self.node.iter().any(|range| range.addr().is_ipv6())
    }
}

/// Probes may dial the whole range, so it must not reach the machine itself or a cloud's metadata service.
fn node_range(text: &str) -> Result<IpNet> {
    let range = text.parse::<IpNet>().with_context(|| format!("the Node's podCIDR `{text}` is not a range"))?.trunc();
    let reserved = ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "::/8", "fe80::/10", "ff00::/8"];
    let mut reserved = reserved.iter().filter_map(|reserved| reserved.parse::<IpNet>().ok());
    let is_reserved = reserved.any(|reserved| reserved.contains(&range) || range.contains(&reserved));
    // The bridge takes one address, and so do the range's two ends.
    let sizes = SHORTEST_PREFIX..=range.max_prefix_len() - 2;
    ensure!(
        !is_reserved && sizes.contains(&range.prefix_len()),
        "the Node's podCIDR {range} cannot hold pods; correct the cluster's pod range, and delete the Node to have it \
         assigned again"
    );
    Ok(range)
}

fn usual_range_around(own: IpNet) -> IpNet {
    let usual = match own.addr() {
        IpAddr::V4(_) => USUAL_CLUSTER_PREFIXES.0,
        IpAddr::V6(_) => USUAL_CLUSTER_PREFIXES.1,
    };
    IpNet::new(own.addr(), usual.min(own.prefix_len())).map_or(own, |range| range.trunc())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster_of(pod_cidrs: &[&str], cluster_cidr: &[&str]) -> Result<Vec<String>> {
        let pod_cidrs: Vec<_> = pod_cidrs.iter().map(ToString::to_string).collect();
        let given: Vec<_> = cluster_cidr.iter().map(|range| range.parse().unwrap()).collect();
        Ok(PodRanges::new(&pod_cidrs, &given)?.cluster.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn the_clusters_range_is_given_or_assumed_for_each_family() {
        let own = ["fd00:10:244:3::/64", "10.244.3.0/24"];
        assert_eq!(cluster_of(&own, &[]).unwrap(), ["fd00:10:244::/56", "10.244.0.0/16"]);
        assert_eq!(cluster_of(&own, &["10.240.0.1/12"]).unwrap(), ["fd00:10:244::/56", "10.240.0.0/12"]);
        assert_eq!(cluster_of(&["10.64.0.0/14"], &["fd00::/48"]).unwrap(), ["10.64.0.0/14"]);
    }

    #[test]
    fn a_range_that_cannot_hold_pods_is_refused() {
        assert!(cluster_of(&[], &[]).unwrap_err().to_string().contains("--allocate-node-cidrs"));
        assert!(cluster_of(&["10.244.3.0/24"], &["10.0.0.0/16"]).unwrap_err().to_string().contains("outside"));
        let dangerous = ["0.0.0.0/0", "127.0.0.0/24", "169.0.0.0/8", "::/64", "::ffff:127.0.0.0/104", "fe80::/64"];
        for range in dangerous.into_iter().chain(["10.0.0.0/7", "10.0.0.0/31", "10.0.0.0", ""]) {
            assert!(cluster_of(&[range], &[]).is_err(), "{range}");
        }
    }
}
