//! A credential that a program or a service issues, kept until it expires or is rejected.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::credential::Credential;

const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// The pauses between attempts while an issuer fails, or gives only credentials that are of no use.
const PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_delay(LONGEST_PAUSE).without_max_times();

pub(crate) struct Issued {
    pub credential: Credential,
    pub expires: Option<Timestamp>,
}

impl Issued {
    fn is_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }
}

pub(crate) trait Issuer: Send + Sync + 'static {
    /// Errors hold no secret.
    fn issue(&self) -> BoxFuture<'_, Result<Issued>>;
}

pub(crate) struct Renewal {
    issuer: Arc<dyn Issuer>,
    last: Arc<Mutex<Option<Attempt>>>,
}

struct Attempt {
    outcome: Result<Issued, String>,
    rejected: bool,
    /// No new attempt is made before this.
    retry_at: Instant,
    pauses: ExponentialBackoff,
}

impl Attempt {
    fn is_current(&self) -> bool {
        let is_good = !self.rejected && self.outcome.as_ref().is_ok_and(|issued| !issued.is_expired());
        is_good || Instant::now() < self.retry_at
    }

    fn credential(&self) -> Result<Credential> {
        self.outcome.as_ref().map(|issued| issued.credential.clone()).map_err(|error| anyhow!("{error}"))
    }
}

impl Renewal {
    pub fn new(issuer: impl Issuer) -> Self {
        Self { issuer: Arc::new(issuer), last: Arc::default() }
    }

    pub async fn current(&self) -> Result<Credential> {
        let mut last = self.last.clone().lock_owned().await;
        if let Some(attempt) = last.as_ref().filter(|attempt| attempt.is_current()) {
            return attempt.credential();
        }
        // A task of its own, because a plug-in may take longer than the request that set it off is willing to wait.
        let issuer = self.issuer.clone();
        let renewing = tokio::spawn(async move {
            let in_trouble = |attempt: &Attempt| {
                (attempt.rejected || attempt.outcome.is_err()) && attempt.retry_at.elapsed() < LONGEST_PAUSE
            };
            let mut pauses = last.take().filter(in_trouble).map_or_else(|| PAUSES.build(), |attempt| attempt.pauses);
            let outcome = issuer.issue().await.map_err(|error| format!("{error:#}"));
            let retry_at = Instant::now() + pauses.next().unwrap_or(LONGEST_PAUSE);
            last.insert(Attempt { outcome, rejected: false, retry_at, pauses }).credential()
        });
        renewing.await?
    }

    /// The server answered 401 to this credential. That says nothing about one that has been issued since.
    pub async fn reject(&self, credential: &Credential) {
        let authorization = |credential: &Credential| credential.headers.get(http::header::AUTHORIZATION).cloned();
        if let Some(attempt) = self.last.lock().await.as_mut()
            && let Ok(Issued { credential: issued, .. }) = &attempt.outcome
            && authorization(issued) == authorization(credential)
            && (issued.identity.is_none() || issued.identity == credential.identity)
        {
            attempt.rejected = true;
        }
    }
}
