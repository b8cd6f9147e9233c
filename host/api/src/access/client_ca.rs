//! Which client certificates are believed.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use davit_kubeconfig::Client;
use davit_tls::{Authorities, AuthorityFile};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

const REREAD_AFTER: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const READ_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum ClientCa {
    /// The CA that the cluster publishes; or the kubeconfig's, for an identity that may not read that.
    #[default]
    Cluster,
    File(PathBuf),
}

pub(super) enum ClientAuthorities {
    File(AuthorityFile),
    Cluster { client: Client, cached: Mutex<CachedAuthorities> },
}

pub(super) struct CachedAuthorities {
    until: Instant,
    authorities: Result<Option<Authorities>, String>,
}

impl ClientAuthorities {
    pub(super) fn new(client: Client, source: ClientCa) -> Result<Self> {
        if let ClientCa::File(path) = source {
            return Ok(Self::File(AuthorityFile::open(&path).context("the client CA")?));
        }
        let cached = Mutex::new(CachedAuthorities { until: Instant::now(), authorities: Err(String::new()) });
        Ok(Self::Cluster { client, cached })
    }

    /// None if no authority is known, so that only tokens can be believed.
    pub(super) async fn current(&self) -> Result<Option<Authorities>> {
        let (client, cached) = match self {
            Self::File(file) => return file.current().map(Some),
            Self::Cluster { client, cached } => (client, cached),
        };
        let mut cached = cached.lock().await;
        if cached.until <= Instant::now() {
            let read = published(client.kube()).await;
            cached.until =
                Instant::now() + if read.is_ok() || cached.authorities.is_ok() { REREAD_AFTER } else { RETRY_AFTER };
            match read {
                Ok(published) => cached.authorities = Ok(published.or_else(|| client.authorities())),
                Err(error) if cached.authorities.is_ok() => tracing::warn!("keeping the known client CA: {error:#}"),
                Err(error) => cached.authorities = Err(format!("cannot read the cluster's client CA: {error:#}")),
            }
        }
        cached.authorities.clone().map_err(anyhow::Error::msg)
    }
}

async fn published(client: &kube::Client) -> Result<Option<Authorities>> {
    let maps = kube::Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
    let map = match timeout(READ_DEADLINE, maps.get_opt("extension-apiserver-authentication")).await? {
        Err(kube::Error::Api(status)) if status.is_forbidden() => None,
        other => other?,
    };
    let pem = map.and_then(|map| map.data?.remove("client-ca-file"));
    pem.map(|pem| Authorities::from_pem(pem.as_bytes())).transpose()
}
