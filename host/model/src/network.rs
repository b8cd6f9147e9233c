//! Which addresses count as a node's pods.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;

/// The ranges that probes, hooks and port-forwards may reach. A guest's reported IP and a pod's `httpGet.host` are
/// both untrusted.
#[derive(Debug, Clone, Default)]
pub struct PodNetwork(Arc<[IpNet]>);

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("{0} is outside this node's pod network; an operator can add it to the node's pod_networks")]
    Outside(String),
    #[error("dial tcp {address}: connect: {}", .source.kind())]
    Failed { address: String, source: std::io::Error },
    /// The pod did not accept a connection that the provider made.
    #[error("dial tcp {address}: connect: {cause}")]
    Refused { address: String, cause: String },
    #[error("the provider could not connect to the pod: {0}")]
    Backend(String),
}

impl PodNetwork {
    /// Entries that are not CIDRs grant nothing.
    pub fn new(ranges: &[String]) -> Self {
        Self(ranges.iter().filter_map(|range| range.parse().ok()).collect())
    }

    /// Names are never resolved: only a literal address, or `localhost`, can be inside.
    pub fn admit(&self, host: &str) -> Result<IpAddr, DialError> {
        let local = host.eq_ignore_ascii_case("localhost").then_some(Ipv4Addr::LOCALHOST.into());
        local
            .or_else(|| host.parse::<IpAddr>().ok())
            .map(|ip| ip.to_canonical())
            .filter(|ip| self.0.iter().any(|range| range.contains(ip)))
            .ok_or_else(|| DialError::Outside(host.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_literal_addresses_inside_a_range_are_admitted() {
        let network = PodNetwork::new(&["10.88.0.0/16".into(), "nonsense".into()]);
        assert!(network.admit("10.88.3.4").is_ok());
        assert!(network.admit("::ffff:10.88.3.4").is_ok());
        for outside in ["10.89.0.1", "127.0.0.1", "::ffff:127.0.0.1", "localhost", ""] {
            assert!(matches!(network.admit(outside), Err(DialError::Outside(_))), "{outside}");
        }
    }
}
