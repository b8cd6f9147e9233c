//! The kind `oauth2`: RFC 6749's client-credentials and password grants.

use std::sync::Arc;

use anyhow::{Context as _, bail};
use async_trait::async_trait;
use davit_model::Result;
use http::header::AUTHORIZATION;
use url::Url;

use super::credential::{Credential, SignIn};
use super::parameters::Parameters;
use super::password::Secret;
use super::token::{self, TokenCache};

struct OAuth2 {
    token_url: Url,
    client_id: String,
    client_secret: Secret,
    scope: Option<String>,
    user: Option<(String, Secret)>,
    token: TokenCache,
}

pub(super) fn build(mut parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    let token_url = parameters.require("token-url")?.parse().context("its `token-url` is not a URL")?;
    let client_id = parameters.require("client-id")?;
    let client_secret = Secret::take(&mut parameters, "client-secret", "client-secret-file")?;
    let scope = parameters.take("scope");
    let user = match (parameters.take("username"), Secret::take(&mut parameters, "password", "password-file")?) {
        (Some(username), Some(password)) => Some((username, password)),
        (None, None) => None,
        _ => bail!("it needs both `username` and a password, or neither"),
    };
    parameters.finish()?;
    let client_secret = client_secret.context("it needs `client-secret` or `client-secret-file`")?;
    Ok(Arc::new(OAuth2 { token_url, client_id, client_secret, scope, user, token: TokenCache::default() }))
}

#[async_trait]
impl Credential for OAuth2 {
    async fn sign_in(&self) -> Result<SignIn> {
        let client_secret = self.client_secret.read()?;
        let password = match &self.user {
            Some((_, secret)) => secret.read()?,
            None => String::new(),
        };
        let secrets = [client_secret.as_str(), password.as_str()];
        let mut form = match &self.user {
            Some((username, _)) => vec![("grant_type", "password"), ("username", username), ("password", &password)],
            None => vec![("grant_type", "client_credentials")],
        };
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let mut request = token::post(self.token_url.as_str(), &form)?;
        request.headers_mut().insert(AUTHORIZATION, davit_http::basic(&self.client_id, &client_secret));
        let token = self.token.get(&secrets, token::request(request, &secrets)).await?;
        Ok(SignIn::default().with_authorization(token))
    }

    async fn reject(&self, _: &SignIn) {
        self.token.clear();
    }
}
