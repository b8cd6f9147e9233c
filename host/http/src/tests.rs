//! The client against an HTTP/2 server of the tests' own.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use davit_tls::{Clients, Trust};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::{Body, Client, Route, http2};

const TIMEOUT: Duration = Duration::from_secs(60);
const STREAMS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Serve,
    FallSilent,
    GoAway,
}

/// Answers every request with a body that never ends, as a watch has.
struct Server {
    port: u16,
    connections: Arc<AtomicUsize>,
    /// For the connections that are open when it is sent.
    orders: watch::Sender<Order>,
}

impl Server {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self { port, connections: Arc::default(), orders: watch::Sender::new(Order::Serve) };
        let (connections, orders) = (server.connections.clone(), server.orders.clone());

        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = davit_tls::certified_key(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes());
        let config = davit_tls::server_config(key.unwrap(), Clients::Anyone, &["h2"]).unwrap();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                connections.fetch_add(1, SeqCst);
                tokio::spawn(serve(acceptor.accept(socket).await.unwrap(), orders.subscribe()));
            }
        });
        server
    }

    async fn watch(&self, client: &Client) -> Response<Body> {
        let request = Request::get(format!("https://127.0.0.1:{}/", self.port)).body(Bytes::new()).unwrap();
        timeout(TIMEOUT, client.send(request)).await.unwrap().unwrap()
    }
}

async fn serve(stream: tokio_rustls::server::TlsStream<tokio::net::TcpStream>, mut orders: watch::Receiver<Order>) {
    let handshake = h2::server::Builder::new().max_concurrent_streams(STREAMS as u32).handshake::<_, Bytes>(stream);
    let mut connection = handshake.await.unwrap();
    let mut bodies = Vec::new();
    loop {
        tokio::select! {
            request = connection.accept() => {
                let Some(Ok((_, mut respond))) = request else { return };
                bodies.push(respond.send_response(Response::new(()), false).unwrap());
            }
            Ok(()) = orders.changed() => {
                if *orders.borrow() == Order::FallSilent {
                    std::future::pending::<Infallible>().await;
                }
                connection.graceful_shutdown();
            }
        }
    }
}

fn client(ping_after: Duration) -> Client {
    Client::new(Route { trust: Trust::Anyone, ..Route::default() }, None, Some(http2::Pool::new(ping_after)))
}

#[tokio::test]
async fn streams_share_a_connection_and_never_wait_for_a_full_one() {
    let (server, client) = (Server::start().await, client(TIMEOUT));
    let mut watches = Vec::new();
    for opened in 1..=3 * STREAMS {
        watches.push(server.watch(&client).await);
        assert_eq!(server.connections.load(SeqCst), opened.div_ceil(STREAMS));
    }
    watches.clear();
    server.watch(&client).await;
    assert_eq!(server.connections.load(SeqCst), 3);
}

#[tokio::test]
async fn a_silent_connection_fails_its_streams_and_is_replaced() {
    let (server, client) = (Server::start().await, client(Duration::from_secs(1)));
    let mut watch = server.watch(&client).await;
    server.orders.send_replace(Order::FallSilent);
    assert!(timeout(TIMEOUT, watch.body_mut().frame()).await.unwrap().unwrap().is_err());
    assert!(server.watch(&client).await.status().is_success());
}

#[tokio::test]
async fn no_request_fails_when_the_server_retires_a_connection() {
    let (server, client) = (Server::start().await, client(TIMEOUT));
    let mut watches = Vec::new();
    for _ in 0..20 {
        watches.push(server.watch(&client).await);
        server.orders.send_replace(Order::GoAway);
    }
    assert!(server.connections.load(SeqCst) > 20 / STREAMS);
}
