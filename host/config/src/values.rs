//! The small values of flags and tables. Each is checked as it is read, so that an error can point at it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use davit_kubelet::{BackendOutage, Threshold};
use davit_model::names::{is_dns_name, is_label_text, is_qualified_name};
use ipnet::IpNet;
use serde::de::{self, Deserialize, Deserializer};

/// Lets a table give the value as the text that its flag takes.
macro_rules! deserialize_from_text {
    ($($value:ty),*) => {$(
        impl<'de> Deserialize<'de> for $value {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                Scalar::deserialize(input)?.0.parse().map_err(de::Error::custom)
            }
        }
    )*};
}
deserialize_from_text!(Name, Network, Cidr, Outage, Os, Interval, Port, Address, Percent, Thresholds, TunnelAddress);

/// Text, or a number or boolean taken as text.
#[derive(Debug, Clone, PartialEq)]
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(input)? {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Array(_) | toml::Value::Table(_) => Err(de::Error::custom(
                "expected one value, not a list or a table (a key that holds a dot needs quotes around it)",
            )),
            other => Ok(Self(other.to_string())),
        }
    }
}

pub fn split_pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    ensure!(!key.trim().is_empty(), "the key before `=` is missing");
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// An entry of a table, which a flag gives as `KEY=VALUE`.
pub trait Entry: Sized {
    fn new(key: &str, value: &str) -> Result<Self>;

    fn parse(text: &str) -> Result<Self> {
        let (key, value) = split_pair(text)?;
        Self::new(&key, &value)
    }
}

pub fn entries<'de, D: Deserializer<'de>, T: Entry>(input: D) -> Result<Vec<T>, D::Error> {
    let table = BTreeMap::<String, Scalar>::deserialize(input)?;
    table.iter().map(|(key, value)| T::new(key, &value.0).map_err(de::Error::custom)).collect()
}

/// A resource, and how much of it there is.
#[derive(Debug, Clone, PartialEq)]
pub struct Amount(pub String, pub u64);

impl Entry for Amount {
    fn new(resource: &str, quantity: &str) -> Result<Self> {
        let resource = if resource.contains(['/', '-']) { resource.to_owned() } else { resource.to_lowercase() };
        let standard = ["cpu", "memory", "pods", "ephemeral-storage"].contains(&resource.as_str());
        ensure!(
            standard || resource.starts_with("hugepages-") || (resource.contains('/') && is_qualified_name(&resource)),
            "`{resource}` is not a resource; use cpu, memory, pods, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME"
        );
        let examples = match resource.as_str() {
            "cpu" => "20, 0.5 or 500m",
            _ if is_counted_in_bytes(&resource) => "512Mi, 4Gi or 4G",
            _ => "1 or 20",
        };
        let amount = davit_kubelet::parse_amount(&resource, quantity.trim())
            .map_err(|_| anyhow!("`{quantity}` is not a quantity of {resource}; write it like {examples}"))?;
        Ok(Self(resource, amount))
    }
}

pub fn is_counted_in_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

#[derive(Debug, Clone, PartialEq)]
pub struct Label(pub String, pub String);

impl Entry for Label {
    fn new(key: &str, value: &str) -> Result<Self> {
        let value = value.trim();
        ensure!(is_qualified_name(key), "`{key}` is not a valid key: after an optional DOMAIN/, {LABEL_RULE}");
        ensure!(value.is_empty() || is_label_text(value), "`{value}` is not a valid value for {key}: {LABEL_RULE}");
        Ok(Self(key.to_owned(), value.to_owned()))
    }
}

const LABEL_RULE: &str = "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

/// The name of a node, a namespace or a domain.
#[derive(Debug, Clone, PartialEq)]
pub struct Name(pub String);

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(
            is_dns_name(text),
            "`{text}` is not a valid name: use lower-case letters, digits, `-` and `.`, with a letter or digit at each end"
        );
        Ok(Self(text.to_owned()))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: &'static str,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: &str) -> Result<Self> {
        let Label(key, value) = Label::new(key.trim(), value)?;
        let effect = ["NoSchedule", "PreferNoSchedule", "NoExecute"]
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(effect.trim()))
            .with_context(|| {
                format!("`{effect}` is not a taint effect; use NoSchedule, PreferNoSchedule or NoExecute")
            })?;
        Ok(Self { key, value, effect })
    }
}

impl FromStr for Taint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (pair, effect) = text
            .rsplit_once(':')
            .with_context(|| format!("`{text}` is not a taint; write KEY=VALUE:EFFECT, such as team=a:NoSchedule"))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Self::new(key, value, effect)
    }
}

impl<'de> Deserialize<'de> for Taint {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(untagged, deny_unknown_fields, expecting = "expected \"KEY=VALUE:EFFECT\" or { key, value, effect }")]
        enum Written {
            Text(String),
            Table { key: String, value: Option<String>, effect: String },
        }
        match Written::deserialize(input)? {
            Written::Text(text) => text.parse(),
            Written::Table { key, value, effect } => Self::new(&key, &value.unwrap_or_default(), &effect),
        }
        .map_err(de::Error::custom)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Network(pub davit_kubelet::Network);

impl FromStr for Network {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "backend" => Ok(Self(davit_kubelet::Network::Backend)),
            "bridge" => Ok(Self(davit_kubelet::Network::Bridge)),
            "tunnel" => Ok(Self(davit_kubelet::Network::Tunnel)),
            _ => bail!("`{text}` is not a kind of network; use backend, bridge or tunnel"),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct TunnelAddress(pub davit_network::tunnel::ServerAddress);

impl FromStr for TunnelAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cidr(pub IpNet);

impl FromStr for Cidr {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = text.trim().parse().map(Self);
        range.map_err(|_| anyhow!("`{text}` is not a range of addresses; write it like 10.244.0.0/16"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outage(pub BackendOutage);

impl FromStr for Outage {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().replace(['_', '-'], "").as_str() {
            "stayready" => Ok(Self(BackendOutage::StayReady)),
            "notready" => Ok(Self(BackendOutage::NotReady)),
            _ => bail!("`{text}` is not something that a node can do in an outage; use stay-ready or not-ready"),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Os(pub String);

impl FromStr for Os {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let os = text.trim().to_lowercase();
        ensure!(os == "linux" || os == "windows", "`{text}` is not an operating system; use linux or windows");
        Ok(Self(os))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Interval(pub Duration);

impl FromStr for Interval {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let written = text.trim().parse::<jiff::SignedDuration>().ok().and_then(|span| Duration::try_from(span).ok());
        written
            .filter(|span| (Duration::from_millis(100)..=Duration::from_secs(24 * 3600)).contains(span))
            .map(Self)
            .with_context(|| format!("`{text}` is not an interval between 100ms and 24h; write it like 30s or 5m"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Percent(pub u8);

impl FromStr for Percent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let percent = text.trim().parse().ok().filter(|percent| *percent <= 100);
        percent.map(Self).with_context(|| format!("`{text}` is not a percentage; use a whole number from 0 to 100"))
    }
}

/// Eviction thresholds, joined by commas. The empty text is none.
#[derive(Debug, Clone, PartialEq)]
pub struct Thresholds(pub Vec<Threshold>);

impl FromStr for Thresholds {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let written = text.split(',').filter(|threshold| !threshold.trim().is_empty());
        Ok(Self(written.map(str::parse).collect::<Result<_, _>>()?))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Port(pub u16);

impl FromStr for Port {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().parse().map(Self).map_err(|_| anyhow!("`{text}` is not a port; use a number up to 65535"))
    }
}

/// Where to listen: `HOST:PORT`, or `:PORT` for every IPv4 address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let address = match text.trim().strip_prefix(':') {
            Some(port) => port.parse().ok().map(|port| (Ipv4Addr::UNSPECIFIED, port).into()),
            None => text.trim().to_socket_addrs().ok().and_then(|mut found| found.next()),
        };
        address.map(Self).with_context(|| format!("`{text}` is not an address; write it like 127.0.0.1:9090 or :9090"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_is_read_in_the_units_that_the_kubelet_wants() {
        assert_eq!(Amount::parse("CPU= 1.5").unwrap(), Amount("cpu".into(), 1500));
        assert_eq!(Amount::parse("nvidia.com/gpu=2").unwrap(), Amount("nvidia.com/gpu".into(), 2));
        for bad in ["cpus=2", "memory=4GB", "memory", "pods=-1", "=3"] {
            assert!(Amount::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn taints_are_read_as_kubectl_writes_them() {
        assert_eq!("a.io/b=c:noexecute".parse::<Taint>().unwrap(), Taint::new("a.io/b", "c", "NoExecute").unwrap());
        assert_eq!("b:NoSchedule".parse::<Taint>().unwrap().value, "");
        for bad in ["b=c", "b=c:Never", "b c=d:NoSchedule", ":NoSchedule"] {
            assert!(bad.parse::<Taint>().is_err(), "{bad}");
        }
    }

    #[test]
    fn names_follow_the_api_servers_rules() {
        assert_eq!(" edge-1.example ".parse::<Name>().unwrap().0, "edge-1.example");
        for bad in ["", "Edge", "a_b", "-a", "a..b", "../a"] {
            assert!(bad.parse::<Name>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_interval_needs_a_unit_and_a_sane_size() {
        assert_eq!("1m30s".parse::<Interval>().unwrap().0, Duration::from_secs(90));
        for bad in ["30", "0s", "-5s", "9000h"] {
            assert!(bad.parse::<Interval>().is_err(), "{bad}");
        }
    }
}
