//! The certificate that the kubelet API shows.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use davit_tls::KeyPairFiles;
use parking_lot::Mutex;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::sign::CertifiedKey;

use super::issuer::{Issuer, Purpose};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum ServingCertificate {
    #[default]
    SelfSigned,
    Files {
        cert: PathBuf,
        key: PathBuf,
    },
    /// Issued by the cluster, and kept in this folder. A self-signed one serves until then.
    Csr {
        folder: PathBuf,
    },
}

pub(crate) struct CertificateSource(Source);

enum Source {
    Fixed(Arc<CertifiedKey>),
    Files(KeyPairFiles),
    Cluster(Issuer, Mutex<Arc<CertifiedKey>>),
}

impl CertificateSource {
    pub(crate) fn new(choice: ServingCertificate, node: &str, ip: IpAddr) -> Result<Self> {
        Ok(Self(match choice {
            ServingCertificate::SelfSigned => Source::Fixed(self_signed(node, ip)?),
            ServingCertificate::Files { cert, key } => {
                Source::Files(KeyPairFiles::open(&cert, &key).context("the serving certificate")?)
            }
            ServingCertificate::Csr { folder } => {
                Source::Cluster(Issuer::new(Purpose::Serving(ip), node, &folder)?, Mutex::new(self_signed(node, ip)?))
            }
        }))
    }

    pub(crate) fn current(&self) -> Result<Arc<CertifiedKey>> {
        match &self.0 {
            Source::Fixed(pair) => Ok(pair.clone()),
            Source::Files(files) => files.current(),
            Source::Cluster(_, pair) => Ok(pair.lock().clone()),
        }
    }

    /// Installs a stored certificate when first polled. Returns only if there is nothing to renew.
    pub(crate) async fn renew(&self, client: &kube::Client) {
        let Source::Cluster(issuer, pair) = &self.0 else { return };
        let stored = issuer.stored().inspect(|issued| *pair.lock() = issued.pair.clone());
        issuer.keep_fresh(stored, |_| client.clone(), |issued| *pair.lock() = issued.pair.clone()).await;
    }
}

fn self_signed(node: &str, ip: IpAddr) -> Result<Arc<CertifiedKey>> {
    let mut params = CertificateParams::new([node.to_owned(), ip.to_string()]).context("unusable node name")?;
    params.distinguished_name.push(DnType::CommonName, node);
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    let key = KeyPair::generate()?;
    davit_tls::certified_key(params.self_signed(&key)?.pem().as_bytes(), key.serialize_pem().as_bytes())
}
