//! The kind `client-certificate`, and the same files beside a token.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use davit_files::Reloading;
use davit_http::Route;
use davit_model::Result;
use davit_tls::{Authorities, Identity, Trust};

use super::credential::{Credential, SignIn, unusable};
use super::files::{authority_file, read_text};
use super::parameters::Parameters;

/// The parameters `certificate`, `key` and `ca`.
pub(super) struct TlsFiles {
    identity: Option<Reloading<Identity>>,
    authorities: Option<Reloading<Authorities>>,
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
            (Some(certificate), Some(key)) => Some(identity_files(certificate.into(), key.into())),
            (Some(_), None) => bail!("it needs `key` beside `certificate`"),
            (None, Some(_)) => bail!("it needs `certificate` beside `key`"),
            (None, None) => None,
        };
        Ok(Self { identity, authorities: parameters.take("ca").map(|path| authority_file(path.into())) })
    }
}

fn identity_files(certificate: PathBuf, key: PathBuf) -> Reloading<Identity> {
    let names = format!("{} and {}", certificate.display(), key.display());
    Reloading::new(names.clone(), move |sources| {
        let (certificate, key) = (read_text(sources.add(&certificate))?, read_text(sources.add(&key))?);
        let pair = davit_tls::certified_key(certificate.as_bytes(), key.as_bytes());
        pair.map(Identity).with_context(|| format!("{names} must hold a PEM certificate and its unencrypted key"))
    })
}

#[async_trait]
impl Credential for TlsFiles {
    async fn sign_in(&self) -> Result<SignIn> {
        let identity = self.identity.as_ref().map(Reloading::latest).transpose().map_err(unusable)?;
        let authorities = self.authorities.as_ref().map(Reloading::latest).transpose().map_err(unusable)?;
        let route = Route { identity, trust: authorities.map_or(Trust::System, Trust::Only), ..Route::default() };
        Ok(SignIn { route, ..SignIn::default() })
    }
}
