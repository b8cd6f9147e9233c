//! A pod's name and resolver.

use davit_lifecycle::PodExt;
use davit_model::Dns;

use super::pod_inputs::Inputs;
use crate::config::Network;
use crate::context::NodeContext;

const LONGEST_HOSTNAME: usize = 63;
const MOST_SERVERS: usize = 3;

impl Inputs {
    pub(super) fn host_and_domain(&self) -> (String, String) {
        let spec = self.pod.pod_spec();
        let name = spec.hostname.as_deref().filter(|name| !name.is_empty()).unwrap_or(self.pod.pod_name());
        let host = name[..name.floor_char_boundary(LONGEST_HOSTNAME)].trim_end_matches(['-', '.']).to_owned();
        let Some(subdomain) = spec.subdomain.as_deref().filter(|subdomain| !subdomain.is_empty()) else {
            return (host, String::new());
        };
        let domain = format!("{subdomain}.{}.svc.{}", self.pod.pod_namespace(), self.node.config.cluster_domain);
        if spec.set_hostname_as_fqdn == Some(true) {
            (format!("{host}.{domain}"), String::new())
        } else {
            (host, domain)
        }
    }

    pub async fn fetch_cluster_dns(&mut self, node: &NodeContext) -> Result<(), String> {
        let config = &self.node.config;
        if config.network != Network::Backend && config.cluster_dns.is_empty() {
            self.fetched.dns_service = node.cluster.services.cluster_ip("kube-system", "kube-dns").await?;
        }
        Ok(())
    }

    /// Like the kubelet, this falls back to the backend's resolver where the node knows no cluster DNS.
    pub(super) fn dns(&self) -> Option<Dns> {
        let spec = self.pod.pod_spec();
        let configured = self.node.config.cluster_dns.iter().map(ToString::to_string);
        let cluster_dns: Vec<_> = configured.chain(self.fetched.dns_service.clone()).collect();
        let in_cluster = !cluster_dns.is_empty()
            && match spec.dns_policy.as_deref() {
                Some("None" | "Default") => false,
                Some("ClusterFirstWithHostNet") => true,
                _ => spec.host_network != Some(true),
            };
        if !in_cluster && spec.dns_config.is_none() {
            return None;
        }
        let mut dns = Dns { servers: Vec::new(), searches: Vec::new(), options: Vec::new() };
        if in_cluster {
            let domain = &self.node.config.cluster_domain;
            dns.servers = cluster_dns;
            dns.searches =
                vec![format!("{}.svc.{domain}", self.pod.pod_namespace()), format!("svc.{domain}"), domain.clone()];
            dns.options = vec!["ndots:5".into()];
        }
        let extra = spec.dns_config.clone().unwrap_or_default();
        for (list, additions) in [(&mut dns.servers, extra.nameservers), (&mut dns.searches, extra.searches)] {
            for addition in additions.into_iter().flatten() {
                if !list.contains(&addition) {
                    list.push(addition);
                }
            }
        }
        dns.servers.truncate(MOST_SERVERS);
        for option in extra.options.into_iter().flatten() {
            let name = option.name.unwrap_or_default();
            dns.options.retain(|earlier| earlier.split(':').next() != Some(&name));
            dns.options.push(
                option.value.filter(|value| !value.is_empty()).map_or(name.clone(), |value| format!("{name}:{value}")),
            );
        }
        Some(dns)
    }
}
