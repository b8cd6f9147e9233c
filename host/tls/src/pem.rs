//! Reading certificates and keys from PEM text.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::crypto::provider;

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
    let key = provider().key_provider.load_private_key(key).ok();
    let key = key.context("the key must be RSA of 2,048 to 4,096 bits, ECDSA on P-256 or P-384, or Ed25519")?;

    // rustls has its own check of the pair, but that refuses X.509 version 1.
    let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).ok().context("damaged certificate")?;
    let belongs = key.public_key().is_none_or(|public| public.as_ref() == leaf.public_key().raw);
    ensure!(belongs, "expected a certificate and the key that belongs to it");
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}
