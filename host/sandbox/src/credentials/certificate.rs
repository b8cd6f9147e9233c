//! The kind `client-certificate`.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use davit_model::Result;
use http::HeaderValue;

use super::files::{Reloading, Sources, read_authorities, read_text};
use super::{Credential, Parameters, Tls, denied};

struct ClientCertificate {
    certificate: PathBuf,
    key: PathBuf,
    authorities: Option<PathBuf>,
    tls: Reloading<Tls>,
}

pub(super) fn build(mut parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    let credential = ClientCertificate {
        certificate: parameters.require("certificate")?.into(),
        key: parameters.require("key")?.into(),
        authorities: parameters.take("ca").map(PathBuf::from),
        tls: Reloading::default(),
    };
    parameters.finish()?;
    Ok(Arc::new(credential))
}

impl ClientCertificate {
    async fn load(&self, sources: Sources) -> Result<Tls> {
        let mut pem = read_text(sources.add(&self.certificate)).await?;
        if self.key != self.certificate {
            pem = format!("{pem}\n{}", read_text(sources.add(&self.key)).await?);
        }
        let identity = reqwest::Identity::from_pem(pem.as_bytes()).map_err(|_| {
            denied(format!(
                "{} and {} must hold a PEM certificate and its unencrypted key",
                self.certificate.display(),
                self.key.display()
            ))
        })?;
        let authorities = match &self.authorities {
            Some(path) => Some(read_authorities(sources.add(path)).await?),
            None => None,
        };
        Ok(Tls { identity: Some(identity), authorities, ..Tls::default() })
    }
}

#[async_trait]
impl Credential for ClientCertificate {
    async fn authorization(&self) -> Result<Option<HeaderValue>> {
        Ok(None)
    }

    async fn tls(&self) -> Result<Option<Arc<Tls>>> {
        self.tls.get(|sources| self.load(sources)).await.map(Some)
    }
}
