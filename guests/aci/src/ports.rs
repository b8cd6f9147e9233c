//! Which of a pod's ports its group declares.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use davit_sdk::*;
use serde_json::{Value, json};

/// From the service's FAQ.
const RESERVED: [RangeInclusive<u16>; 10] = [
    22..=22,
    1025..=1027,
    3389..=3399,
    9999..=9999,
    19000..=19000,
    19080..=19080,
    19100..=19100,
    19390..=19390,
    20000..=30000,
    49152..=65534,
];

/// By number, each port's protocol and container. A group may name a number only once.
pub struct Ports<'a>(BTreeMap<u16, (&'a str, &'a str)>);

impl<'a> Ports<'a> {
    /// In a group with no address a declaration changes nothing, so one that ACI would refuse is left out.
    pub fn of(workload: &'a Workload, has_address: bool) -> Result<Self> {
        let mut ports = BTreeMap::new();
        for container in workload.containers.iter().filter(|container| container.role == Role::App) {
            for port in &container.ports {
                let number = port.container_port;
                let refusal =
                    |why| Error::unsupported(format!("container {}: containerPort {number} {why}", container.name));
                if !matches!(port.protocol.as_str(), "TCP" | "UDP") {
                    return Err(refusal(format!("is {}; ACI has TCP and UDP", port.protocol)));
                }
                if port.host_port.is_some_and(|host_port| host_port != number) {
                    return Err(refusal("cannot be remapped by ACI; remove its hostPort".into()));
                }
                let obstacle = match ports.get(&number) {
                    _ if RESERVED.iter().any(|range| range.contains(&number)) => "is reserved by ACI; use another",
                    Some((protocol, _)) if *protocol != port.protocol => "is both TCP and UDP; ACI takes only one",
                    Some(_) => continue,
                    None => {
                        ports.insert(number, (port.protocol.as_str(), container.name.as_str()));
                        continue;
                    }
                };
                if has_address {
                    return Err(refusal(obstacle.into()));
                }
                host::pod_event(&workload.id.uid, true, "FieldIgnored", &refusal(obstacle.into()).message);
            }
        }
        Ok(Self(ports))
    }

    pub fn all(&self) -> Vec<Value> {
        self.matching(|_| true)
    }

    pub fn of_container(&self, name: &str) -> Vec<Value> {
        self.matching(|container| container == name)
    }

    fn matching(&self, wanted: impl Fn(&str) -> bool) -> Vec<Value> {
        let ports = self.0.iter().filter(|(_, (_, container))| wanted(container));
        ports.map(|(number, (protocol, _))| json!({"port": number, "protocol": protocol})).collect()
    }
}
