//! The kind `oauth2`: RFC 6749's client-credentials and password grants.

use std::sync::Arc;

use anyhow::{Context as _, bail};
use async_trait::async_trait;
use davit_model::Result;
use http::HeaderValue;
use url::Url;

use super::password::Secret;
use super::token::{self, TokenCache};
use super::{Credential, Parameters};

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
    async fn authorization(&self) -> Result<Option<HeaderValue>> {
        let client_secret = self.client_secret.read().await?;
        let password;
        let (mut form, secrets) = match &self.user {
            Some((username, secret)) => {
                password = secret.read().await?;
                (
                    vec![("grant_type", "password"), ("username", username), ("password", &password)],
                    [&*client_secret, &password],
                )
            }
            None => (vec![("grant_type", "client_credentials")], [&*client_secret, ""]),
        };
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let sign_in = async {
            let request =
                token::client()?.post(self.token_url.clone()).basic_auth(&self.client_id, Some(&client_secret));
            token::request(request.form(&form), &secrets).await
        };
        self.token.get(&secrets, sign_in).await.map(Some)
    }

    fn invalidate(&self) {
        self.token.clear();
    }
}
