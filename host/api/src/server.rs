//! Serves the kubelet API: each request is authenticated, authorised and then routed.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use davit_backend::Backend;
use davit_model::PodDirectory;
use davit_tls::{Caller, Clients};
use http::{HeaderMap, Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use crate::access::Access;
use crate::certificates::{CertificateSource, ServingCertificate};
use crate::node::Node;
use crate::reply::{self, Failure, Reply};
use crate::route::{Query, Route};
use crate::sessions::{self, Action};
use crate::stats::{self, Sampler};
use crate::{logs, pods};

/// Longer than Go's clients keep an idle connection, so that they are the ones to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Room for the longest URL that hyper takes, and for a token. Any caller can make a connection hold this much.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// Go's client opens another connection when one is full. It buffers 4 MiB for each stream and 1 GiB for all of them,
/// so followers that have stopped reading cannot hold up the rest of these.
const STREAMS_PER_CONNECTION: u32 = 100;

/// One node's kubelet API.
pub struct Server {
    access: Arc<Access>,
    name: String,
    certificate: CertificateSource,
}

struct Handler {
    access: Arc<Access>,
    node: Node,
    sampler: Sampler,
}

impl Server {
    /// Checks the certificate's files, and uses no network.
    pub fn new(access: Arc<Access>, node: &str, ip: IpAddr, certificate: ServingCertificate) -> anyhow::Result<Self> {
        Ok(Self { access, name: node.into(), certificate: CertificateSource::new(certificate, node, ip)? })
    }

    /// Returns when cancelled, which also ends every connection and stream.
    pub async fn serve(
        self,
        listener: TcpListener,
        pods: Arc<dyn PodDirectory>,
        backend: Arc<dyn Backend>,
        cancel: CancellationToken,
    ) {
        let node =
            Node { name: self.name.into(), pods, backend, held_attaches: Default::default(), cancel: cancel.clone() };
        let handler = Arc::new(Handler { access: self.access.clone(), node, sampler: Sampler::new() });
        // A chain is judged on each request, so that expiry and a change of CA reach open connections, and an unknown
        // certificate gets a plain 401.
        let config = || davit_tls::server_config(self.certificate.current()?, Clients::Anyone, &["h2", "http/1.1"]);
        tokio::join!(
            cancel.run_until_cancelled(Box::pin(self.certificate.renew(&self.access.client))),
            davit_tls::accept(listener, &cancel, config, |stream, caller| handler.connection(stream, caller)),
        );
    }
}

impl Handler {
    async fn connection(self: Arc<Self>, stream: TlsStream<TcpStream>, caller: Caller) {
        let caller = Arc::new(caller);
        let chain: Arc<[CertificateDer]> = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
        let speaks_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        // A stranger's connection must cost no more than it does in HTTP/1.1.
        let is_known = speaks_http2 && matches!(self.access.identify(&chain, &HeaderMap::new()).await, Ok(Some(_)));
        let service = hyper::service::service_fn(move |request| {
            let (handler, caller, chain) = (self.clone(), caller.clone(), chain.clone());
            Box::pin(async move {
                let reply = handler.handle(&caller, &chain, request).await;
                Ok::<_, Infallible>(reply.unwrap_or_else(Failure::into_response))
            })
        });
        // Logs need HTTP/2: in HTTP/1.1, the API server drops their last piece when it relays them to a WebSocket.
        let served = if speaks_http2 {
            let mut http = http2::Builder::new(TokioExecutor::new());
            http.timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT).max_header_list_size(MAX_HEAD_BYTES as u32);
            http.max_concurrent_streams(if is_known { STREAMS_PER_CONNECTION } else { 1 });
            Box::pin(http.serve_connection(TokioIo::new(stream), service)).await
        } else {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
            http.serve_connection(TokioIo::new(stream), service).with_upgrades().await
        };
        if let Err(error) = served {
            tracing::debug!(%error, "connection ended");
        }
    }

    async fn handle(&self, caller: &Caller, chain: &[CertificateDer<'_>], request: Request<Incoming>) -> Reply {
        let request = request.map(|_body| ());
        let uri = request.uri().clone();
        let (route, query) = (Route::parse(uri.path()), Query::parse(uri.query().unwrap_or_default()));
        self.admit(chain, &request, route).await?;
        caller.trust();
        if route != Route::Unknown && !route.takes(request.method()) {
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "405: Method Not Allowed"));
        }
        let node = &self.node;
        match route {
            Route::Health => Ok(reply::typed(reply::TEXT, reply::whole("ok"))),
            Route::Pods => pods::all(node),
            Route::RunningPods => pods::running(node),
            Route::Metrics => Ok(stats::counts(node, &self.sampler).await),
            Route::Summary => stats::summary(node, &self.sampler, &query).await,
            Route::ResourceMetrics => Ok(stats::resources(self.sampler.sample(node).await.ok().as_deref())),
            Route::Logs(pod, container) => logs::serve(node, pod, container, &query).await,
            Route::Exec(pod, container) => sessions::command(node, request, pod, container, &query, Action::Exec),
            Route::Attach(pod, container) => sessions::command(node, request, pod, container, &query, Action::Attach),
            Route::PortForward(pod) => sessions::port_forward(node, request, pod, &query),
            Route::Unknown => Err(Failure::not_found("404 page not found")),
        }
    }

    async fn admit(
        &self,
        chain: &[CertificateDer<'_>],
        request: &Request<()>,
        route: Route<'_>,
    ) -> Result<(), Failure> {
        let user = self.access.identify(chain, request.headers()).await.unwrap_or_else(|error| {
            tracing::warn!("cannot authenticate a caller: {error:#}");
            None
        });
        let user = user.ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, "Unauthorized"))?;
        let (verb, subresources) = (route.verb(), route.subresources());
        let asked = || {
            let (name, subresources) = (user.username.as_deref().unwrap_or_default(), subresources.join(" "));
            format!("user={name}, verb={verb}, resource=nodes, subresource(s)=[{subresources}]")
        };
        for subresource in subresources {
            match self.access.allows(&user, verb, &self.node.name, subresource).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!("cannot authorise a caller: {error:#}");
                    return Err(Failure::internal(format!("Authorization error ({})", asked())));
                }
            }
        }
        Err(Failure::new(StatusCode::FORBIDDEN, format!("Forbidden ({})", asked())))
    }
}
