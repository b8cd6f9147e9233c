//! The kind `kubeconfig`: a cluster's address, its authority and any way to sign in that kube supports.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use davit_files::expand_home;
use davit_model::{Pairs, Result};
use futures::future::{BoxFuture, FutureExt};
use http::HeaderValue;
use kube::Config;
use kube::client::ConfigExt;
use kube::client::middleware::AuthLayer;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use tower::{Layer, ServiceExt};

use super::files::{Reloading, Sources};
use super::{Credential, Parameters, Tls, denied};

struct Cluster {
    path: Option<PathBuf>,
    context: Option<String>,
    session: Reloading<Session>,
}

struct Session {
    facts: Pairs,
    tls: Arc<Tls>,
    signer: Option<AuthLayer>,
}

pub(super) fn build(mut parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    let (path, context) = (parameters.take("path").map(PathBuf::from), parameters.take("context"));
    parameters.finish()?;
    Ok(Arc::new(Cluster { path, context, session: Reloading::default() }))
}

fn unusable(error: impl Display) -> davit_model::Error {
    denied(format!("the kubeconfig cannot be used: {error}"))
}

impl Cluster {
    async fn session(&self) -> Result<Arc<Session>> {
        let load = |sources| {
            let (paths, context) = (self.paths(), self.context.clone());
            // Loading may run a credential plug-in.
            async { tokio::task::spawn_blocking(move || load(&paths, context, &sources)).await.map_err(unusable)? }
        };
        self.session.get(load).await
    }

    /// None for the pod's own service account.
    fn paths(&self) -> Vec<PathBuf> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        match (&self.path, listed) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
            (None, None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => Vec::new(),
            (None, None) => vec![expand_home("~/.kube/config").into()],
        }
    }
}

fn load(paths: &[PathBuf], context: Option<String>, sources: &Sources) -> Result<Session> {
    let config = if paths.is_empty() { Config::incluster().map_err(unusable)? } else { read(paths, context, sources)? };
    if config.auth_info.impersonate.is_some() {
        return Err(unusable(
            "its user impersonates another (`as`), which is not supported; give that user's own credential",
        ));
    }
    config.auth_info.token_file.iter().for_each(|path| _ = sources.add(Path::new(path)));
    let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
    let tls = Tls {
        whole: server.starts_with("https:").then(|| config.rustls_client_config()).transpose().map_err(unusable)?,
        server_name: config.tls_server_name.clone().filter(|name| name.parse::<std::net::IpAddr>().is_err()),
        proxy: config.proxy_url.as_ref().map(ToString::to_string),
        ..Tls::default()
    };
    Ok(Session {
        signer: config.auth_layer().map_err(|error| unusable(summary(&error)))?,
        facts: vec![("server".into(), server), ("namespace".into(), config.default_namespace)],
        tls: Arc::new(tls),
    })
}

fn read(paths: &[PathBuf], context: Option<String>, sources: &Sources) -> Result<Config> {
    let mut merged = Kubeconfig::default();
    for path in paths {
        let file = Kubeconfig::read_from(sources.add(path)).map_err(|error| match error {
            KubeconfigError::ReadConfig(cause, _) => {
                denied(format!("cannot read the kubeconfig {}: {cause}", path.display()))
            }
            // The parser's message quotes the file, secrets included.
            _ => denied(format!("{} is not a valid kubeconfig; `kubectl config view` shows where", path.display())),
        })?;
        merged = merged.merge(file).map_err(unusable)?;
    }
    let users = merged.auth_infos.iter().flat_map(|named| &named.auth_info);
    let clusters = merged.clusters.iter().flat_map(|named| &named.cluster);
    let certificates = users.flat_map(|user| [&user.client_certificate, &user.client_key]);
    for path in certificates.chain(clusters.map(|cluster| &cluster.certificate_authority)).flatten() {
        sources.add(Path::new(path));
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let proxied = merged.clusters.iter().flat_map(|named| &named.cluster).filter(|cluster| cluster.proxy_url.is_some());
    let proxied: Vec<_> = proxied.filter_map(|cluster| cluster.server.as_ref()?.parse::<http::Uri>().ok()).collect();
    let mut config = tokio::runtime::Handle::current()
        .block_on(Config::from_custom_kubeconfig(merged, &options))
        .map_err(unusable)?;
    // kube falls back on the environment's proxy.
    config.proxy_url.take_if(|_| !proxied.contains(&config.cluster_url));
    Ok(config)
}

/// The rest of a plug-in's failure quotes its command, environment and output.
fn summary(error: &dyn Display) -> String {
    let text = error.to_string();
    let lead: Vec<_> = text.split(['\'', '"', '\n']).take(1).flat_map(|lead| lead.split(':')).take(2).collect();
    format!("{} (try the kubeconfig with kubectl)", lead.join(":").trim())
}

/// kube offers its tokens only as a layer, so a blank request is passed through that.
fn header_of(signer: &AuthLayer) -> BoxFuture<'static, Result<Option<HeaderValue>>> {
    let take_header = tower::service_fn(|mut request: http::Request<String>| {
        let header = request.headers_mut().remove(http::header::AUTHORIZATION);
        std::future::ready(Ok::<_, tower::BoxError>(http::Response::new(header)))
    });
    let signing = signer.layer(take_header).oneshot(http::Request::new(String::new()));
    signing.map(|signed| signed.map(http::Response::into_body).map_err(|error| unusable(summary(&error)))).boxed()
}

#[async_trait]
impl Credential for Cluster {
    async fn authorization(&self) -> Result<Option<HeaderValue>> {
        let session = self.session().await?;
        let Some(signer) = &session.signer else { return Ok(None) };
        header_of(signer).await
    }

    async fn facts(&self) -> Result<Pairs> {
        Ok(self.session().await?.facts.clone())
    }

    async fn tls(&self) -> Result<Option<Arc<Tls>>> {
        Ok(Some(self.session().await?.tls.clone()))
    }

    fn invalidate(&self) {
        self.session.invalidate();
    }
}
