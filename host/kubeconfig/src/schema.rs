//! A kubeconfig file as it is written. As in Go, any member may be missing, null or empty, which all mean "not set".
//!
//! Nothing here has `Debug`, and no error quotes the file, because it holds keys and tokens.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_saphyr::DuplicateKeyPolicy;

/// A member in which null reads as the default.
#[derive(Clone, Default)]
pub(crate) struct Nullable<T>(pub T);

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Nullable<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

impl<T> std::ops::Deref for Nullable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

pub(crate) type Text = Nullable<String>;
pub(crate) type List<T> = Nullable<Vec<Nullable<T>>>;

impl Text {
    /// None if it is empty.
    pub fn given(&self) -> Option<&str> {
        Some(self.as_str()).filter(|text| !text.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Document {
    pub current_context: Text,
    pub contexts: List<NamedContext>,
    pub clusters: List<NamedCluster>,
    pub users: List<NamedUser>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NamedContext {
    pub name: Text,
    pub context: Nullable<Context>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NamedCluster {
    pub name: Text,
    pub cluster: Nullable<Cluster>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NamedUser {
    pub name: Text,
    pub user: Nullable<User>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Context {
    pub cluster: Text,
    pub user: Text,
    pub namespace: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Cluster {
    pub server: Text,
    pub tls_server_name: Text,
    pub insecure_skip_tls_verify: Nullable<bool>,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub proxy_url: Text,
    pub disable_compression: Nullable<bool>,
    pub extensions: List<Extension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Extension {
    pub name: Text,
    pub extension: serde_json::Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct User {
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    #[serde(rename = "as")]
    pub as_user: Text,
    pub as_uid: Text,
    pub as_groups: List<String>,
    pub as_user_extra: Nullable<BTreeMap<String, List<String>>>,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct AuthProvider {
    pub name: Text,
    pub config: Nullable<BTreeMap<String, Text>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Exec {
    pub api_version: Text,
    pub command: Text,
    pub args: List<String>,
    pub env: List<Variable>,
    pub install_hint: Text,
    pub provide_cluster_info: Nullable<bool>,
    pub interactive_mode: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Variable {
    pub name: Text,
    pub value: Text,
}

/// The documents of a YAML or JSON text. An error says where the text goes wrong, and no more.
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    // JSON allows a few things that YAML does not, such as a tab before a top-level brace.
    if let Ok(document) = serde_json::from_str(text) {
        return Ok(vec![document]);
    }
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| match error.location() {
        Some(place) => anyhow!("see line {}", place.line()),
        None => anyhow!("it is not YAML of the expected shape"),
    })
}
