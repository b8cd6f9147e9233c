//! What the settings and the two kinds of credential file say, merged.

use std::collections::BTreeMap;

use davit_model::Result;
use serde_json::{Map, Value};

use super::cloud::{CLOUDS, Cloud};
use crate::credentials::credential::denied;

const METADATA_SERVICE: &str = "http://169.254.169.254";

/// The credential's parameters that a file can supply too, or that choose how to sign in.
pub(super) const PARAMETERS: [&str; 10] = [
    "tenant-id",
    "subscription-id",
    "client-id",
    "client-secret",
    "federated-token-file",
    "managed-identity",
    "identity-client-id",
    "metadata-url",
    "cloud",
    "authority-host",
];

/// Each key of a file, with the name that its value goes by here.
type Keys = &'static [(&'static str, &'static str)];

pub(super) const AUTH_FILE: Keys = &[
    ("tenantId", "tenant-id"),
    ("subscriptionId", "subscription-id"),
    ("clientId", "client-id"),
    ("clientSecret", "client-secret"),
    ("userIdentityClientId", "identity-client-id"),
    ("activeDirectoryEndpointUrl", "authority-host"),
    ("resourceManagerEndpointUrl", "arm"),
];

pub(super) const CLUSTER_FILE: Keys = &[
    ("cloud", "cloud"),
    ("tenantId", "tenant-id"),
    ("subscriptionId", "subscription-id"),
    ("aadClientId", "client-id"),
    ("aadClientSecret", "client-secret"),
    ("userAssignedIdentityID", "identity-client-id"),
    ("resourceGroup", "resource-group"),
    ("location", "region"),
    ("vnetName", "vnet"),
    ("vnetResourceGroup", "vnet-resource-group"),
];

/// Values by name. It holds secrets, and so has no `Debug`.
pub(super) type Layer = BTreeMap<&'static str, String>;

/// Keys match in any case, as they do for the Go programs that share these files.
pub(super) fn parse_file(path: &str, text: &str, keys: Keys) -> Result<Layer> {
    // The parser's own message could quote the file.
    let members: Map<String, Value> = serde_json::from_str(text).map_err(|error| {
        denied(format!("{path} is not a JSON object: see line {}, column {}", error.line(), error.column()))
    })?;
    let value = |key: &str| members.iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?.1.as_str();
    let values = keys.iter().filter_map(|(key, name)| Some((*name, value(key)?.trim().to_owned())));
    Ok(values.filter(|(_, value)| !value.is_empty()).collect())
}

pub(super) enum Method<'a> {
    Secret(&'a str),
    /// With the path of the token to present.
    Federated(&'a str),
    /// With the user-assigned identity, if any.
    Managed(Option<&'a str>),
}

/// The settings, then the files. The first to have a value gives it.
pub(super) struct Account(pub Vec<Layer>);

impl Account {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|layer| layer.get(name)).map(String::as_str)
    }

    pub fn require(&self, name: &str) -> Result<&str> {
        let variable = name.to_uppercase().replace('-', "_");
        let missing = || denied(format!("Azure sign-in needs `{name}`: set it, AZURE_{variable} or a credential file"));
        self.get(name).ok_or_else(missing)
    }

    /// Managed identity is used only where something asks for it, never as a last resort.
    pub fn method(&self) -> Result<Method<'_>> {
        let setting = |name| self.0.first().and_then(|settings| settings.get(name)).map(String::as_str);
        let is_marker = |value: &&str| value.eq_ignore_ascii_case("msi");
        let marked = self.get("client-id").iter().chain(&self.get("client-secret")).any(is_marker);
        let identity = self.get("identity-client-id");
        let managed = Method::Managed(identity.or(setting("client-id").filter(|id| !is_marker(id))));
        let secret = if self.get("federated-token-file").is_some() {
            setting("client-secret")
        } else {
            self.get("client-secret")
        };
        match (self.get("managed-identity"), secret.filter(|_| !marked), self.get("federated-token-file")) {
            (Some("true"), _, _) => Ok(managed),
            (_, Some(secret), _) => Ok(Method::Secret(secret)),
            (_, None, Some(path)) => Ok(Method::Federated(path)),
            (None, None, None) if marked || identity.is_some() => Ok(managed),
            _ => Err(denied(
                "there is no Azure credential: set AZURE_AUTH_LOCATION, AZURE_CLIENT_SECRET or \
                 AZURE_FEDERATED_TOKEN_FILE, or one of the settings auth-file, cluster-file and managed-identity",
            )),
        }
    }

    pub fn cloud(&self) -> Result<&'static Cloud> {
        let Some(name) = self.get("cloud") else {
            return Ok(Cloud::at(self.url("authority-host").as_deref(), self.url("arm").as_deref()));
        };
        let known = || CLOUDS.each_ref().map(|cloud| cloud.name).join(", ");
        Cloud::named(name).ok_or_else(|| denied(format!("the Azure cloud `{name}` is unknown: use one of {}", known())))
    }

    pub fn authority(&self) -> Result<String> {
        Ok(self.url("authority-host").unwrap_or(self.cloud()?.authority.into()))
    }

    pub fn arm(&self) -> Result<String> {
        Ok(self.url("arm").unwrap_or(self.cloud()?.arm.into()))
    }

    pub fn metadata_service(&self) -> String {
        self.url("metadata-url").unwrap_or(METADATA_SERVICE.into())
    }

    fn url(&self, name: &str) -> Option<String> {
        let url = self.get(name)?.trim_end_matches('/');
        Some(if url.contains("://") { url.into() } else { format!("https://{url}") })
    }
}
