//! Checks on the address that a name resolves to. They run inside the client's resolver, so what is checked is what
//! is dialled. An origin that is a literal address names that address itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Public,
    /// Private and loopback ranges.
    Private,
    /// Link-local and reserved ranges, and the clouds' metadata services.
    Special,
}

fn reach_v4(ip: Ipv4Addr) -> Reach {
    match ip.octets() {
        [0, ..] | [169, 254, ..] | [224..=255, ..] | [192, 0, 0, _] => Reach::Special,
        [168, 63, 129, 16] | [100, 100, 100, 200] => Reach::Special,
        [10 | 127, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] | [198, 18 | 19, ..] => {
            Reach::Private
        }
        _ => Reach::Public,
    }
}

fn reach_v6(ip: Ipv6Addr) -> Reach {
    let embedded = |high: u16, low: u16| reach_v4((u32::from(high) << 16 | u32::from(low)).into());
    match ip.segments() {
        [0, 0, 0, 0, 0, 0, 0, 1] => Reach::Private,
        // IPv4 as mapped, translated by NAT64, and carried by 6to4.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            embedded(high, low)
        }
        [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] | [0x2001, 0, ..] => Reach::Special,
        [0xfc00..=0xfdff, ..] => Reach::Private,
        [0x2000..=0x3fff, ..] => Reach::Public,
        _ => Reach::Special,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{name} resolves to {ip}, which is not public; if that is right, add its range to the grant's networks")]
pub(crate) struct Forbidden {
    name: String,
    ip: IpAddr,
}

/// Which addresses an endpoint's name may lead to.
pub(crate) struct AddressRule {
    pub reach: Reach,
    pub networks: Vec<IpNet>,
}

impl AddressRule {
    fn allows(&self, ip: IpAddr) -> bool {
        let reach = match ip {
            IpAddr::V4(ip) => reach_v4(ip),
            IpAddr::V6(ip) => reach_v6(ip),
        };
        reach <= self.reach || self.networks.iter().any(|network| network.contains(&ip.to_canonical()))
    }

    /// The addresses that may be dialled. It is an error if the name has addresses and none may.
    pub fn filter(&self, name: &str, addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Forbidden> {
        let (allowed, refused): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|address| self.allows(address.ip()));
        match refused.first() {
            Some(address) if allowed.is_empty() => Err(Forbidden { name: name.to_owned(), ip: address.ip() }),
            _ => Ok(allowed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(reach: Reach, networks: &[&str], ip: &str) -> bool {
        let networks = networks.iter().map(|network| network.parse().unwrap()).collect();
        AddressRule { reach, networks }.allows(ip.parse().unwrap())
    }

    #[test]
    fn addresses_are_judged_in_every_disguise() {
        for public in ["203.0.113.7", "172.32.0.1", "2001:db8::1", "::ffff:203.0.113.7", "64:ff9b::cb00:7107"] {
            assert!(allowed(Reach::Public, &[], public), "{public}");
        }
        for private in
            ["127.0.0.1", "10.1.2.3", "172.16.0.1", "100.64.0.1", "::1", "fd12::1", "::ffff:10.0.0.1", "2002:a00:1::"]
        {
            assert!(!allowed(Reach::Public, &[], private) && allowed(Reach::Private, &[], private), "{private}");
        }
        for special in [
            "169.254.1.1",
            "0.0.0.0",
            "224.0.0.1",
            "::",
            "fe80::1",
            "::10.0.0.1",
            "::ffff:169.254.1.1",
            "64:ff9b::a9fe:101",
        ] {
            assert!(!allowed(Reach::Private, &[], special), "{special}");
        }
    }

    #[test]
    fn a_granted_network_opens_only_itself() {
        assert!(allowed(Reach::Public, &["10.1.0.0/16"], "::ffff:10.1.2.3"));
        assert!(!allowed(Reach::Public, &["10.1.0.0/16"], "10.2.0.1"));
    }
}
