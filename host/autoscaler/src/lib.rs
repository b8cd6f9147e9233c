//! cluster-autoscaler's `externalgrpc` CloudProvider service, for any component that exports `node-groups`.
//!
//! A [`Server`] accepts connections with mutual TLS. `Service` decodes each call (`wire` has the messages) and asks
//! `Groups`, which calls the provider. Each group's `GroupState` joins the provider's last listing with the changes that
//! the listing does not show yet, so that no server is counted twice or made twice.

mod group_state;
mod groups;
mod service;
mod template;
mod wire;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use davit_model::NodeGroups;
use davit_tls::{AuthorityFile, Caller, Clients, KeyPairFiles};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use service::Service;

/// PEM files, which are reloaded when they change. There is no way to serve without them: a caller can destroy servers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: PathBuf,
}

pub struct Server {
    certificate: KeyPairFiles,
    clients: AuthorityFile,
}

impl Server {
    pub fn new(tls: &Tls) -> Result<Self> {
        Ok(Self {
            certificate: KeyPairFiles::open(&tls.cert, &tls.key).context("the serving certificate")?,
            clients: AuthorityFile::open(&tls.client_ca).context("the client CA")?,
        })
    }

    /// Returns when cancelled, which also abandons the changes that are under way.
    pub async fn serve(self, listener: TcpListener, provider: Arc<dyn NodeGroups>, cancel: CancellationToken) {
        let service = Service::new(provider, cancel.clone());
        let shared = service.clone();
        let answer = move |request| {
            let response = Box::pin(shared.clone().route(request));
            async { Ok::<_, Infallible>(response.await) }
        };
        let connection = |stream, caller: Caller| async move {
            // Only a client of the CA gets through the handshake.
            caller.trust();
            let http = http2::Builder::new(TokioExecutor::new());
            if let Err(error) = http.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer)).await {
                tracing::debug!(%error, "connection ended");
            }
        };
        let config = || {
            davit_tls::server_config(self.certificate.current()?, Clients::SignedBy(self.clients.current()?), &["h2"])
        };
        tokio::join!(service.warm_up(), davit_tls::accept(listener, &cancel, config, connection));
    }
}
