//! Signing requests in. Credentials stay in the host, and are read again when they rotate.

mod azure;
mod certificate;
pub(crate) mod files;
mod kubeconfig;
mod oauth2;
mod parameters;
mod password;
mod token;

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use async_trait::async_trait;
use davit_model::{Error, ErrorKind, Pairs, Result};
use http::HeaderValue;

pub(crate) use parameters::Parameters;
pub use parameters::Supplied;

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
