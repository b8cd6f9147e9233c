//! The networks on which the host may dial pods.
//!
//! Only the backend knows them, so a component asks for them in its `check`, later than for its other grants.

use ipnet::IpNet;

use crate::Grants;

/// Ends the grant lines that are printed without asking the backend.
pub(crate) const REMINDER: &str = "\
# Probes, hooks and port-forwards also need pod_networks, which only the backend can tell.
# `davit inspect --grants --ask-backend` prints these lines with it, and `davit check` says if it is missing.
";

/// What the host may dial, and what the component asked for in vain.
#[derive(Debug, PartialEq)]
pub(crate) struct PodNetworks {
    pub granted: Vec<IpNet>,
    /// Empty if any network that it asked for is granted even in part, since the operator then chose among them.
    pub missing: Vec<IpNet>,
}

impl PodNetworks {
    pub fn decide(asked: &[String], trusted: bool, grants: &Grants) -> Self {
        let asked: Vec<IpNet> = asked.iter().filter_map(|network| network.parse().ok()).collect();
        let granted: Vec<_> = asked.iter().filter(|_| trusted).chain(&grants.pod_networks).copied().collect();
        let is_granted = |network: &IpNet| granted.iter().any(|it| it.contains(network) || network.contains(it));
        let missing = if asked.iter().any(is_granted) { Vec::new() } else { asked };
        Self { granted, missing }
    }
}

/// Says what fails without these networks, and ends with the lines that grant them.
pub fn missing_pod_networks_message(provider: &str, missing: &[IpNet]) -> String {
    let quoted: Vec<_> = missing.iter().map(|network| format!("\"{network}\"")).collect();
    format!(
        "provider {provider} is not granted its pods' network, so network probes, hooks and port-forwards would fail. \
         If these addresses are only pods', add this to its grants:\n\n[node.grants]\npod_networks = [{}]\n",
        quoted.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn networks(texts: &[&str]) -> Vec<IpNet> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn decide(trusted: bool, granted: &[&str]) -> PodNetworks {
        let asked = ["10.1.0.0/16".to_owned(), "nonsense".to_owned()];
        PodNetworks::decide(&asked, trusted, &Grants { pod_networks: networks(granted), ..Grants::default() })
    }

    #[test]
    fn only_a_trusted_component_chooses_its_pod_networks() {
        assert_eq!(decide(true, &["10.2.0.0/16"]).granted, networks(&["10.1.0.0/16", "10.2.0.0/16"]));
        assert_eq!(decide(false, &["10.2.0.0/16"]).granted, networks(&["10.2.0.0/16"]));
    }

    #[test]
    fn a_network_is_missing_unless_a_grant_overlaps_it() {
        assert_eq!(decide(false, &["10.2.0.0/16"]).missing, networks(&["10.1.0.0/16"]));
        for (trusted, granted) in [(true, &[][..]), (false, &["10.0.0.0/8"]), (false, &["10.1.2.0/24"])] {
            assert_eq!(decide(trusted, granted).missing, []);
        }
    }
}
