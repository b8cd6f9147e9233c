//! Opening one connection: a socket, then a proxy's tunnel if there is one, then TLS.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use davit_tls::{Identity, Trust};
use futures::TryFutureExt;
use futures::future::BoxFuture;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_rustls::TlsConnector;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use crate::authorization;
use crate::error::{BoxError, root_cause};
use crate::proxy::{Protocol, Proxy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// HTTP/1.1 has no pings, so there it is the kernel that notices a peer which has gone, in 30 s.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 3;

/// How a server is reached. Connections may be kept for as long as it stays the same.
#[derive(Clone, Default, PartialEq)]
pub struct Route {
    pub trust: Trust,
    /// Asked for and verified in place of the URL's host.
    pub server_name: Option<String>,
    pub identity: Option<Identity>,
    pub proxy: Option<Proxy>,
    /// Dialled in place of the URL's host and of any proxy.
    pub socket: Option<PathBuf>,
}

impl Route {
    /// The proxy that takes this request whole. Requests over TLS go through a tunnel instead.
    pub(crate) fn forwarding_proxy(&self, uri: &Uri) -> Option<&Proxy> {
        let forwards = |proxy: &&Proxy| proxy.protocol != Protocol::Socks5 && !is_tls(uri) && self.socket.is_none();
        self.proxy.as_ref().filter(forwards)
    }
}

/// Given a name and what it resolves to, says which addresses may be dialled. What is checked is thus what is dialled.
/// It is not asked about a literal address.
pub type AddressFilter = Arc<dyn Fn(&str, Vec<SocketAddr>) -> Result<Vec<SocketAddr>, BoxError> + Send + Sync>;

/// The newest protocol to offer in the TLS handshake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Alpn {
    Http1,
    Http2,
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Boxed, because the compiler cannot prove an `async fn` that awaits hyper's connectors to be `Send`.
type Connecting = BoxFuture<'static, Result<Box<dyn Socket>, BoxError>>;
type Resolver = BoxCloneSyncService<Name, std::vec::IntoIter<SocketAddr>, BoxError>;

pub(crate) struct Connector {
    pub route: Route,
    tcp: HttpConnector<Resolver>,
    /// Made on first use, and shared so that sessions are resumed.
    tls: std::sync::OnceLock<Result<ClientConfig, rustls::Error>>,
    /// Cancelling it breaks the HTTP/1.1 connections that have been opened so far.
    close_http1: Mutex<CancellationToken>,
}

pub(crate) fn is_tls(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

/// Gives the making of a connection its deadline.
pub(crate) async fn with_connect_timeout<T>(
    connecting: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    let late = |_| format!("no connection in {} s", CONNECT_TIMEOUT.as_secs());
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(late)?
}

impl Connector {
    pub fn new(route: Route, filter: Option<AddressFilter>) -> Self {
        let resolve = move |name: Name| {
            let filter = filter.clone();
            async move {
                let mut addresses = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
                if let Some(filter) = filter {
                    addresses = filter(name.as_str(), addresses)?;
                }
                Ok(addresses.into_iter())
            }
        };
        let mut tcp = HttpConnector::new_with_resolver(Resolver::new(service_fn(resolve)));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // Shared among a name's addresses, so that one which is silent leaves time for the next.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT * 2 / 3));
        tcp.set_keepalive(Some(KEEPALIVE_AFTER));
        tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
        Self { route, tcp, tls: Default::default(), close_http1: Mutex::default() }
    }

    pub fn close_http1_connections(&self) {
        std::mem::take(&mut *self.close_http1.lock()).cancel();
    }

    pub async fn connect(&self, server: &Uri, alpn: Alpn) -> Result<Stream, BoxError> {
        let socket: Box<dyn Socket> = match (&self.route.socket, &self.route.proxy) {
            (Some(path), _) => Box::new(UnixStream::connect(path).await?),
            (None, Some(proxy)) => {
                let failed = |error: BoxError| format!("the proxy {proxy} failed: {}", root_cause(&*error));
                self.through(proxy, server).await.map_err(failed)?
            }
            (None, None) => self.dial(server).await?,
        };
        let (socket, speaks_http2) = if is_tls(server) {
            let name = self.route.server_name.as_deref().or(server.host()).unwrap_or_default();
            self.secure(socket, name, alpn).await?
        } else {
            (socket, false)
        };
        Ok(Stream {
            socket: TokioIo::new(socket),
            speaks_http2,
            is_forwarded: self.route.forwarding_proxy(server).is_some(),
            closed: (!speaks_http2).then(|| Box::pin(self.close_http1.lock().clone().cancelled_owned())),
        })
    }

    fn dial(&self, address: &Uri) -> Connecting {
        let connecting = self.tcp.clone().oneshot(address.clone());
        Box::pin(connecting.map_ok(|tcp| Box::new(tcp.into_inner()) as Box<dyn Socket>).err_into())
    }

    /// Also says whether the server chose HTTP/2.
    async fn secure(
        &self,
        socket: Box<dyn Socket>,
        host: &str,
        alpn: Alpn,
    ) -> Result<(Box<dyn Socket>, bool), BoxError> {
        let make = || davit_tls::client_config(&self.route.trust, self.route.identity.as_ref());
        let mut config = self.tls.get_or_init(make).clone()?;
        config.alpn_protocols = match alpn {
            Alpn::Http1 => vec!["http/1.1".into()],
            Alpn::Http2 => vec!["h2".into(), "http/1.1".into()],
        };
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|_| format!("{host:?} is no name that a certificate can have"))?;
        let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
        let speaks_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), speaks_http2))
    }

    async fn through(&self, proxy: &Proxy, server: &Uri) -> Result<Box<dyn Socket>, BoxError> {
        let mut socket = self.dial(&proxy.address).await?;
        if proxy.protocol == Protocol::Https {
            (socket, _) = self.secure(socket, proxy.address.host().unwrap_or_default(), Alpn::Http1).await?;
        }
        if self.route.forwarding_proxy(server).is_some() {
            return Ok(socket);
        }
        let port = server.port_u16().unwrap_or(if is_tls(server) { 443 } else { 80 });
        let target = format!("tcp://{}:{port}", server.host().unwrap_or_default()).parse()?;
        tunnel(proxy, socket, target).await
    }
}

/// Asks the proxy at the other end of `socket` to connect it to `target`.
fn tunnel(proxy: &Proxy, socket: Box<dyn Socket>, target: Uri) -> Connecting {
    // hyper's tunnels expect to dial the proxy themselves, so they get a dialler that hands over this socket.
    let mut socket = Some(TokioIo::new(socket));
    let dialler = service_fn(move |_: Uri| std::future::ready(socket.take().ok_or(io::Error::other("no socket"))));
    if proxy.protocol == Protocol::Socks5 {
        let mut socks = SocksV5::new(proxy.address.clone(), dialler);
        if let Some((username, password)) = proxy.login.clone() {
            socks = socks.with_auth(username, password);
        }
        return Box::pin(socks.oneshot(target).map_ok(TokioIo::into_inner).err_into());
    }
    let mut connect = Tunnel::new(proxy.address.clone(), dialler);
    if let Some((username, password)) = &proxy.login {
        connect = connect.with_auth(authorization::basic(username, password));
    }
    Box::pin(connect.oneshot(target).map_ok(TokioIo::into_inner).err_into())
}

/// An open connection, in the form that hyper takes.
pub(crate) struct Stream {
    socket: TokioIo<Box<dyn Socket>>,
    pub speaks_http2: bool,
    /// The other end is a proxy, which needs each request's whole URL.
    is_forwarded: bool,
    closed: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        if read.is_pending() && self.closed.as_mut().is_some_and(|closed| closed.as_mut().poll(context).is_ready()) {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the server has stopped answering")));
        }
        read
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
