//! What admission knows of a node.

use std::collections::BTreeMap;

use davit_model::ProviderInfo;
use k8s_openapi::api::core::v1::Taint;

use super::allowances::Allowances;
use crate::pressure::Pressure;

/// The node, as admission sees it. [`Gate::admit`] is the only way for a new pod to get in.
pub struct Gate<'a> {
    pub name: &'a str,
    pub os: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub taints: &'a [Taint],
    pub allocatable: &'a BTreeMap<String, u64>,
    /// The resources that someone else has put into the Node. The node only counts them, whatever its provider has.
    pub advertised: &'a [String],
    /// None allows every namespace.
    pub namespaces: Option<&'a [String]>,
    pub allow: Allowances,
    /// Whether the provider is given service-account tokens.
    pub tokens: bool,
    pub pressure: Pressure,
    pub provider: &'a ProviderInfo,
}
