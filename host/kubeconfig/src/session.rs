//! Sending Davit's own requests to its cluster, with whatever credential is current.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use davit_files::Reloading;
use davit_http::{Body, Route};
use davit_tls::Identity;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use rustls::AlertDescription;

use crate::config::Config;
use crate::connections::Connections;
use crate::credential::Credential;

/// The one object whose UID tells clusters apart and that every node may read.
const KUBERNETES_SERVICE: &str = "/api/v1/namespaces/default/services/kubernetes";
const RECHECK_CHANGE_AFTER: Duration = Duration::from_secs(5);

/// A certificate that the cluster issued, which signs in in place of the kubeconfig's user.
#[derive(Clone)]
pub(crate) struct OwnCertificate {
    pub identity: Identity,
    pub file: String,
}

pub(crate) struct Session {
    pub kubeconfig: Arc<Reloading<Arc<Config>>>,
    pub certificate: Mutex<Option<OwnCertificate>>,
    /// The UID of the cluster that this session must stay with.
    pub cluster_uid: OnceLock<String>,
    /// What the files held when they last led to that cluster.
    active: Mutex<Arc<Config>>,
    last_change: Mutex<Option<ServerChange>>,
    connections: Mutex<Option<Arc<Connections>>>,
    signed_out: Mutex<Option<String>>,
}

/// An attempt to follow the kubeconfig to another server or context.
struct ServerChange {
    began: Instant,
    refusal: Option<String>,
}

impl Session {
    pub fn new(kubeconfig: Arc<Reloading<Arc<Config>>>, config: Arc<Config>) -> Self {
        Self {
            kubeconfig,
            certificate: Mutex::default(),
            cluster_uid: OnceLock::new(),
            active: Mutex::new(config),
            last_change: Mutex::default(),
            connections: Mutex::default(),
            signed_out: Mutex::default(),
        }
    }

    pub fn active(&self) -> Arc<Config> {
        self.active.lock().clone()
    }

    pub fn signed_out(&self) -> Option<String> {
        let reason = self.signed_out.lock().clone()?;
        let refused_change = self.last_change.lock().as_ref().and_then(|attempt| attempt.refusal.clone());
        Some(match self.kubeconfig.problem().or(refused_change) {
            Some(problem) => format!("{reason} (the files as they are now are not in use: {problem})"),
            None => reason,
        })
    }

    /// `request` has a path and no server.
    pub async fn send(self: &Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>> {
        let config = self.config();
        let credential = self.credential(&config).await?;
        let mut response = self.attempt(&config, &credential, request.clone()).await?;
        // A 401 says that nothing was done, so it is safe to repeat with a credential that has been renewed.
        if response.status() == StatusCode::UNAUTHORIZED {
            config.reject(&credential).await;
            let config = self.config();
            let renewed = self.credential(&config).await?;
            if renewed != credential {
                response = self.attempt(&config, &renewed, request).await?;
            }
        }
        match response.status() {
            StatusCode::UNAUTHORIZED => self.sign_out(&config, "it rejects the credentials, which may have expired"),
            // These can come from a load balancer, and say nothing about the credential.
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {}
            _ => self.note_signed_in(&config),
        }
        Ok(response)
    }

    async fn credential(&self, config: &Config) -> Result<Credential> {
        self.credential_of(config).await.inspect_err(|error| self.sign_out(config, &format!("{error:#}")))
    }

    async fn credential_of(&self, config: &Config) -> Result<Credential> {
        let own = self.certificate.lock().clone();
        match own {
            Some(own) => Ok(Credential::new(None, Some(own.identity))),
            None => config.credential().await,
        }
    }

    async fn attempt(
        &self,
        config: &Config,
        credential: &Credential,
        request: Request<Bytes>,
    ) -> Result<Response<Body>> {
        let connections = self.connections(config, credential);
        connections.send(addressed(request, config, credential)?).await.map_err(|error| {
            if error.find().is_some_and(is_about_certificates) {
                self.sign_out(config, &error.to_string());
            }
            error.into()
        })
    }

    /// A server judges a certificate by the connection, so a new one needs new connections. Open watches run on.
    fn connections(&self, config: &Config, credential: &Credential) -> Arc<Connections> {
        let route = route(config, credential);
        let mut kept = self.connections.lock();
        kept.take_if(|kept| !kept.lead_to(&config.server, &route));
        kept.get_or_insert_with(|| Arc::new(Connections::new(&config.server, route))).clone()
    }

    fn sign_out(&self, config: &Config, why: &str) {
        let own_file = self.certificate.lock().as_ref().map(|own| own.file.clone());
        let files = own_file.as_ref().unwrap_or(&config.credential_files);
        let reason = format!("signed out of the cluster at {}: {why}; mend {files}", config.server);
        if self.signed_out.lock().replace(reason.clone()).is_none() && self.cluster_uid.get().is_some() {
            tracing::error!("{reason}");
        }
    }

    fn note_signed_in(&self, config: &Config) {
        if self.signed_out.lock().take().is_some() {
            tracing::info!("signed in to the cluster at {} again", config.server);
        }
    }

    /// A new credential is used at once. A new server or context is used once it is known to be the same cluster:
    /// after `kubectl config use-context`, another cluster's empty list of pods would make every workload an orphan.
    fn config(self: &Arc<Self>) -> Arc<Config> {
        let Ok(wanted) = self.kubeconfig.current() else { return self.active() };
        let mut active = self.active.lock();
        if Arc::ptr_eq(&active, &wanted) {
            return wanted;
        }
        let same_place =
            (&active.server, &active.context) == (&wanted.server, &wanted.context) && active.route == wanted.route;
        if same_place || self.cluster_uid.get().is_none() {
            *active = wanted;
            *self.last_change.lock() = None;
        } else {
            self.begin_change(wanted);
        }
        active.clone()
    }

    fn begin_change(self: &Arc<Self>, wanted: Arc<Config>) {
        let mut last_change = self.last_change.lock();
        if last_change.as_ref().is_some_and(|attempt| attempt.began.elapsed() < RECHECK_CHANGE_AFTER) {
            return;
        }
        let refusal = last_change.take().and_then(|attempt| attempt.refusal);
        *last_change = Some(ServerChange { began: Instant::now(), refusal });
        tokio::spawn(self.clone().try_change(wanted));
    }

    async fn try_change(self: Arc<Self>, wanted: Arc<Config>) {
        let Err(error) = self.check_same_cluster(&wanted).await else {
            tracing::info!("the kubeconfig leads to context {} at {} now", wanted.context, wanted.server);
            *self.active.lock() = wanted;
            *self.last_change.lock() = None;
            return;
        };
        let refusal = format!("context {} at {}: {error:#}", wanted.context, wanted.server);
        if let Some(attempt) = self.last_change.lock().as_mut()
            && attempt.refusal.replace(refusal.clone()).as_ref() != Some(&refusal)
        {
            tracing::warn!("not following the kubeconfig to {refusal}");
        }
    }

    async fn check_same_cluster(&self, config: &Config) -> Result<()> {
        let credential = self.credential_of(config).await?;
        let request = addressed(Request::get(KUBERNETES_SERVICE).body(Bytes::new())?, config, &credential)?;
        let response = davit_http::Client::for_any_server(route(config, &credential), None).fetch(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            config.reject(&credential).await;
        }
        ensure!(response.status().is_success(), "it answers {} for Service default/kubernetes", response.status());
        let service: serde_json::Value = serde_json::from_slice(response.body()).context("it is no API server")?;
        let is_same = service["metadata"]["uid"].as_str() == self.cluster_uid.get().map(String::as_str);
        ensure!(is_same, "it is another cluster; restart Davit to join that one");
        Ok(())
    }
}

fn route(config: &Config, credential: &Credential) -> Route {
    Route { identity: credential.identity.clone(), ..config.route.clone() }
}

fn addressed(mut request: Request<Bytes>, config: &Config, credential: &Credential) -> Result<Request<Bytes>> {
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    *request.uri_mut() = format!("{}{path}", config.server).try_into()?;
    request.headers_mut().extend(credential.headers.clone());
    Ok(request)
}

/// Whether one side refused the other's certificate, which only a change to the files can mend.
fn is_about_certificates(error: &rustls::Error) -> bool {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, CertificateRevoked, UnknownCA};
    matches!(
        error,
        rustls::Error::InvalidCertificate(_)
            | rustls::Error::AlertReceived(
                BadCertificate | CertificateExpired | CertificateRequired | CertificateRevoked | UnknownCA
            )
    )
}
