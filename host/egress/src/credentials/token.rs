//! OAuth 2 access tokens: asking for one, and keeping it until it is nearly spent.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use davit_model::{Error, ErrorKind, Result, text};
use http::{HeaderValue, StatusCode};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{client_builder, denied, header, mask};
use crate::streams::root_cause;

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const DEFAULT_LIFETIME_SECONDS: u64 = 3600;
const MAX_LIFETIME_SECONDS: u64 = 86_400;
/// Keeps a wrong secret from being tried once for every waiting call.
const FAILURE_MEMORY: Duration = Duration::from_secs(2);

pub(super) struct Token {
    header: HeaderValue,
    lifetime: Duration,
}

pub(super) fn client() -> Result<reqwest::Client> {
    static CLIENT: OnceLock<reqwest::Client> = OnceLock::new();
    if let Some(client) = CLIENT.get() {
        return Ok(client.clone());
    }
    let built = client_builder().timeout(Duration::from_secs(30)).pool_max_idle_per_host(0).build();
    let client = built.map_err(|error| denied(format!("cannot set up TLS for signing in: {}", root_cause(&error))))?;
    Ok(CLIENT.get_or_init(|| client).clone())
}

/// `secrets` are masked in whatever the server says.
pub(super) async fn request(builder: reqwest::RequestBuilder, secrets: &[&str]) -> Result<Token> {
    let (client, request) = builder.build_split();
    let request =
        request.map_err(|error| denied(format!("the sign-in address is not valid: {}", root_cause(&error))))?;
    let server = request.url().origin().ascii_serialization();
    let unavailable = |why: String| Error::new(ErrorKind::Unavailable, format!("cannot sign in at {server}: {why}"));

    let mut response = client.execute(request).await.map_err(|error| unavailable(root_cause(&error)))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| unavailable(root_cause(&error)))? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESPONSE_BYTES {
            return Err(unavailable("its answer is larger than 1 MiB".into()));
        }
    }
    let (status, answer) = (response.status(), serde_json::from_slice::<Value>(&body).unwrap_or_default());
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
    Ok(Token { header: header("Bearer", token)?, lifetime })
}

/// The wall clock also counts the time for which a machine sleeps.
struct Kept {
    inputs: String,
    outcome: Result<HeaderValue>,
    renew_at: SystemTime,
    expires_at: SystemTime,
}

#[derive(Default)]
pub(super) struct TokenCache {
    kept: tokio::sync::Mutex<Option<Kept>>,
    rejected: AtomicBool,
}

impl TokenCache {
    /// Runs `fetch` when the token is nearly spent or `inputs` have changed, and for one caller at a time.
    pub async fn get(&self, inputs: &[&str], fetch: impl Future<Output = Result<Token>>) -> Result<HeaderValue> {
        let inputs = hex::encode(Sha256::digest(format!("{inputs:?}")));
        let mut kept = self.kept.lock().await;
        let rejected = self.rejected.swap(false, Relaxed);
        kept.take_if(|kept| kept.inputs != inputs || (rejected && kept.outcome.is_ok()));
        let asked = SystemTime::now();
        if let Some(kept) = kept.as_ref().filter(|kept| asked < kept.renew_at) {
            return kept.outcome.clone();
        }
        let fetched = fetch.await;
        let retry_at = SystemTime::now() + FAILURE_MEMORY;
        let next = match (fetched, kept.take()) {
            (Ok(Token { header, lifetime }), _) => {
                Kept { inputs, outcome: Ok(header), renew_at: asked + lifetime * 4 / 5, expires_at: asked + lifetime }
            }
            // The old token serves through an outage of the sign-in service.
            (Err(error), Some(old)) if error.kind == ErrorKind::Unavailable && retry_at < old.expires_at => {
                Kept { renew_at: retry_at, ..old }
            }
            (Err(error), _) => Kept { inputs, outcome: Err(error), renew_at: retry_at, expires_at: asked },
        };
        kept.insert(next).outcome.clone()
    }

    pub fn clear(&self) {
        self.rejected.store(true, Relaxed);
    }
}
