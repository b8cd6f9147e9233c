use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::server::NoServerSessionStorage;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::provider;

const HANDSHAKE: Duration = Duration::from_secs(15);
const MAX_CONNECTIONS: usize = 4096;

/// Cheap enough to make for each connection, which then gets the certificates of that moment.
pub fn server_config(
    key: Arc<CertifiedKey>,
    clients: Arc<dyn ClientCertVerifier>,
    alpn: &str,
) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider().clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    config.alpn_protocols = vec![alpn.into()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(config)
}

/// Serves each connection in a task of its own. Cancelling closes the listener and ends them all.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    cancel: &CancellationToken,
    config: impl Fn() -> Result<ServerConfig, rustls::Error>,
    serve: impl FnOnce(TlsStream<TcpStream>) -> F + Clone + Send + 'static,
) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Some(accepted) = cancel.run_until_cancelled(listener.accept()).await {
        let ((socket, peer), config) = match accepted.and_then(|ok| Ok((ok, config().map_err(std::io::Error::other)?)))
        {
            Ok(ready) => ready,
            Err(error) => {
                // Usually the process is out of file descriptors, which lasts a while.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let Ok(place) = room.clone().try_acquire_owned() else { continue };
        let serve = serve.clone();
        let connection = async move {
            let _ = socket.set_nodelay(true);
            let handshake = tokio::time::timeout(HANDSHAKE, TlsAcceptor::from(Arc::new(config)).accept(socket));
            match handshake.await.unwrap_or_else(|late| Err(late.into())) {
                Ok(stream) => serve(stream).await,
                Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                    tracing::info!(%peer, %error, "TLS handshake failed");
                }
                // Port checks connect and leave.
                Err(_) => {}
            }
            drop(place);
        };
        tokio::spawn(cancel.clone().run_until_cancelled_owned(connection).in_current_span());
    }
}
