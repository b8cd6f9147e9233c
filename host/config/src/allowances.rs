//! The entries of `allow`: what pods may ask of the backend's machine, and in which namespaces.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};
use davit_kubelet::{Allowances, NodeAllowances};
use serde::de::{self, Deserialize, Deserializer};

use crate::values::{Name, Scalar};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Allowance {
    HostPath,
    HostNamespaces,
    Privileged,
    Capabilities,
    Unconfined,
    HostPorts,
}

impl Allowance {
    pub const ALL: &[Self] = &[
        Self::HostPath,
        Self::HostNamespaces,
        Self::Privileged,
        Self::Capabilities,
        Self::Unconfined,
        Self::HostPorts,
    ];

    /// A list of allowances, in the form in which admission takes it.
    pub fn combine(list: &[Self]) -> Allowances {
        Allowances {
            host_path: list.contains(&Self::HostPath),
            host_namespaces: list.contains(&Self::HostNamespaces),
            privileged: list.contains(&Self::Privileged),
            capabilities: list.contains(&Self::Capabilities),
            unconfined: list.contains(&Self::Unconfined),
            host_ports: list.contains(&Self::HostPorts),
        }
    }
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().replace('_', "-").as_str() {
            "host-path" => Ok(Self::HostPath),
            "host-namespaces" => Ok(Self::HostNamespaces),
            "privileged" => Ok(Self::Privileged),
            "capabilities" => Ok(Self::Capabilities),
            "unconfined" => Ok(Self::Unconfined),
            "host-ports" => Ok(Self::HostPorts),
            _ => bail!(
                "`{text}` cannot be allowed; use host-path, host-namespaces, host-ports, capabilities, unconfined or \
                 privileged"
            ),
        }
    }
}

/// `ALLOWANCE` for every namespace, or `ALLOWANCE:NAMESPACE` for one.
#[derive(Debug, Clone, PartialEq)]
pub struct ScopedAllowance {
    allowance: Allowance,
    namespace: Option<String>,
}

impl ScopedAllowance {
    pub fn combine(list: &[Self]) -> NodeAllowances {
        let within = |namespace: Option<&String>| {
            let applying =
                list.iter().filter(|entry| entry.namespace.is_none() || entry.namespace.as_ref() == namespace);
            Allowance::combine(&applying.map(|entry| entry.allowance).collect::<Vec<_>>())
        };
        let named = list.iter().filter_map(|entry| entry.namespace.as_ref());
        NodeAllowances {
            everywhere: within(None),
            by_namespace: named.map(|namespace| (namespace.clone(), within(Some(namespace)))).collect(),
        }
    }
}

impl FromStr for ScopedAllowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((allowance, namespace)) = text.split_once(':') else {
            return Ok(Self { allowance: text.parse()?, namespace: None });
        };
        let name = namespace.to_lowercase().parse::<Name>().ok().filter(|name| !name.0.contains('.'));
        let Name(namespace) = name.with_context(|| {
            format!("`{text}` does not name one namespace; write it like privileged:kube-system, once for each")
        })?;
        Ok(Self { allowance: allowance.parse()?, namespace: Some(namespace) })
    }
}

impl<'de> Deserialize<'de> for ScopedAllowance {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Scalar::deserialize(input)?.0.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_gets_its_own_allowances_and_everybodys() {
        let list = ["host-ports", " Privileged : Kube-System ", "host_path:logs"].map(|text| text.parse().unwrap());
        let allow = ScopedAllowance::combine(&list);
        let everywhere = Allowances { host_ports: true, ..Allowances::default() };
        assert_eq!(allow.of("default"), everywhere);
        assert_eq!(allow.of("kube-system"), Allowances { privileged: true, ..everywhere });
        assert_eq!(allow.of("logs"), Allowances { host_path: true, ..everywhere });
    }

    #[test]
    fn a_mistyped_namespace_never_means_all_of_them() {
        for bad in ["privileged:", "privileged:*", "privileged:a:b", "privileged:a,b", "privileged:a.b", ":a"] {
            assert!(bad.parse::<ScopedAllowance>().is_err(), "{bad}");
        }
    }
}
