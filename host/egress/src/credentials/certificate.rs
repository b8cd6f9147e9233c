//! The kind `client-certificate`, and the same files beside a token.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{bail, ensure};
use async_trait::async_trait;
use davit_model::Result;
use http::HeaderValue;
use reqwest::Identity;

use super::files::{Reloading, Sources, read_authorities, read_text};
use super::{Credential, Parameters, Tls, denied};

/// The parameters `certificate`, `key` and `ca`.
pub(super) struct TlsFiles {
    /// A certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
    authorities: Option<PathBuf>,
    tls: Reloading<Tls>,
}

pub(super) fn build(mut parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    let files = TlsFiles::take(&mut parameters)?;
    parameters.finish()?;
    ensure!(files.identity.is_some(), "it needs `certificate` and `key`");
    Ok(Arc::new(files))
}

impl TlsFiles {
    pub fn take(parameters: &mut Parameters) -> anyhow::Result<Self> {
        let identity = match (parameters.take("certificate"), parameters.take("key")) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (Some(_), None) => bail!("it needs `key` beside `certificate`"),
            (None, Some(_)) => bail!("it needs `certificate` beside `key`"),
            (None, None) => None,
        };
        Ok(Self { identity, authorities: parameters.take("ca").map(PathBuf::from), tls: Reloading::default() })
    }

    async fn load(&self, sources: Sources) -> Result<Tls> {
        let mut tls = Tls::default();
        if let Some((certificate, key)) = &self.identity {
            tls.identity = Some(read_identity(sources.add(certificate), sources.add(key)).await?);
        }
        if let Some(path) = &self.authorities {
            tls.authorities = Some(read_authorities(sources.add(path)).await?);
        }
        Ok(tls)
    }
}

async fn read_identity(certificate: &Path, key: &Path) -> Result<Identity> {
    let mut pem = read_text(certificate).await?;
    if key != certificate {
        pem = format!("{pem}\n{}", read_text(key).await?);
    }
    Identity::from_pem(pem.as_bytes()).map_err(|_| {
        let (certificate, key) = (certificate.display(), key.display());
        denied(format!("{certificate} and {key} must hold a PEM certificate and its unencrypted key"))
    })
}

#[async_trait]
impl Credential for TlsFiles {
    async fn authorization(&self) -> Result<Option<HeaderValue>> {
        Ok(None)
    }

    async fn tls(&self) -> Result<Option<Arc<Tls>>> {
        if self.identity.is_none() && self.authorities.is_none() {
            return Ok(None);
        }
        self.tls.get(|sources| self.load(sources)).await.map(Some)
    }
}
