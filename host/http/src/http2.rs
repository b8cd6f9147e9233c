//! The HTTP/2 connections to one server.
//!
//! hyper's own pool keeps a single one, and queues a request for which the server has no stream left. An API server
//! allows about a hundred, and a watch holds its stream for minutes. So, as Go does, this pool opens another.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::body::{Body, StreamSlot};
use crate::connect::{Alpn, Connector, Stream, with_connect_timeout};
use crate::error::{BoxError, Error};

/// A connection that has been silent for this long is pinged, and it is closed if it stays so for as long again.
/// The two together must be well within a Lease's 40 s.
pub(crate) const PING_AFTER: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_STREAMS: usize = 256;
/// How much of one response is buffered ahead of its reader.
const STREAM_WINDOW: u32 = 512 << 10;
/// Room for every stream's window, so that streams which nobody reads cannot stall the others.
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * (MAX_STREAMS as u32 + 1);
/// How often a request is offered to a server that turns it away unread, as one does while it closes a connection.
const ATTEMPTS: usize = 4;
/// hyper has no way to wait for the server's settings but to look.
const SETTINGS_POLL: Duration = Duration::from_millis(1);

type Sender = SendRequest<Full<Bytes>>;
type Driver = http2::Connection<Stream, Full<Bytes>, TokioExecutor>;

struct Connection {
    sender: Sender,
    /// Shared with the task that runs it, because only the driver knows the server's limit. None once it has ended.
    driver: Arc<Mutex<Option<Driver>>>,
    slots: StreamSlot,
    last_used: Instant,
}

impl Connection {
    async fn open(stream: Stream, ping_after: Duration) -> hyper::Result<Self> {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(ping_after)
            .keep_alive_timeout(ping_after)
            .keep_alive_while_idle(true)
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(256 << 10)
            .handshake(stream)
            .await?;
        let driver = Arc::new(Mutex::new(Some(driver)));
        tokio::spawn(drive(driver.clone()));
        Ok(Self { sender, driver, slots: StreamSlot::default(), last_used: Instant::now() })
    }

    /// Zero until the server has sent its settings, and none once the connection has ended.
    fn stream_limit(&self) -> Option<usize> {
        self.driver.lock().as_ref().map(|driver| driver.current_max_send_streams().min(MAX_STREAMS))
    }

    fn streams(&self) -> usize {
        Arc::strong_count(&self.slots) - 1
    }

    fn is_worth_keeping(&self) -> bool {
        !self.sender.is_closed() && (self.streams() > 0 || self.last_used.elapsed() < IDLE_TIMEOUT)
    }

    fn take_slot(&mut self) -> Option<(Sender, StreamSlot)> {
        if self.streams() >= self.stream_limit()? {
            return None;
        }
        self.last_used = Instant::now();
        Some((self.sender.clone(), self.slots.clone()))
    }
}

async fn drive(driver: Arc<Mutex<Option<Driver>>>) {
    let ended = std::future::poll_fn(|context| match driver.lock().as_mut() {
        Some(driver) => Pin::new(driver).poll(context),
        None => Ok(()).into(),
    });
    if let Err(error) = ended.await {
        tracing::debug!(%error, "an HTTP/2 connection ended");
    }
    *driver.lock() = None;
}

pub(crate) struct Pool {
    connections: Mutex<Vec<Connection>>,
    /// Held while one is opened, so that a burst of requests shares it.
    opening: tokio::sync::Mutex<()>,
    server_declined: AtomicBool,
    ping_after: Duration,
}

impl Pool {
    pub fn new(ping_after: Duration) -> Self {
        Self { connections: Mutex::default(), opening: Default::default(), server_declined: false.into(), ping_after }
    }

    /// None says that the request was not sent, and should go by HTTP/1.1.
    pub async fn send(&self, connector: &Connector, request: &Request<Bytes>) -> Result<Option<Response<Body>>, Error> {
        let mut attempts_left = ATTEMPTS;
        loop {
            let slot = with_connect_timeout(self.slot(connector, request.uri())).await.map_err(Error::Connect)?;
            let Some((mut sender, slot)) = slot else { return Ok(None) };
            attempts_left -= 1;
            match sender.try_send_request(request.clone().map(Full::new)).await {
                Ok(response) => return Ok(Some(response.map(|incoming| Body::new(incoming, Some(slot))))),
                Err(error) if !was_not_read(&error) => return Err(Error::Exchange(error.into_error().into())),
                Err(error) if attempts_left == 0 => return Err(Error::Connect(error.into_error().into())),
                // The streams that the connection already has run on.
                Err(_) => self.connections.lock().retain(|connection| !Arc::ptr_eq(&connection.slots, &slot)),
            }
        }
    }

    fn slot_in_open_connection(&self) -> Option<(Sender, StreamSlot)> {
        let mut connections = self.connections.lock();
        connections.retain(Connection::is_worth_keeping);
        connections.iter_mut().find_map(Connection::take_slot)
    }

    async fn slot(&self, connector: &Connector, server: &Uri) -> Result<Option<(Sender, StreamSlot)>, BoxError> {
        if let Some(slot) = self.slot_in_open_connection() {
            return Ok(Some(slot));
        }
        let _opening = self.opening.lock().await;
        if self.server_declined.load(Relaxed) {
            return Ok(None);
        }
        if let Some(slot) = self.slot_in_open_connection() {
            return Ok(Some(slot));
        }

        let stream = Box::pin(connector.connect(server, Alpn::Http2)).await?;
        if !stream.speaks_http2 {
            self.server_declined.store(true, Relaxed);
            return Ok(None);
        }
        // A server that refuses the client's certificate ends the connection about now. HTTP/2 loses the reason, and
        // the attempt by HTTP/1.1 reports it.
        let Ok(mut connection) = Connection::open(stream, self.ping_after).await else { return Ok(None) };
        while connection.stream_limit() == Some(0) {
            tokio::time::sleep(SETTINGS_POLL).await;
        }
        let slot = connection.take_slot();
        self.connections.lock().push(connection);
        Ok(slot)
    }
}

/// Whether the server is known not to have acted on the request (RFC 9113, section 8.7).
fn was_not_read(error: &TrySendError<Request<Full<Bytes>>>) -> bool {
    let cause = std::error::Error::source(error.error()).and_then(|cause| cause.downcast_ref::<h2::Error>());
    let turned_away = cause.filter(|cause| cause.is_remote()).is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    });
    error.message().is_some() || turned_away
}
