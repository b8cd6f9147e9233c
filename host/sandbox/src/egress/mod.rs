//! A guest's request, from the checks against its grant to the response.

mod address;
mod budget;
mod endpoint;
mod headers;
mod origin;
mod reply;
mod rules;
mod streams;
#[cfg(test)]
mod tests;

use std::error::Error as _;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use davit_model::{Error, ErrorKind, Result};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use url::Url;

use crate::call::Call;
use crate::imports::wit::http::Request;
use crate::scope::Scope;
use crate::{Mode, Outgoing, validate};
use address::Forbidden;
use origin::Origin;
use reply::Reply;

pub(crate) use budget::RequestBudget;
pub(crate) use endpoint::Endpoint;
pub(crate) use rules::Rules;
pub(crate) use streams::reading;

pub(crate) const NO_SUCH_ENDPOINT: &str = "no endpoint of that name is granted";

/// Why a request is not sent.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Denied(String),
    Malformed(String),
}

/// A request that is within its grant.
struct Checked<'a> {
    scope: &'a Arc<Scope>,
    endpoint: &'a Endpoint,
    origin: Origin,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
    mode: Mode,
    /// Whether only the holder of the node's Lease may send it.
    fenced: bool,
    /// Names it in logs and errors. The query is left out, since it may hold secrets.
    label: String,
}

pub(crate) async fn exchange(scope: &Arc<Scope>, call: Call, request: Request, mode: Mode) -> Result<Reply> {
    let path = request.target.split('?').next().unwrap_or_default();
    let label = format!(
        "{} {} on endpoint {}",
        validate::line(&request.method, 16),
        validate::line(path, 200),
        validate::line(&request.endpoint, 64)
    );
    let Some(endpoint) = scope.access.endpoints.get(&request.endpoint) else {
        return Err(scope.deny(&label, NO_SUCH_ENDPOINT).await);
    };
    let (rules, origin) = endpoint.rules(&scope.context).await?;
    let verdict = rules.admit(&origin, &request.method, &request.target).and_then(|(method, url)| {
        Ok((headers::checked(&request.headers, endpoint.credential.is_some())?, method, url))
    });
    let (headers, method, url) = match verdict {
        Ok(parts) => parts,
        Err(Refusal::Denied(why)) => return Err(scope.deny(&label, &why).await),
        Err(Refusal::Malformed(why)) => return Err(Error::new(ErrorKind::Invalid, format!("{label}: {why}"))),
    };
    let body = Bytes::from(request.body);
    if let Some(script) = &scope.context.script {
        let outgoing = Outgoing {
            endpoint: request.endpoint,
            method: method.to_string(),
            url,
            headers: request.headers,
            body,
            mode,
        };
        return Ok(Reply::scripted(scope, label, script.exchange(outgoing).await?));
    }
    let fenced = call.is_fenced() && (!method.is_safe() || mode != Mode::Body);
    Box::pin(Checked { scope, endpoint, origin, method, url, headers, body, mode, fenced, label }.send()).await
}

impl Checked<'_> {
    async fn send(mut self) -> Result<Reply> {
        let accept = headers::complete(&mut self.headers, &self.method, self.body.is_empty(), self.mode);
        let mut authorization = self.endpoint.authorization().await?;
        let mut response = self.attempt(authorization.as_ref()).await?;
        // A 401 says that nothing was done, so it is safe to repeat with a credential that has rotated since.
        if let (StatusCode::UNAUTHORIZED, Some(credential)) = (response.status(), &self.endpoint.credential) {
            credential.invalidate();
            let renewed = self.endpoint.authorization().await?;
            if renewed != authorization {
                authorization = renewed;
                response = self.attempt(authorization.as_ref()).await?;
            }
        }
        let upgrade = match accept {
            _ if response.status() != StatusCode::SWITCHING_PROTOCOLS => Mode::Body,
            Some(accept) if !headers::accepts(response.headers(), &accept) => {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    format!("{}: the WebSocket handshake failed", self.label),
                ));
            }
            _ => self.mode,
        };
        Ok(Reply::live(self.scope, self.label, response, upgrade, self.method.is_safe(), authorization))
    }

    async fn attempt(&self, authorization: Option<&HeaderValue>) -> Result<reqwest::Response> {
        let (client, server_name) = self.endpoint.client(&self.origin).await?;
        self.endpoint.wait_for_turn(&self.scope.meters).await?;
        let mut headers = self.headers.clone();
        headers.extend(authorization.map(|value| (AUTHORIZATION, value.clone())));
        let mut url = self.url.clone();
        if let Some(name) = server_name {
            url.set_host(Some(&name)).map_err(|error| self.endpoint.broken(format!("tls-server-name: {error}")))?;
        }
        let mut sending =
            std::pin::pin!(client.request(self.method.clone(), url).headers(headers).body(self.body.clone()).send());

        // Looked at on every waking: the process may have been stopped while it was still connecting.
        let mut kind = ErrorKind::Unavailable;
        let sent = std::future::poll_fn(|context| {
            if self.fenced && self.scope.context.pods.as_ref().is_some_and(|pods| !pods.may_change()) {
                return Poll::Ready(Err(Error::new(
                    kind,
                    format!("{}: this process no longer holds the node's Lease", self.label),
                )));
            }
            kind = ErrorKind::UnknownOutcome;
            sending.as_mut().poll(context).map(Ok)
        });
        match sent.await? {
            Ok(response) => {
                self.endpoint.budget.heed(response.status(), response.headers(), &self.scope.meters);
                Ok(response)
            }
            Err(error) => Err(self.explain(&error).await),
        }
    }

    async fn explain(&self, error: &reqwest::Error) -> Error {
        let forbidden = std::iter::successors(error.source(), |&cause| cause.source())
            .find_map(|cause| cause.downcast_ref::<Forbidden>());
        if let Some(why) = forbidden.map(ToString::to_string) {
            return self.scope.deny(&self.label, &why).await;
        }
        let (cause, origin) = (root_cause(error), &self.origin);
        if error.is_connect() {
            let fix = match origin.socket {
                _ if cause.contains("certificate") => {
                    "check the server's certificate, or name its authority in the grant's ca_file"
                }
                Some(_) if cause.contains("ermission denied") => "run Davit as a user who may open that socket",
                Some(_) => "start the service that listens on that socket, or correct the path",
                None => "check that the service is running and that the address is right",
            };
            let message = format!("cannot connect to endpoint {} at {origin}: {cause}; {fix}", self.endpoint.name);
            return Error::new(ErrorKind::Unavailable, message);
        }
        let kind = if self.method.is_safe() { ErrorKind::Unavailable } else { ErrorKind::UnknownOutcome };
        Error::new(kind, format!("{} at {origin} failed: {cause}", self.label))
    }
}

/// The outer layers of a client's error repeat the URL, query and all.
pub(crate) fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or_else(|| "the request failed".into(), ToString::to_string)
}
