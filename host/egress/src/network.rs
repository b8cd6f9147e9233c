//! The real transport: it signs a request in, waits for the request budget, and sends it to the backend.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::task::Poll;

use anyhow::Context as _;
use async_trait::async_trait;
use davit_http::Body;
use davit_model::{Error, ErrorKind, Pairs, Result};
use davit_ssh::Destination;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;

use crate::address::Forbidden;
use crate::budget::{RequestBudget, RequestKind};
use crate::connections::Connections;
use crate::credentials::{self, Credential, Parameters, SignIn, Supplied};
use crate::grants::EndpointGrant;
use crate::origin::Origin;
use crate::reply::Reply;
use crate::request::{Caller, Failure, Mode};
use crate::transport::{CheckedRequest, Transport};
use crate::weak_cache::WeakCache;
use crate::{headers, ssh};

const NETWORK_REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(6000).expect("it is not zero");
const SOCKET_REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60_000).expect("it is not zero");

/// What all endpoints of a process share. Nodes that use one account sign in once, and keep to one request rate.
#[derive(Default)]
pub struct Egress {
    credentials: WeakCache<dyn Credential>,
    budgets: WeakCache<RequestBudget>,
    accounts: WeakCache<davit_ssh::Client>,
}

impl Egress {
    /// Reads nothing, so that a credential which is missing for the moment does not keep a node from starting.
    ///
    /// `operator_wrote` says whether the operator chose a host name, which may then resolve to a private address.
    pub fn transport(
        &self,
        grant: &EndpointGrant,
        supplied: Supplied<'_>,
        operator_wrote: &dyn Fn(&str) -> bool,
    ) -> anyhow::Result<Box<dyn Transport>> {
        let written = grant.origin.as_deref().unwrap_or_default();
        if Destination::is_written(written) {
            return self.ssh_transport(Destination::parse(written)?, grant, supplied, operator_wrote);
        }
        let origin = Origin::parse_if_complete(written)?;

        let mut account = origin.as_ref().map_or_else(|| written.to_owned(), ToString::to_string);
        let (mut credential, mut credential_files) = (None, None);
        if let Some(granted) = &grant.credential {
            let parameters = Parameters::of(granted, supplied);
            let identity = parameters.identity();
            credential_files = parameters.files();
            let built = self.credentials.get_or_try(&identity, || credentials::build(parameters));
            credential = Some(built.with_context(|| format!("its {} credential", granted.kind))?);
            account += &identity;
        }

        let on_socket = origin.as_ref().is_some_and(|origin| origin.socket.is_some());
        let default_rate = if on_socket { SOCKET_REQUESTS_PER_MINUTE } else { NETWORK_REQUESTS_PER_MINUTE };
        // An origin that a credential fills in comes from the operator's own file.
        let operator_named = origin.is_none_or(|origin| origin.base.host_str().is_some_and(operator_wrote));
        Ok(Box::new(Network {
            credential,
            credential_files,
            rejection: Mutex::default(),
            budget: self.budgets.get(grant.budget.as_ref().unwrap_or(&account)),
            per_minute: grant.requests_per_minute.unwrap_or(default_rate),
            connections: Connections::new(grant, operator_named)?,
        }))
    }

    /// Endpoints with the same grant share one connection, and so do a node's providers before and after a swap.
    fn ssh_transport(
        &self,
        destination: Destination,
        grant: &EndpointGrant,
        supplied: Supplied<'_>,
        operator_wrote: &dyn Fn(&str) -> bool,
    ) -> anyhow::Result<Box<dyn Transport>> {
        let parameters = Parameters::of(grant.credential.as_ref().context("it has no credential")?, supplied);
        let account = format!("{destination}{}", parameters.identity());
        let operator_named = operator_wrote(&destination.host);
        let key = format!("{account}{:?}", (&grant.networks, operator_named));
        let client = self.accounts.get_or_try(&key, || ssh::client(destination, grant, parameters, operator_named));
        let budget = |rate| (self.budgets.get(grant.budget.as_ref().unwrap_or(&account)), rate);
        let (client, budget) = (client.context("its ssh credential")?, grant.requests_per_minute.map(budget));
        Ok(Box::new(ssh::Account { client, budget }))
    }
}

struct Network {
    credential: Option<Arc<dyn Credential>>,
    credential_files: Option<String>,
    /// What to mend, while the last answer was a 401.
    rejection: Mutex<Option<String>>,
    budget: Arc<RequestBudget>,
    per_minute: NonZeroU32,
    connections: Connections,
}

#[async_trait]
impl Transport for Network {
    async fn facts(&self) -> Result<Pairs> {
        let Some(credential) = &self.credential else { return Ok(Pairs::new()) };
        credential.facts().await
    }

    async fn send(&self, mut request: CheckedRequest, caller: &dyn Caller) -> Result<Reply, Failure> {
        let mode = request.outgoing.mode;
        let accept = headers::complete(&mut request.headers, &request.method, request.outgoing.body.is_empty(), mode);
        let mut sign_in = self.sign_in().await?;
        let mut response = self.attempt(&request, &sign_in, caller).await?;
        // A 401 says that nothing was done, so it is safe to repeat with a credential that has rotated since.
        if let (StatusCode::UNAUTHORIZED, Some(credential)) = (response.status(), &self.credential) {
            credential.reject(&sign_in).await;
            let renewed = self.sign_in().await?;
            if renewed != sign_in {
                sign_in = renewed;
                response = self.attempt(&request, &sign_in, caller).await?;
            }
        }
        let is_rejected = response.status() == StatusCode::UNAUTHORIZED;
        *self.rejection.lock() = is_rejected.then(|| self.advice(&request.outgoing.endpoint));

        let upgrade = match accept {
            _ if response.status() != StatusCode::SWITCHING_PROTOCOLS => Mode::Body,
            Some(accept) if !headers::accepts(response.headers(), &accept) => {
                let message = format!("{}: the WebSocket handshake failed", request.label);
                return Err(Error::new(ErrorKind::Unavailable, message).into());
            }
            _ => mode,
        };
        Ok(Reply::live(request.label, response, upgrade, request.method.is_safe(), sign_in.secret()))
    }

    fn rejection(&self) -> Option<String> {
        self.rejection.lock().clone()
    }
}

impl Network {
    async fn sign_in(&self) -> Result<SignIn> {
        let Some(credential) = &self.credential else { return Ok(SignIn::default()) };
        credential.sign_in().await.map_err(|mut error| {
            let is_news = |files: &String| error.kind == ErrorKind::Denied && !error.message.contains(files);
            if let Some(files) = self.files().filter(is_news) {
                error.message += &format!(" (the credential is in {files})");
            }
            error
        })
    }

    fn files(&self) -> Option<String> {
        self.credential.as_ref()?.files().or_else(|| self.credential_files.clone())
    }

    /// What the operator can do about a 401.
    fn advice(&self, endpoint: &str) -> String {
        match (self.files(), &self.credential) {
            (Some(files), _) => format!("endpoint {endpoint} signs in with {files}"),
            (None, Some(_)) => format!("endpoint {endpoint} signs in with a credential from the provider's settings"),
            (None, None) => format!("endpoint {endpoint} has no credential"),
        }
    }

    async fn wait_for_turn(&self, endpoint: &str, kind: &RequestKind, caller: &dyn Caller) -> Result<()> {
        self.budget.wait_for_turn(kind, self.per_minute, caller).await.map_err(|delay| {
            let message = format!("endpoint {endpoint} is over its request budget, or asked for a pause");
            let retry_after_ms = Some(delay.as_millis().try_into().unwrap_or(u32::MAX));
            Error { retry_after_ms, ..Error::new(ErrorKind::Throttled, message) }
        })
    }

    async fn attempt(
        &self,
        request: &CheckedRequest,
        sign_in: &SignIn,
        caller: &dyn Caller,
    ) -> Result<Response<Body>, Failure> {
        let CheckedRequest { outgoing, origin, method, label, .. } = request;
        let client = self.connections.client(origin, sign_in)?;
        let request_kind = RequestKind::of(method, outgoing.url.path());
        self.wait_for_turn(&outgoing.endpoint, &request_kind, caller).await?;
        let built = Request::builder().method(method).uri(outgoing.url.as_str()).body(outgoing.body.clone());
        let mut signed = built.map_err(|error| Error::new(ErrorKind::Invalid, format!("{label}: {error}")))?;
        *signed.headers_mut() = request.headers.clone();
        signed.headers_mut().extend(sign_in.headers.clone());
        let mut sending = Box::pin(client.send(signed));

        // The Lease is looked at on every waking: the process may have been stopped while it was still connecting.
        let changes_backend = !method.is_safe() || outgoing.mode != Mode::Body;
        let mut kind = ErrorKind::Unavailable;
        let sent = std::future::poll_fn(|context| {
            if changes_backend && !caller.may_change() {
                let message = format!("{label}: this process no longer holds the node's Lease");
                return Poll::Ready(Err(Error::new(kind, message)));
            }
            kind = ErrorKind::UnknownOutcome;
            sending.as_mut().poll(context).map(Ok)
        });
        let response = sent.await?.map_err(|error| explain(request, &error))?;
        self.budget.note_retry_after(request_kind, response.status(), response.headers(), caller);
        Ok(response)
    }
}

fn explain(request: &CheckedRequest, cause: &davit_http::Error) -> Failure {
    if let Some(forbidden) = cause.find::<Forbidden>() {
        return Failure::Denied(forbidden.to_string());
    }
    let origin = &request.origin;
    if matches!(cause, davit_http::Error::Connect(_)) {
        let is_forbidden =
            cause.find::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        let fix = match origin.socket {
            _ if matches!(cause.find(), Some(rustls::Error::InvalidCertificate(_))) => {
                "check the server's certificate, or name its authority in the grant's ca_file"
            }
            Some(_) if is_forbidden => "run Davit as a user who may open that socket",
            Some(_) => "start the service that listens on that socket, or correct the path",
            None => "check that the service is running and that the address is right",
        };
        let message = format!("cannot connect to endpoint {} at {origin}: {cause}; {fix}", request.outgoing.endpoint);
        return Error::new(ErrorKind::Unavailable, message).into();
    }
    let kind = if request.method.is_safe() { ErrorKind::Unavailable } else { ErrorKind::UnknownOutcome };
    Error::new(kind, format!("{} at {origin} failed: {cause}", request.label)).into()
}
