//! Davit's own client of one cluster.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use davit_tls::{Authorities, Identity, Trust};
use http::Request;
use kube::client::retry::RetryPolicy;
use tower::BoxError;
use tower::retry::Retry;

use crate::config;
use crate::session::{OwnCertificate, Session};
use crate::source::Source;

const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// It follows its files and renews its credential by itself. Clones share connections.
#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    session: Arc<Session>,
}

impl Client {
    /// Reads the files and runs any plug-in, which may wait for a person. It sends nothing to the cluster.
    pub async fn sign_in(source: Source) -> Result<Self> {
        let kubeconfig = Arc::new(config::follow(source, None));
        let config = kubeconfig.current()?;
        config.credential().await.with_context(|| format!("cannot use the kubeconfig {}", config.credential_files))?;
        Ok(Self::new(Session::new(kubeconfig, config)))
    }

    fn new(session: Session) -> Self {
        let session = Arc::new(session);
        let shared = session.clone();
        let send = tower::service_fn(move |request: Request<kube::client::Body>| {
            let session = shared.clone();
            Box::pin(async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect_bytes().await?);
                // As text, because kube shows only the outermost layer of an error.
                let response = session.send(request).await.map_err(|error| BoxError::from(format!("{error:#}")))?;
                Ok::<_, BoxError>(davit_lenient::repair(response))
            })
        });
        // Waits out a 429 or a 503, as client-go does.
        let kube = kube::Client::new(Retry::new(RetryPolicy::server_retry(), send), &session.active().namespace);
        Self { kube, session }
    }

    /// A client of the same cluster that signs in with a certificate from `file`, and not as the kubeconfig's user.
    pub fn with_certificate(&self, identity: Identity, file: &Path) -> Self {
        let session = Session::new(self.session.kubeconfig.clone(), self.session.active());
        let client = Self::new(session);
        client.replace_certificate(identity, file);
        client
    }

    pub fn replace_certificate(&self, identity: Identity, file: &Path) {
        *self.session.certificate.lock() = Some(OwnCertificate { identity, file: file.display().to_string() });
    }

    pub fn kube(&self) -> &kube::Client {
        &self.kube
    }

    /// The API server's URL.
    pub fn server(&self) -> String {
        self.session.active().server.clone()
    }

    /// The host that connections go to: the proxy's if there is one, or else the API server's.
    pub fn next_hop(&self) -> Option<String> {
        let config = self.session.active();
        let url = config.route.proxy.as_ref().map_or_else(|| config.server.clone(), ToString::to_string);
        Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned())
    }

    /// The kubeconfig's `certificate-authority`, if it has one.
    pub fn authorities(&self) -> Option<Authorities> {
        match &self.session.active().route.trust {
            Trust::Only(authorities) => Some(authorities.clone()),
            Trust::System | Trust::Anyone => None,
        }
    }

    /// From now on, a change of server or context is followed only if Service `default/kubernetes` has this UID there.
    pub fn stay_with(&self, cluster_uid: &str) {
        self.session.cluster_uid.get_or_init(|| cluster_uid.to_owned());
    }

    /// Which cluster refuses this client and which file to mend, from a refusal until a request is accepted.
    pub fn signed_out(&self) -> Option<String> {
        self.session.signed_out()
    }

    /// Makes the next request read the files and run any plug-in again, though nothing has changed.
    pub fn reload(&self) {
        self.session.kubeconfig.invalidate();
    }

    /// Gives a first request to the cluster a deadline, and an error that a person can act on.
    pub async fn ask<T, E: Into<anyhow::Error>>(&self, request: impl Future<Output = Result<T, E>>) -> Result<T> {
        let url = self.server();
        let fix = "check that it is running, and the `server` in the kubeconfig";
        let error = match tokio::time::timeout(FIRST_REQUEST_TIMEOUT, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error.into(),
            Err(_) => {
                bail!("cannot reach the cluster at {url}: no answer in {} s; {fix}", FIRST_REQUEST_TIMEOUT.as_secs())
            }
        };
        if let Some(reason) = self.signed_out() {
            bail!(reason);
        }
        match error.chain().find_map(|cause| cause.downcast_ref::<kube::Error>()) {
            Some(kube::Error::Api(status)) if status.code == 403 => {
                bail!("the cluster at {url} refuses: {}; grant the rights in docs/operations.md", status.message)
            }
            _ => bail!("cannot reach the cluster at {url}: {}; {fix}", error.root_cause()),
        }
    }
}
