//! Taking connections from a port.

use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::callers::{Caller, MAX_TRUSTED};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// Usually the process is out of file descriptors, which lasts a while.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Serves each connection in a task of its own. Cancelling closes the listener and ends them all.
pub async fn accept_plain<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    cancel: &CancellationToken,
    serve: impl Fn(TcpStream, Caller) -> F,
) {
    let port = listener.local_addr().map_or(0, |address| address.port());
    let trusted_permits = Arc::new(Semaphore::new(MAX_TRUSTED));
    while let Some(accepted) = cancel.run_until_cancelled(listener.accept()).await {
        let (socket, peer) = match accepted {
            Ok(connection) => connection,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            }
        };
        let _ = socket.set_nodelay(true);
        let close = cancel.child_token();
        let caller = Caller::arrive((peer.ip(), port), close.clone(), trusted_permits.clone());
        tokio::spawn(close.run_until_cancelled_owned(serve(socket, caller)).in_current_span());
        // Lets a connection that has given way close before the next one takes a descriptor.
        tokio::task::yield_now().await;
    }
}

/// Like [`accept_plain`], with a TLS handshake first.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    cancel: &CancellationToken,
    config: impl Fn() -> anyhow::Result<ServerConfig>,
    serve: impl FnOnce(TlsStream<TcpStream>, Caller) -> F + Clone + Send + 'static,
) {
    accept_plain(listener, cancel, move |socket, caller| {
        let (config, serve) = (config(), serve.clone());
        async move {
            if let Some(stream) = handshake(socket, config).await {
                serve(stream, caller).await;
            }
        }
    })
    .await;
}

async fn handshake(socket: TcpStream, config: anyhow::Result<ServerConfig>) -> Option<TlsStream<TcpStream>> {
    let config = config.inspect_err(|error| tracing::warn!("cannot set up TLS: {error:#}")).ok()?;
    let peer = socket.peer_addr().ok()?;
    match tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(Arc::new(config)).accept(socket)).await.ok()? {
        Ok(stream) => Some(stream),
        Err(error) => {
            // Port checks connect and leave, which is no news.
            if error.kind() == std::io::ErrorKind::InvalidData {
                tracing::info!(%peer, %error, "TLS handshake failed");
            }
            None
        }
    }
}
