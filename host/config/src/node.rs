//! One node, as checked values.

use std::net::IpAddr;

use davit_api::{ClientCa, ServingCertificate};
use davit_kubelet::NodeConfig;
use k8s_openapi::api::core::v1 as core;

use crate::cluster::Credentials;
use crate::provider::ProviderSpec;
use crate::values::Taint;

const PROVIDER_TAINT_KEY: &str = "virtual-kubelet.io/provider";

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
        NodeConfig { ip, port, taints: taints.collect(), ..self.kubelet.clone() }
    }

    /// Says which node an error is about, and where its table is.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        match &self.origin {
            Some(origin) => error.context(format!("{origin}: node {}", self.name)),
            None => error,
        }
    }
}
