//! A response whose head has come, to be read whole or as a stream.

use bytes::Bytes;
use davit_backend::Pipe;
use davit_http::root_cause;
use davit_model::{Error, ErrorKind, Pairs, Result};
use http::HeaderValue;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio_util::sync::CancellationToken;

use crate::credentials;
use crate::request::Mode;
use crate::streams;

/// A response whose body is read through a pipe.
#[derive(Debug)]
pub struct Incoming {
    pub status: u16,
    pub headers: Pairs,
    /// The guest's end of the body or upgraded connection.
    pub body: Pipe,
}

impl Incoming {
    /// A response whose body is complete.
    pub fn whole(status: u16, headers: Pairs, body: Bytes) -> Self {
        Self { status, headers, body: Pipe::holding(body) }
    }
}

type Response = http::Response<davit_http::Body>;

enum Body {
    Live(Box<Response>),
    Piped(Pipe),
}

pub struct Reply {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Pairs,
    label: String,
    body: Body,
    /// What the connection has become.
    upgrade: Mode,
    /// The request changed nothing, so losing the body leaves nothing in doubt.
    harmless: bool,
    /// The credential that was sent, in case the backend quotes it.
    secret: Option<String>,
}

impl Reply {
    /// A response that did not come over the network. `label` names its request.
    pub fn piped(label: String, incoming: Incoming) -> Self {
        let Incoming { status, headers, body } = incoming;
        let headers = headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        Self { status, headers, label, body: Body::Piped(body), upgrade: Mode::Body, harmless: true, secret: None }
    }

    pub(crate) fn live(
        label: String,
        response: Response,
        upgrade: Mode,
        harmless: bool,
        secret: Option<String>,
    ) -> Self {
        let mask = |value: &HeaderValue| {
            credentials::mask(&String::from_utf8_lossy(value.as_bytes()), secret.as_deref().as_slice())
        };
        let headers = response.headers().iter().map(|(name, value)| (name.to_string(), mask(value))).collect();
        let status = response.status().as_u16();
        Self { label, status, headers, body: Body::Live(response.into()), upgrade, harmless, secret }
    }

    /// Redirects and errors are where servers quote the request.
    fn may_quote_secret(&self) -> bool {
        self.status >= 300 && self.secret.is_some()
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let chunk = match &mut self.body {
            Body::Live(response) => match response.body_mut().frame().await {
                // A frame that is not data holds trailers, which no guest sees.
                Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
                Some(Err(error)) => Err(root_cause(&error)),
                None => Ok(None),
            },
            Body::Piped(pipe) => pipe.reader.recv().await.map(|message| message.into_bytes()).transpose(),
        };
        let kind = if self.harmless { ErrorKind::Unavailable } else { ErrorKind::UnknownOutcome };
        chunk.map_err(|cause| Error::new(kind, format!("the response to {} broke off: {cause}", self.label)))
    }

    /// Reads the whole body. `reserve` is told the size of each piece before it is kept, and may say why there is no
    /// room for it.
    pub async fn read_body(&mut self, mut reserve: impl FnMut(usize) -> Result<(), String>) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            if let Err(why) = reserve(chunk.len()) {
                let kind = if self.harmless { ErrorKind::Invalid } else { ErrorKind::UnknownOutcome };
                return Err(Error::new(kind, format!("the response to {} is too large: {why}", self.label)));
            }
            body.extend_from_slice(&chunk);
        }
        if self.may_quote_secret() {
            body = credentials::mask(&String::from_utf8_lossy(&body), self.secret.as_deref().as_slice()).into_bytes();
        }
        Ok(body)
    }

    /// `released` says when the guest has dropped the pipe. A body that may quote the credential is read whole first,
    /// with `reserve`, so that it can be masked.
    pub async fn streamed(
        mut self,
        released: CancellationToken,
        reserve: impl FnMut(usize) -> Result<(), String>,
    ) -> Result<Incoming> {
        if self.may_quote_secret() {
            let body = self.read_body(reserve).await?;
            return Ok(Incoming::whole(self.status, self.headers, body.into()));
        }
        let body = match self.body {
            Body::Piped(pipe) => pipe,
            Body::Live(response) if self.upgrade == Mode::Body => streams::body(response.into_body()),
            Body::Live(response) => {
                let connection = hyper::upgrade::on(*response).await.map(TokioIo::new).map_err(|error| {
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
