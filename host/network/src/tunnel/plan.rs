//! What the operator decides about a node's tunnel, and the addresses that follow from it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use ipnet::{IpNet, Ipv4Net};
use ring::digest::{SHA256, digest};
use rustls::pki_types::ServerName;

use crate::ranges::PodRanges;

/// The API server allows no larger range of Services than this, unless it has several.
const WIDEST_SERVICE_PREFIX: u32 = 12;

/// Where agents dial.
#[derive(Debug, Clone, PartialEq)]
pub struct ServerAddress {
    host: String,
    pub port: u16,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TunnelSettings {
    pub address: ServerAddress,
    /// None for every address of this machine, at the port of `address`.
    pub listen: Option<SocketAddr>,
    pub key_file: PathBuf,
    /// The key's file is Davit's own, and is made if it is missing.
    pub makes_key: bool,
    /// Empty where the operator has not said.
    pub service_cidr: Vec<IpNet>,
    /// What pods may reach besides pods and Services.
    pub allow: Vec<IpNet>,
    /// Whether the cluster routes the node's range to this machine. If not, what pods send is masqueraded.
    pub inbound: bool,
    /// What one pod may send in a second.
    pub megabits: NonZeroU32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TunnelPlan {
    pub node: String,
    pub settings: TunnelSettings,
    /// The addresses of this node's pods.
    pub range: Ipv4Net,
    pub(super) node_ip: IpAddr,
    pub(super) pods: Vec<Ipv4Net>,
    /// Where the operator gave no range for Services. Only what kube-proxy translates may go there.
    pub(super) guessed_services: Option<Ipv4Net>,
}

impl TunnelSettings {
    pub const DEFAULT_MEGABITS: NonZeroU32 = NonZeroU32::new(2000).unwrap();
}

impl FromStr for ServerAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_host = |host: &str| match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) => inner.parse::<std::net::Ipv6Addr>().is_ok_and(|ip| !ip.is_unspecified()),
            None => !host.contains(':') && host != "0.0.0.0" && ServerName::try_from(host).is_ok(),
        };
        let parts = text.trim().rsplit_once(':').filter(|(host, _)| is_host(host));
        let address = parts.and_then(|(host, port)| Some(Self { host: host.into(), port: port.parse().ok()? }));
        address
            .filter(|address| address.port != 0)
            .with_context(|| format!("`{text}` is not an address that pods could dial; write it as HOST:PORT"))
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl TunnelPlan {
    /// `api_service` is the address of Service `default/kubernetes`, which is the first of the Services' range.
    pub fn new(
        node: &str,
        node_ip: IpAddr,
        settings: &TunnelSettings,
        ranges: &PodRanges,
        api_service: Option<Ipv4Addr>,
    ) -> Result<Self> {
        let range =
            *ipv4(&ranges.node).first().context("a tunnel carries only IPv4, and the Node's podCIDR is IPv6")?;
        ensure!(range.prefix_len() <= 29, "the Node's podCIDR {range} is too small for a tunnel; it needs a /29");
        let guessed_services = match api_service {
            _ if !settings.service_cidr.is_empty() => None,
            Some(first) => Some(widest_range_from(first)),
            None => anyhow::bail!("Service default/kubernetes has no IPv4 address; set `service_cidr`"),
        };
        let (node, settings) = (node.into(), settings.clone());
        Ok(Self { node, settings, range, node_ip, pods: ipv4(&ranges.cluster), guessed_services })
    }

    /// The machine's own address on the device. It is the range's last, because a remote cluster with the same range
    /// has its gateway at the first.
    pub(super) fn gateway(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.range.broadcast().to_bits() - 1)
    }

    /// Named after the range, which no other node on the machine can have.
    pub(super) fn device(&self) -> String {
        let hash = digest(&SHA256, self.range.to_string().as_bytes());
        format!("davit{}", hex::encode(&hash.as_ref()[..4]))
    }

    /// The ranges that pods may reach whole.
    pub(super) fn open_ranges(&self) -> Vec<Ipv4Net> {
        [self.pods.clone(), ipv4(&self.settings.service_cidr), ipv4(&self.settings.allow)].concat()
    }

    /// What agents send through the tunnel.
    pub fn routes(&self) -> Vec<Ipv4Net> {
        Ipv4Net::aggregate(&self.open_ranges().into_iter().chain(self.guessed_services).collect())
    }
}

pub(super) fn ipv4(ranges: &[IpNet]) -> Vec<Ipv4Net> {
    let of_ipv4 = |range: &IpNet| if let IpNet::V4(range) = range { Some(range.trunc()) } else { None };
    ranges.iter().filter_map(of_ipv4).collect()
}

fn widest_range_from(first: Ipv4Addr) -> Ipv4Net {
    let network = first.to_bits() & !1;
    let prefix = (32 - network.trailing_zeros()).max(WIDEST_SERVICE_PREFIX);
    Ipv4Net::new_assert(network.into(), prefix as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guess_covers_the_usual_installers_ranges() {
        for (first, range) in [
            ("10.96.0.1", "10.96.0.0/12"),
            ("10.43.0.1", "10.43.0.0/16"),
            ("10.0.0.1", "10.0.0.0/12"),
            ("34.118.224.1", "34.118.224.0/19"),
        ] {
            assert_eq!(widest_range_from(first.parse().unwrap()).to_string(), range);
        }
    }

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        for good in ["davit.example:443", "192.0.2.1:1", "[2001:db8::1]:443"] {
            assert_eq!(good.parse::<ServerAddress>().unwrap().to_string(), good);
        }
        for bad in ["davit", ":443", "a b:1", "a:0", "a:70000", "https://a:1", "0.0.0.0:1", "[::]:1", "::1:443"] {
            assert!(bad.parse::<ServerAddress>().is_err(), "{bad}");
        }
    }
}
