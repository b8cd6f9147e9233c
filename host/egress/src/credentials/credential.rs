//! What every kind of credential does.

use async_trait::async_trait;
use davit_http::Route;
use davit_model::{Error, ErrorKind, Pairs, Result};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};

/// Errors are `denied` for a credential that is missing or refused, and `unavailable` otherwise. They hold no secret.
#[async_trait]
pub(crate) trait Credential: Send + Sync {
    /// Asked for each request.
    async fn sign_in(&self) -> Result<SignIn>;

    /// What a guest may know. Reaches no network.
    async fn facts(&self) -> Result<Pairs> {
        Ok(Pairs::new())
    }

    /// The backend answered 401 to this sign-in.
    async fn reject(&self, _used: &SignIn) {}

    /// The files to mend, where they are not simply the ones that the parameters name.
    fn files(&self) -> Option<String> {
        None
    }
}

/// What a credential adds to one request and to its connection.
#[derive(Default, PartialEq)]
pub(crate) struct SignIn {
    pub headers: HeaderMap,
    pub route: Route,
    /// The route's trust stands even where the grant has a `ca_file`.
    pub keeps_trust: bool,
}

impl SignIn {
    pub fn with_authorization(mut self, value: HeaderValue) -> Self {
        self.headers.insert(AUTHORIZATION, value);
        self
    }

    /// The secret part of the header that holds the credential.
    pub fn secret(&self) -> Option<String> {
        let header = self.headers.get(AUTHORIZATION).or_else(|| self.headers.values().find(|it| it.is_sensitive()));
        Some(header?.to_str().ok()?.rsplit(' ').next()?.to_owned())
    }
}

pub(crate) fn mask(text: &str, secrets: &[&str]) -> String {
    // Masking a secret of a few letters would only garble the text.
    secrets.iter().filter(|secret| secret.len() > 5).fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
}

pub(super) fn denied(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Denied, message)
}

/// The credential is there, and cannot be used.
pub(super) fn unusable(error: anyhow::Error) -> Error {
    denied(format!("{error:#}"))
}
