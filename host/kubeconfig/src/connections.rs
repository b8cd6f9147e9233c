//! The connections to one API server.
//!
//! HTTP/2 notices a silent connection with pings. Behind a load balancer that speaks only HTTP/1.1, a Lease request
//! that gets no answer is the only sign, and then all connections are closed, as the kubelet closes its own.

use std::time::{Duration, Instant};

use bytes::Bytes;
use davit_http::{Body, Client, Error, Route};
use http::{Request, Response};
use parking_lot::Mutex;

const LEASES: &str = "/apis/coordination.k8s.io/";
const LEASE_TIMEOUT: Duration = Duration::from_secs(10);
/// A Lease request that its caller gives up sooner says nothing about the connections.
const SHORTEST_SILENCE: Duration = Duration::from_secs(3);
/// An API server that is only slow must not have every watch opened again and again.
const CLOSE_AT_MOST_EVERY: Duration = Duration::from_secs(30);

pub(crate) struct Connections {
    server: String,
    general: Client,
    /// Apart, so that no large list or burst of writes is ever ahead of a heartbeat.
    leases: Client,
    last_closed: Mutex<Option<Instant>>,
}

impl Connections {
    pub fn new(server: &str, route: Route) -> Self {
        Self {
            server: server.to_owned(),
            general: Client::for_one_server(route.clone(), None),
            leases: Client::for_one_server(route, None),
            last_closed: Mutex::default(),
        }
    }

    pub fn lead_to(&self, server: &str, route: &Route) -> bool {
        self.server == server && self.general.route() == route
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        // The server's own path may come first.
        if !request.uri().path().contains(LEASES) {
            return self.general.send(request).await;
        }
        let mut heartbeat = Heartbeat { connections: self, waiting_since: Some(Instant::now()) };
        let Ok(answer) = tokio::time::timeout(LEASE_TIMEOUT, self.leases.send(request)).await else {
            return Err(Error::Exchange(format!("no answer in {} s", LEASE_TIMEOUT.as_secs()).into()));
        };
        heartbeat.waiting_since = None;
        answer
    }

    fn close_after_silence(&self) {
        let mut last_closed = self.last_closed.lock();
        if last_closed.is_none_or(|last| last.elapsed() >= CLOSE_AT_MOST_EVERY) {
            *last_closed = Some(Instant::now());
            self.general.close_http1_connections();
            self.leases.close_http1_connections();
        }
    }
}

/// A Lease request. It acts when it is dropped, because the caller's deadline may come first.
struct Heartbeat<'a> {
    connections: &'a Connections,
    /// None once it is answered.
    waiting_since: Option<Instant>,
}

impl Drop for Heartbeat<'_> {
    fn drop(&mut self) {
        if self.waiting_since.is_some_and(|since| since.elapsed() >= SHORTEST_SILENCE) {
            self.connections.close_after_silence();
        }
    }
}
