//! Grants as the operator writes them.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::Path;

use davit_files::rebase;
use davit_model::text::fold;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// Where probes, hooks and port-forwards may be dialled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pod_networks: Vec<IpNet>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoints: BTreeMap<String, EndpointGrant>,
}

/// For a trusted component, what is left out is as the component declares it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EndpointGrant {
    pub origin: Option<String>,
    /// Empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    /// Prefixes, matched by whole segments; empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// Private, loopback and link-local ranges that the origin's name may resolve to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<IpNet>,
    pub requests_per_minute: Option<NonZeroU32>,
    /// Endpoints with the same budget share their rate. By default those with the same origin and credential do.
    pub budget: Option<String>,
    pub ca_file: Option<String>,
    pub proxy: Option<String>,
    pub credential: Option<CredentialGrant>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CredentialGrant {
    pub kind: String,
    /// The kind's parameters. It refuses those that it does not know.
    #[serde(flatten)]
    pub values: BTreeMap<String, String>,
    /// More parameters, each with the setting that supplies it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

impl fmt::Debug for CredentialGrant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CredentialGrant").field("kind", &self.kind).finish_non_exhaustive()
    }
}

impl Grants {
    /// Makes relative paths start at `folder`. Files keep the names by which the component asks for them.
    pub fn rebase(&mut self, folder: &Path) {
        for endpoint in self.endpoints.values_mut() {
            let socket = endpoint.origin.as_deref().and_then(|origin| origin.strip_prefix("unix:"));
            if let Some(mut socket) = socket.map(String::from) {
                rebase(&mut socket, folder);
                endpoint.origin = Some(format!("unix:{socket}"));
            }
            let parameters = endpoint.credential.iter_mut().flat_map(|credential| &mut credential.values);
            let paths = parameters.filter(|(name, _)| is_path(name)).map(|(_, path)| path);
            for path in paths.chain(&mut endpoint.ca_file) {
                rebase(path, folder);
            }
        }
    }

    /// Each credential parameter that a setting supplies, with that setting.
    pub fn credential_settings(&self) -> impl Iterator<Item = (&String, &String)> {
        self.endpoints.values().flat_map(|endpoint| &endpoint.credential).flat_map(|credential| &credential.settings)
    }

    /// The lines to put in a `[[node]]` table; empty if nothing is granted.
    pub fn to_toml(&self) -> anyhow::Result<String> {
        if *self == Self::default() {
            return Ok(String::new());
        }
        Ok(toml::to_string(&BTreeMap::from([("node", BTreeMap::from([("grants", self)]))]))?)
    }
}

impl EndpointGrant {
    /// This grant, with `fallback`'s value for each field that it leaves out.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            origin: self.origin.or(fallback.origin),
            methods: if self.methods.is_empty() { fallback.methods } else { self.methods },
            paths: if self.paths.is_empty() { fallback.paths } else { self.paths },
            requests_per_minute: self.requests_per_minute.or(fallback.requests_per_minute),
            credential: self.credential.or(fallback.credential),
            ..self
        }
    }
}

/// Whether a credential's parameter names a file.
pub(crate) fn is_path(parameter: &str) -> bool {
    let parameter = fold(parameter);
    matches!(&*parameter, "path" | "certificate" | "key" | "ca" | "knownhosts")
        || parameter.ends_with("file")
        || parameter.ends_with("socket")
}

/// Whether a credential's parameter must be kept from guests.
pub fn is_secret(parameter: &str) -> bool {
    ["secret", "password"].iter().any(|word| fold(parameter).contains(word))
}
