//! The `oidc` auth-provider: an ID token, which a refresh token renews.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use davit_http::{Client, Proxy, Route};
use davit_tls::Trust;
use futures::future::BoxFuture;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::Value;
use url::form_urlencoded;

use crate::credential::Credential;
use crate::renewal::{Issued, Issuer};
use crate::source::MAX_MIB;

/// A token that has less than this left is not sent.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);
const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";

pub(crate) struct Oidc {
    /// The provider's `config`, with the newest tokens.
    pub settings: Mutex<BTreeMap<String, String>>,
    pub trust: Trust,
    /// The kubeconfig that holds the tokens.
    pub file: PathBuf,
}

impl Issuer for Oidc {
    fn issue(&self) -> BoxFuture<'_, Result<Issued>> {
        Box::pin(async move {
            let is_fresh = |token: &String| renewal_time(token).is_none_or(|due| Timestamp::now() < due);
            let token = match self.setting(ID_TOKEN).ok().filter(is_fresh) {
                Some(token) => token,
                None => self.refresh().await.context("the OIDC id-token has expired and cannot be renewed")?,
            };
            let credential = Credential::new(Some(davit_http::bearer(&token)?), None);
            Ok(Issued { credential, expires: renewal_time(&token) })
        })
    }
}

/// Shortly before a JWT's `exp`.
fn renewal_time(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Timestamp::from_second(expiry as i64).ok()?.checked_sub(MARGIN).ok()
}

impl Oidc {
    fn setting(&self, name: &str) -> Result<String> {
        self.settings.lock().get(name).cloned().with_context(|| format!("the auth-provider has no {name}"))
    }

    async fn refresh(&self) -> Result<String> {
        let refresh_token = self.setting(REFRESH_TOKEN)?;
        let issuer = self.setting("idp-issuer-url")?;
        let discovery = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let (status, metadata) = self.fetch(Request::get(discovery).body(Bytes::new())?).await?;
        let endpoint = metadata["token_endpoint"].as_str();
        let endpoint = endpoint.with_context(|| format!("{issuer} names no token_endpoint ({status})"))?;

        // Servers differ in where they want the client's name and secret, so both places are tried, as Go does.
        let (id, secret) = (self.setting("client-id")?, self.setting("client-secret").unwrap_or_default());
        let grant = [("grant_type", "refresh_token"), ("refresh_token", &refresh_token)];
        let escape = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let mut in_header = form(endpoint, &grant)?;
        in_header.headers_mut().insert(AUTHORIZATION, davit_http::basic(&escape(&id), &escape(&secret)));
        let (mut status, mut answer) = self.fetch(in_header).await?;
        if status.is_client_error() {
            let client = [("client_id", &*id), ("client_secret", &*secret)];
            (status, answer) = self.fetch(form(endpoint, &[grant, client].concat())?).await?;
        }
        ensure!(status.is_success(), "{issuer} answered {status}; sign in again");

        let id_token = answer["id_token"].as_str().with_context(|| format!("{issuer} gave no id_token"))?;
        self.keep(id_token, answer["refresh_token"].as_str().unwrap_or(&refresh_token));
        Ok(id_token.to_owned())
    }

    async fn fetch(&self, request: Request<Bytes>) -> Result<(StatusCode, Value)> {
        let url = request.uri().to_string().parse()?;
        let route = Route { trust: self.trust.clone(), proxy: Proxy::from_environment(&url)?, ..Route::default() };
        let response = Client::for_any_server(route, None).fetch(request).await;
        let response = response.with_context(|| format!("cannot reach {url}"))?;
        Ok((response.status(), serde_json::from_slice(response.body()).unwrap_or_default()))
    }

    /// Many servers honour a refresh token only once, so the new tokens go back into the kubeconfig, as with kubectl.
    fn keep(&self, id_token: &str, refresh_token: &str) {
        let mut settings = self.settings.lock();
        let mut replacements = Vec::new();
        for (name, new) in [(ID_TOKEN, id_token), (REFRESH_TOKEN, refresh_token)] {
            replacements.extend(settings.insert(name.into(), new.into()).map(|old| (old, new)));
        }
        if let Err(error) = self.save(&replacements) {
            tracing::warn!("cannot save the renewed OIDC tokens in {}: {error:#}", self.file.display());
        }
    }

    /// Replaces the tokens as text, which leaves the file's layout and comments as they are.
    fn save(&self, replacements: &[(String, &str)]) -> Result<()> {
        let file = self.file.canonicalize()?;
        let mut text = davit_files::read_text(&file, MAX_MIB)?;
        for (old, new) in replacements {
            let is_plain = new.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte));
            ensure!(is_plain && text.matches(old).count() == 1, "a token cannot be replaced safely");
            text = text.replace(old, new);
        }
        let mut next = tempfile::NamedTempFile::new_in(file.parent().context("it has no folder")?)?;
        next.as_file().set_permissions(file.metadata()?.permissions())?;
        next.write_all(text.as_bytes())?;
        next.as_file().sync_all()?;
        next.persist(file)?;
        Ok(())
    }
}

fn form(url: &str, fields: &[(&str, &str)]) -> Result<Request<Bytes>> {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    Ok(Request::post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body.into())?)
}
