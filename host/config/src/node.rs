//! One node, as checked values.

use std::collections::BTreeMap;
use std::net::IpAddr;

use davit_api::{ClientCa, ServingCertificate};
use davit_kubelet::{Network, NodeConfig};
use davit_network::tunnel::TunnelSettings;
use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;

use crate::cluster::Credentials;
use crate::provider::ProviderSpec;
use crate::values::{Entry, Label, Taint};

const PROVIDER_TAINT_KEY: &str = "virtual-kubelet.io/provider";

/// The label that a node has for each of its `namespaces`, by which the cluster can steer that namespace's pods to it.
pub fn namespace_label(namespace: &str) -> (String, String) {
    (format!("namespace.davit.dev/{namespace}"), "true".to_owned())
}

/// What a node cannot change without being stopped and started again.
#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    pub credentials: Credentials,
    pub cluster_id: Option<String>,
    pub ip: Option<IpAddr>,
    pub listen: Option<IpAddr>,
    pub port: u16,
    pub client_ca: ClientCa,
    pub certificate: ServingCertificate,
}

/// The taint that keeps pods away unless they ask for a virtual node.
#[derive(Debug, Clone, PartialEq)]
pub struct ProviderTaint {
    pub key: String,
    /// None for the provider's name.
    pub value: Option<String>,
    pub effect: &'static str,
}

impl Default for ProviderTaint {
    fn default() -> Self {
        Self { key: PROVIDER_TAINT_KEY.into(), value: None, effect: "NoSchedule" }
    }
}

#[derive(Clone)]
pub struct NodeSpec {
    pub name: String,
    /// The file and line of its table.
    pub origin: Option<String>,
    pub endpoint: Endpoint,
    pub provider: ProviderSpec,
    pub provider_taint: Option<ProviderTaint>,
    pub(crate) taints: Vec<Taint>,
    pub(crate) kubelet: NodeConfig,
}

impl NodeSpec {
    /// Completes the kubelet's configuration with what is known only once the node is about to run.
    pub fn kubelet(&self, ip: IpAddr, port: u16, provider_name: &str) -> NodeConfig {
        let standard = self.provider_taint.clone().map(|ProviderTaint { key, value, effect }| Taint {
            key,
            value: value.unwrap_or_else(|| provider_name.to_owned()),
            effect,
        });
        let mut taints: Vec<Taint> = Vec::new();
        for taint in standard.into_iter().chain(self.taints.iter().cloned()) {
            // The API server refuses two with one key and effect.
            taints.retain(|earlier| (&earlier.key, earlier.effect) != (&taint.key, taint.effect));
            taints.push(taint);
        }
        let taints = taints.into_iter().map(|Taint { key, value, effect }| core::Taint {
            key,
            value: Some(value).filter(|value| !value.is_empty()),
            effect: effect.into(),
            time_added: None,
        });
        NodeConfig { ip, port, taints: taints.collect(), labels: self.all_labels(), ..self.kubelet.clone() }
    }

    /// The operator's figures, by resource: `cpu` in millicores, the rest in bytes or counts.
    pub fn capacity(&self) -> &BTreeMap<String, u64> {
        &self.kubelet.capacity
    }

    pub fn network(&self) -> Network {
        self.kubelet.network
    }

    pub fn tunnel(&self) -> Option<&TunnelSettings> {
        self.kubelet.tunnel.as_ref()
    }

    pub fn has_network_policy_engine(&self) -> bool {
        self.kubelet.network_policy_engine
    }

    pub fn cluster_cidr(&self) -> &[IpNet] {
        &self.kubelet.cluster_cidr
    }

    pub fn cluster_dns(&self) -> &[IpAddr] {
        &self.kubelet.cluster_dns
    }

    /// None allows every namespace.
    pub fn namespaces(&self) -> Option<&[String]> {
        self.kubelet.namespaces.as_deref()
    }

    /// The labels that the operator wrote.
    pub fn own_labels(&self) -> &BTreeMap<String, String> {
        &self.kubelet.labels
    }

    /// The operator's labels, and one for each of the node's namespaces.
    pub fn all_labels(&self) -> BTreeMap<String, String> {
        let of_namespaces = self.namespaces().unwrap_or_default().iter().map(|namespace| namespace_label(namespace));
        // A name too long for a label is too long for a namespace too, and must not keep the Node from registering.
        let valid = of_namespaces.filter(|(key, value)| Label::new(key, value).is_ok());
        valid.chain(self.kubelet.labels.clone()).collect()
    }

    /// The keys and values of the taints that a pod must tolerate to be scheduled here.
    pub fn scheduling_taints(&self) -> Vec<(&str, Option<&str>)> {
        let standard = self.provider_taint.iter().map(|taint| (&*taint.key, taint.value.as_deref(), taint.effect));
        let own = self.taints.iter().map(|taint| (&*taint.key, Some(&*taint.value), taint.effect));
        let binding = standard.chain(own).filter(|(_, _, effect)| *effect != "PreferNoSchedule");
        binding.map(|(key, value, _)| (key, value)).collect()
    }

    /// Says which node an error is about, and where its table is.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        match &self.origin {
            Some(origin) => error.context(format!("{origin}: node {}", self.name)),
            None => error,
        }
    }
}
