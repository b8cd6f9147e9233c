//! A response whose head has come, to be read whole or as a stream.

use std::sync::Arc;

use bytes::Bytes;
use davit_model::{Error, ErrorKind, Pairs, Pipe, Result};
use http::HeaderValue;
use tokio_util::sync::CancellationToken;

use super::{root_cause, streams};
use crate::config::mebibytes;
use crate::imports::wit::http::Response;
use crate::limits::CallMemory;
use crate::scope::Scope;
use crate::{Incoming, Mode, credentials};

enum Body {
    Live(Box<reqwest::Response>),
    Scripted(Pipe),
}

pub(crate) struct Reply {
    scope: Arc<Scope>,
    label: String,
    status: u16,
    headers: Pairs,
    body: Body,
    /// What the connection has become.
    upgrade: Mode,
    /// The request changed nothing, so losing the body leaves nothing in doubt.
    harmless: bool,
    /// The credential that was sent, in case the backend quotes it.
    secret: Option<String>,
}

impl Reply {
    pub(super) fn scripted(scope: &Arc<Scope>, label: String, incoming: Incoming) -> Self {
        let Incoming { status, headers, body } = incoming;
        let headers = headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        Self {
            scope: scope.clone(),
            label,
            status,
            headers,
            body: Body::Scripted(body),
            upgrade: Mode::Body,
            harmless: true,
            secret: None,
        }
    }

    pub(super) fn live(
        scope: &Arc<Scope>,
        label: String,
        response: reqwest::Response,
        upgrade: Mode,
        harmless: bool,
        authorization: Option<HeaderValue>,
    ) -> Self {
        let secret = authorization.and_then(|value| Some(value.to_str().ok()?.rsplit(' ').next()?.to_owned()));
        let mask = |value: &HeaderValue| {
            credentials::mask(&String::from_utf8_lossy(value.as_bytes()), secret.as_deref().as_slice())
        };
        let headers = response.headers().iter().map(|(name, value)| (name.to_string(), mask(value))).collect();
        let status = response.status().as_u16();
        Self {
            scope: scope.clone(),
            label,
            status,
            headers,
            body: Body::Live(response.into()),
            upgrade,
            harmless,
            secret,
        }
    }

    /// Redirects and errors are where servers quote the request.
    fn may_quote_secret(&self) -> bool {
        self.status >= 300 && self.secret.is_some()
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let chunk = match &mut self.body {
            Body::Live(response) => response.chunk().await.map_err(|error| root_cause(&error)),
            Body::Scripted(pipe) => pipe.reader.recv().await.map(|message| message.into_bytes()).transpose(),
        };
        let kind = if self.harmless { ErrorKind::Unavailable } else { ErrorKind::UnknownOutcome };
        chunk.map_err(|cause| Error::new(kind, format!("the response to {} broke off: {cause}", self.label)))
    }

    pub async fn whole(mut self) -> Result<Response> {
        let limit = self.scope.limits.response_mib;
        let (mut body, mut held) = (Vec::new(), CallMemory::new(self.scope.clone()));
        while let Some(chunk) = self.next_chunk().await? {
            let kind = if self.harmless { ErrorKind::Invalid } else { ErrorKind::UnknownOutcome };
            let too_large =
                |why: String| Error::new(kind, format!("the response to {} is too large: {why}", self.label));
            if body.len() + chunk.len() > mebibytes(limit) {
                return Err(too_large(format!("limits.response_mib is {limit}")));
            }
            held.grow(chunk.len()).map_err(|fault| too_large(fault.to_string()))?;
            body.extend_from_slice(&chunk);
        }
        if self.may_quote_secret() {
            body = credentials::mask(&String::from_utf8_lossy(&body), self.secret.as_deref().as_slice()).into_bytes();
        }
        Ok(Response { status: self.status, headers: self.headers, body })
    }

    /// `released` says when the guest has dropped the pipe.
    pub async fn streamed(self, released: CancellationToken) -> Result<Incoming> {
        if self.may_quote_secret() {
            let Response { status, headers, body } = self.whole().await?;
            return Ok(Incoming::whole(status, headers, body.into()));
        }
        let body = match self.body {
            Body::Scripted(pipe) => pipe,
            Body::Live(response) if self.upgrade == Mode::Body => streams::body(*response),
            Body::Live(response) => {
                let connection = response.upgrade().await.map_err(|error| {
                    Error::new(
                        ErrorKind::UnknownOutcome,
                        format!("the upgrade of {} failed: {}", self.label, root_cause(&error)),
                    )
                })?;
                match self.upgrade {
                    Mode::Websocket => streams::websocket(connection, streams::PING_AFTER, released).await,
                    Mode::Raw | Mode::Body => streams::raw(connection, released),
                }
            }
        };
        Ok(Incoming { status: self.status, headers: self.headers, body })
    }
}
