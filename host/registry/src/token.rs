//! Asking a registry's token service for a token.
//!
//! `oci_client` can do this with a password, but not with an identity token. It also drops the status of a failure,
//! which is what tells a busy service from a refusal.

use std::time::Duration;

use anyhow::{Context, Result};
use oci_client::errors::OciDistributionError as Failure;
use oci_client::secrets::RegistryAuth;
use oci_client::{Reference, RegistryOperation};
use reqwest::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Response};
use serde::Deserialize;

use crate::login::Login;

pub const USER_AGENT: &str = concat!("davit/", env!("CARGO_PKG_VERSION"));

/// Where a registry sends its clients for tokens.
struct Challenge {
    realm: String,
    service: Option<String>,
}

/// Services give either field, or both.
#[derive(Deserialize)]
struct Issued {
    token: Option<String>,
    access_token: Option<String>,
}

pub fn client(login: &Login, timeout: Duration) -> Result<Client> {
    // A redirect would carry a form to another host, though not a header.
    let redirects = if matches!(login, Login::IdentityToken(_)) { Policy::none() } else { Policy::default() };
    let builder = Client::builder().user_agent(USER_AGENT).connect_timeout(timeout).redirect(redirects);
    builder.build().context("cannot make an HTTP client")
}

/// What to send the registry: a token, or the login as it is if the registry has no token service.
pub async fn sign_in(
    client: &Client,
    scheme: &str,
    reference: &Reference,
    login: Login,
    operation: RegistryOperation,
) -> Result<RegistryAuth, Failure> {
    let challenge = challenge(&client.get(format!("{scheme}://{}/v2/", reference.resolve_registry())).send().await?);
    let Some(Challenge { realm, service }) = challenge else {
        return Ok(match login {
            Login::Ready(auth) => auth,
            Login::IdentityToken(_) => RegistryAuth::Anonymous,
        });
    };
    let actions = if operation == RegistryOperation::Pull { "pull" } else { "pull,push" };
    let scope = format!("repository:{}:{actions}", reference.repository());
    let mut fields = vec![("scope", scope.as_str())];
    fields.extend(service.as_deref().map(|service| ("service", service)));
    let request = match &login {
        Login::Ready(RegistryAuth::Bearer(token)) => return Ok(RegistryAuth::Bearer(token.clone())),
        Login::Ready(RegistryAuth::Anonymous) => client.get(&realm).query(&fields),
        Login::Ready(RegistryAuth::Basic(user, password)) => {
            client.get(&realm).query(&fields).basic_auth(user, Some(password))
        }
        Login::IdentityToken(token) => {
            fields.extend([("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "davit")]);
            let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
            client.post(&realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
        }
    };
    token(request).await.map(RegistryAuth::Bearer)
}

fn challenge(response: &Response) -> Option<Challenge> {
    let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
    let mut offered = headers.flat_map(|header| http_auth::parse_challenges(header).unwrap_or_default());
    let bearer = offered.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |wanted: &str| {
        bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.to_unescaped())
    };
    Some(Challenge { realm: parameter("realm")?, service: parameter("service") })
}

/// No error quotes the answer, which could hold a credential.
async fn token(request: RequestBuilder) -> Result<String, Failure> {
    let response = request.send().await?;
    match response.status().as_u16() {
        200 => {}
        code @ (408 | 429 | 500..) => {
            return Err(Failure::ServerError { code, url: String::new(), message: "from its token service".into() });
        }
        code => return Err(Failure::AuthenticationFailure(format!("its token service answered HTTP {code}"))),
    }
    let issued = serde_json::from_slice::<Issued>(&response.bytes().await?).ok();
    let token = issued.and_then(|issued| issued.token.filter(|token| !token.is_empty()).or(issued.access_token));
    token.ok_or_else(|| Failure::RegistryTokenDecodeError("its token service gave no token".into()))
}
