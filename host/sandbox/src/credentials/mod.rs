//! Signing requests in. Credentials stay in the host, and are read again when they rotate.

mod azure;
mod certificate;
pub(crate) mod files;
mod kubeconfig;
mod oauth2;
mod password;
mod token;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use async_trait::async_trait;
use davit_model::{Error, ErrorKind, Pairs, Result};
use http::HeaderValue;

use crate::settings::{expand_home, fold, suggestion};
use crate::{CredentialGrant, ProviderConfig};

/// Errors are `denied` for a credential that is missing or refused, and `unavailable` otherwise. They hold no secret.
#[async_trait]
pub(crate) trait Credential: Send + Sync {
    /// Asked for each request.
    async fn authorization(&self) -> Result<Option<HeaderValue>>;

    /// What a guest may know. Reaches no network.
    async fn facts(&self) -> Result<Pairs> {
        Ok(Pairs::new())
    }

    /// The same `Arc` for as long as connections may be kept.
    async fn tls(&self) -> Result<Option<Arc<Tls>>> {
        Ok(None)
    }

    /// Called after a 401.
    fn invalidate(&self) {}
}

/// What a credential says about the connection.
#[derive(Default)]
pub(crate) struct Tls {
    pub identity: Option<reqwest::Identity>,
    pub authorities: Option<Vec<reqwest::Certificate>>,
    /// Takes the place of the two above.
    pub whole: Option<rustls::ClientConfig>,
    pub server_name: Option<String>,
    pub proxy: Option<String>,
}

/// Stands in for a credential under a script.
pub(crate) struct Unused;

#[async_trait]
impl Credential for Unused {
    async fn authorization(&self) -> Result<Option<HeaderValue>> {
        Ok(None)
    }
}

pub(crate) fn build(parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    match parameters.kind.as_str() {
        "bearer-file" => password::bearer_file(parameters),
        "basic" => password::basic(parameters),
        "client-certificate" => certificate::build(parameters),
        "kubeconfig" => kubeconfig::build(parameters),
        "oauth2" => oauth2::build(parameters),
        "azure" => azure::build(parameters),
        _ => bail!("the kind must be bearer-file, basic, client-certificate, kubeconfig, oauth2 or azure"),
    }
}

pub(crate) fn is_path(parameter: &str) -> bool {
    let parameter = fold(parameter);
    matches!(&*parameter, "path" | "certificate" | "key" | "ca") || parameter.ends_with("file")
}

pub(crate) fn is_secret(parameter: &str) -> bool {
    ["secret", "password"].iter().any(|word| fold(parameter).contains(word))
}

/// A credential's parameters, with their settings looked up.
pub(crate) struct Parameters {
    kind: String,
    values: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Parameters {
    /// Only what the operator gave counts as a setting here, and never a component's default.
    pub fn of(grant: &CredentialGrant, config: &ProviderConfig) -> Self {
        let given = |key: &String| {
            let named =
                config.settings.iter().find(|(name, value)| fold(name) == fold(key) && !value.trim().is_empty());
            named.map(|(_, value)| value).or(config.env.get(key).filter(|_| config.trusted))
        };
        let supplied = grant.settings.iter().filter_map(|(parameter, key)| Some((parameter, given(key)?)));
        let values = grant.values.iter().chain(supplied).map(|(parameter, value)| {
            let value = if is_path(parameter) { expand_home(value.trim()) } else { value.trim().to_owned() };
            (parameter.to_lowercase().replace('_', "-"), value)
        });
        let values = values.filter(|(_, value)| !value.is_empty()).collect();
        Self { kind: grant.kind.trim().to_lowercase(), values, known: Vec::new() }
    }

    /// Equal for equal credentials, and no secret itself.
    pub fn identity(&self) -> String {
        crate::digest(format!("{:?}", (&self.kind, &self.values)).as_bytes())
    }

    fn take(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.values.remove(name)
    }

    fn require(&mut self, name: &'static str) -> anyhow::Result<String> {
        self.take(name).with_context(|| format!("it needs `{name}`"))
    }

    /// Refuses parameters that nobody took.
    fn finish(self) -> anyhow::Result<()> {
        match self.values.keys().next() {
            Some(name) => bail!("it has no parameter `{name}`{}", suggestion(name, self.known)),
            None => Ok(()),
        }
    }
}

/// Follows no redirect, and takes no proxy from the environment.
pub(crate) fn client_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(Duration::from_secs(10))
        .user_agent(concat!("davit/", env!("CARGO_PKG_VERSION")))
}

pub(crate) fn mask(text: &str, secrets: &[&str]) -> String {
    // Masking a secret of a few letters would only garble the text.
    secrets.iter().filter(|secret| secret.len() > 5).fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
}

fn denied(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Denied, message)
}

fn header(scheme: &str, secret: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{scheme} {secret}"))
        .map_err(|_| denied("the token has several lines or characters that no header may hold"))?;
    value.set_sensitive(true);
    Ok(value)
}
