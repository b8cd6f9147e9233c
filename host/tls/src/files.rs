//! A server's PEM files, which are read again when they change.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use davit_files::Reloading;
use rustls::sign::CertifiedKey;

use crate::authorities::Authorities;
use crate::pem;

const MAX_MIB: u64 = 4;

/// A certificate and its key. While the files are unusable, the last good pair stays.
pub struct KeyPairFiles(Reloading<Arc<CertifiedKey>>);

impl KeyPairFiles {
    pub fn open(certificate: &Path, key: &Path) -> Result<Self> {
        let names = format!("{} and {}", certificate.display(), key.display());
        let (certificate, key) = (certificate.to_owned(), key.to_owned());
        let pair = Reloading::new(names.clone(), move |sources| {
            let certificate = davit_files::read(sources.add(&certificate), MAX_MIB)?;
            let key = davit_files::read(sources.add(&key), MAX_MIB)?;
            pem::certified_key(&certificate, &key).with_context(|| format!("cannot use {names}"))
        });
        pair.current()?;
        Ok(Self(pair))
    }

    pub fn current(&self) -> Result<Arc<CertifiedKey>> {
        self.0.current()
    }
}

/// A bundle of CA certificates. While the file is unusable, the last good bundle stays.
pub struct AuthorityFile(Reloading<Authorities>);

impl AuthorityFile {
    pub fn open(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        let authorities = Reloading::new(path.display().to_string(), move |sources| {
            let pem = davit_files::read(sources.add(&path), MAX_MIB)?;
            Authorities::from_pem(&pem).with_context(|| format!("cannot use {}", path.display()))
        });
        authorities.current()?;
        Ok(Self(authorities))
    }

    pub fn current(&self) -> Result<Authorities> {
        self.0.current()
    }
}
