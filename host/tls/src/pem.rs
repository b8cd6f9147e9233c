use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::CertifiedKey;

use crate::provider;

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

/// Never empty.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(without_bom(pem))
        .collect::<Result<_, _>>()
        .context("damaged PEM certificate")?;
    ensure!(!all.is_empty(), "no PEM certificate found: expected UTF-8 text with a line -----BEGIN CERTIFICATE-----");
    Ok(all)
}

pub fn certified_key(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>> {
    let chain = certificates(chain)?;
    // The parser's own error could quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(without_bom(key)).ok().context("no unencrypted PEM private key found")?;
    let pair = CertifiedKey::from_der(chain, key, provider());
    Ok(Arc::new(pair.context("expected an X.509 version 3 certificate, and the key that belongs to it")?))
}

/// Requires a client certificate that one of these authorities signed.
pub fn client_verifier(authorities: Vec<CertificateDer<'static>>) -> Result<Arc<dyn ClientCertVerifier>> {
    let mut roots = RootCertStore::empty();
    for authority in authorities {
        roots.add(authority).context("unusable CA certificate")?;
    }
    Ok(WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider().clone()).build()?)
}
