//! OAuth 2 access tokens: asking for one, and keeping it until it is about to expire.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use davit_http::{Client, Route};
use davit_model::{Error, ErrorKind, Result, text};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, StatusCode};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::credential::{denied, mask, unusable};

const DEFAULT_LIFETIME_SECONDS: u64 = 3600;
const MAX_LIFETIME_SECONDS: u64 = 86_400;
/// Keeps a wrong secret from being tried once for every waiting call.
const FAILURE_MEMORY: Duration = Duration::from_secs(2);

pub(super) struct Token {
    header: HeaderValue,
    lifetime: Duration,
}

fn encode(fields: &[(&str, impl AsRef<str>)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

fn invalid_address(error: impl std::fmt::Display) -> Error {
    denied(format!("the sign-in address is not valid: {error}"))
}

pub(super) fn post(url: &str, form: &[(&str, impl AsRef<str>)]) -> Result<Request<Bytes>> {
    let url = Url::parse(url).map_err(invalid_address)?;
    let request = Request::post(url.as_str()).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    request.body(encode(form).into()).map_err(invalid_address)
}

pub(super) fn get(url: &str, query: &[(&str, impl AsRef<str>)]) -> Result<Request<Bytes>> {
    Request::get(format!("{url}?{}", encode(query))).body(Bytes::new()).map_err(invalid_address)
}

/// Takes no proxy from the environment. `secrets` are masked in whatever the server says.
pub(super) async fn request(request: Request<Bytes>, secrets: &[&str]) -> Result<Token> {
    let server = Url::parse(&request.uri().to_string()).map_err(invalid_address)?.origin().ascii_serialization();
    let unavailable = |why: String| Error::new(ErrorKind::Unavailable, format!("cannot sign in at {server}: {why}"));

    let response = Client::for_any_server(Route::default(), None).fetch(request).await;
    let response = response.map_err(|error| unavailable(error.to_string()))?;
    let (status, answer) = (response.status(), serde_json::from_slice::<Value>(response.body()).unwrap_or_default());
    if !status.is_success() {
        let said: Vec<_> = ["error", "error_description"].iter().filter_map(|field| answer[field].as_str()).collect();
        let said = mask(&format!("{status} {}", said.join(": ")), secrets);
        // What follows differs each time, which would change the Node's condition at every retry.
        let steady = said.lines().next().and_then(|line| line.split(" Trace ID:").next()).unwrap_or_default();
        let why = text::line(steady.trim(), 600);
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(unavailable(why));
        }
        return Err(denied(format!("{server} refused the sign-in ({why}); check or replace the credential")));
    }
    let token = answer["access_token"].as_str().ok_or_else(|| unavailable("its answer has no access_token".into()))?;
    let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    let lifetime = Duration::from_secs(seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS).min(MAX_LIFETIME_SECONDS));
    Ok(Token { header: davit_http::bearer(token).map_err(unusable)?, lifetime })
}

/// The wall clock also counts the time for which a machine sleeps.
struct Cached {
    inputs: String,
    outcome: Result<HeaderValue>,
    renew_at: SystemTime,
    expires_at: SystemTime,
}

#[derive(Default)]
pub(super) struct TokenCache {
    cached: tokio::sync::Mutex<Option<Cached>>,
    rejected: AtomicBool,
}

impl TokenCache {
    /// Runs `fetch` when the token is about to expire or `inputs` have changed, and for one caller at a time.
    pub async fn get(&self, inputs: &[&str], fetch: impl Future<Output = Result<Token>>) -> Result<HeaderValue> {
        let inputs = hex::encode(Sha256::digest(format!("{inputs:?}")));
        let mut cached = self.cached.lock().await;
        let rejected = self.rejected.swap(false, Relaxed);
        cached.take_if(|cached| cached.inputs != inputs || (rejected && cached.outcome.is_ok()));
        let asked = SystemTime::now();
        if let Some(cached) = cached.as_ref().filter(|cached| asked < cached.renew_at) {
            return cached.outcome.clone();
        }
        let fetched = fetch.await;
        let retry_at = SystemTime::now() + FAILURE_MEMORY;
        let next = match (fetched, cached.take()) {
            (Ok(Token { header, lifetime }), _) => {
                Cached { inputs, outcome: Ok(header), renew_at: asked + lifetime * 4 / 5, expires_at: asked + lifetime }
            }
            // The old token serves through an outage of the sign-in service.
            (Err(error), Some(old)) if error.kind == ErrorKind::Unavailable && retry_at < old.expires_at => {
                Cached { renew_at: retry_at, ..old }
            }
            (Err(error), _) => Cached { inputs, outcome: Err(error), renew_at: retry_at, expires_at: asked },
        };
        cached.insert(next).outcome.clone()
    }

    pub fn clear(&self) {
        self.rejected.store(true, Relaxed);
    }
}
