//! Sending a request by whichever protocol suits it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, PROXY_AUTHORIZATION, UPGRADE, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::util::BoxCloneSyncService;

use crate::authorization;
use crate::body::Body;
use crate::connect::{AddressFilter, Alpn, Connector, Route, Stream, is_tls, with_connect_timeout};
use crate::error::{BoxError, Error};
use crate::http2;

const PRODUCT: HeaderValue = HeaderValue::from_static(concat!("davit/", env!("CARGO_PKG_VERSION")));
const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const HTTP1_IDLE_CONNECTIONS: usize = 32;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_FETCHED_BYTES: usize = 1 << 20;

/// Dropping it closes its idle connections. Responses that are being read go on.
pub struct Client {
    connector: Arc<Connector>,
    http1: legacy::Client<BoxCloneSyncService<Uri, Stream, BoxError>, Full<Bytes>>,
    http2: Option<http2::Pool>,
}

impl Client {
    /// A client that keeps its connections. All its requests must go to one scheme, host and port.
    pub fn for_one_server(route: Route, filter: Option<AddressFilter>) -> Self {
        Self::new(route, filter, Some(http2::Pool::new(http2::PING_AFTER)))
    }

    /// A client that opens a connection for each request.
    pub fn for_any_server(route: Route, filter: Option<AddressFilter>) -> Self {
        Self::new(route, filter, None)
    }

    pub(crate) fn new(route: Route, filter: Option<AddressFilter>, http2: Option<http2::Pool>) -> Self {
        let connector = Arc::new(Connector::new(route, filter));
        let shared = connector.clone();
        let connect = tower::service_fn(move |server: Uri| {
            let connector = shared.clone();
            async move { with_connect_timeout(connector.connect(&server, Alpn::Http1)).await }
        });
        let http1 = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(HTTP1_IDLE_TIMEOUT)
            .pool_max_idle_per_host(if http2.is_some() { HTTP1_IDLE_CONNECTIONS } else { 0 })
            .build(BoxCloneSyncService::new(connect));
        Self { connector, http1, http2 }
    }

    pub fn route(&self) -> &Route {
        &self.connector.route
    }

    /// Fails whatever waits on an HTTP/1.1 connection, which has no pings with which to notice a silent peer itself.
    pub fn close_http1_connections(&self) {
        self.connector.close_http1_connections();
    }

    /// Returns when the response's head has come. After a 101, `hyper::upgrade::on` gives the connection.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Body>, Error> {
        request.headers_mut().entry(USER_AGENT).or_insert(PRODUCT);
        request.headers_mut().entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        let suits_http2 = is_tls(request.uri()) && !request.headers().contains_key(UPGRADE);
        if let Some(pool) = self.http2.as_ref().filter(|_| suits_http2)
            && let Some(response) = pool.send(&self.connector, &request).await?
        {
            return Ok(response);
        }

        let login = self.route().forwarding_proxy(request.uri()).and_then(|proxy| proxy.login.as_ref());
        if let Some((username, password)) = login {
            request.headers_mut().insert(PROXY_AUTHORIZATION, authorization::basic(username, password));
        }
        match self.http1.request(request.map(Full::new)).await {
            Ok(response) => Ok(response.map(|incoming| Body::new(incoming, None))),
            Err(error) if error.is_connect() => Err(Error::Connect(error.into())),
            Err(error) => Err(Error::Exchange(error.into())),
        }
    }

    /// Sends a request whose answer is small, such as a token, and reads it whole: at most 1 MiB, within 30 s.
    pub async fn fetch(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let whole = async {
            let (head, body) = self.send(request).await?.into_parts();
            let body = Limited::new(body, MAX_FETCHED_BYTES).collect().await.map_err(Error::Exchange)?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        let late = |_| Error::Exchange(format!("no answer in {} s", FETCH_TIMEOUT.as_secs()).into());
        tokio::time::timeout(FETCH_TIMEOUT, whole).await.map_err(late)?
    }
}
