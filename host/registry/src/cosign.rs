//! Signatures that `cosign sign --key` made. No transparency log or certificate is consulted: the key is the trust.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use davit_config::files;
use oci_client::manifest::OciDescriptor;
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::repository::Repository;

/// The DER that precedes the point in a P-256 public key.
const P256_PREFIX: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

const SIMPLE_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIMPLE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// Other statements, such as a scan's findings, are signed with the same keys and approve of nothing.
const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

const MAX_CANDIDATES: usize = 100;
const MAX_SIGNATURE_MIB: u64 = 1;

/// Each holds what was signed, and the signature in Base64.
#[derive(Serialize, Deserialize)]
pub enum Signature {
    /// cosign 2's default, under the tag `sha256-DIGEST.sig`.
    Simple { payload: String, signature: String },
    /// cosign 3's default: an in-toto statement in a DSSE envelope, in a bundle that refers to the manifest.
    Statement { payload: String, signature: String },
}

pub struct Keys(Vec<Vec<u8>>);

impl Keys {
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path)?;
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        Self::parse(&lines.join("\n")).with_context(|| {
            format!(
                "{} must hold ECDSA P-256 public keys, as the cosign.pub of `cosign generate-key-pair` does",
                path.display()
            )
        })
    }

    fn parse(pem: &str) -> Result<Self> {
        let mut points = Vec::new();
        for key in SubjectPublicKeyInfoDer::pem_slice_iter(pem.as_bytes()) {
            // The parser's own error could quote a line of a private key.
            let key = key.ok().context("it is damaged")?;
            points.push(key.strip_prefix(P256_PREFIX).context("it has a key of another kind")?.to_vec());
        }
        ensure!(!points.is_empty(), "it has no line -----BEGIN PUBLIC KEY-----");
        Ok(Self(points))
    }

    /// Whether one of the keys signed a claim about exactly this manifest.
    pub fn accept(&self, signature: &Signature, digest: &str) -> bool {
        let (Signature::Simple { payload, signature: encoded } | Signature::Statement { payload, signature: encoded }) =
            signature;
        let claim: Value = serde_json::from_str(payload).unwrap_or_default();
        let (signed, is_about_it) = match signature {
            Signature::Simple { .. } => {
                let critical = &claim["critical"];
                let is_signature = critical["type"] == "cosign container image signature";
                (payload.clone(), is_signature && critical["image"]["docker-manifest-digest"] == digest)
            }
            Signature::Statement { .. } => {
                let names_it = |subject: &Value| {
                    subject["digest"]["sha256"].as_str().is_some_and(|hex| digest.strip_prefix("sha256:") == Some(hex))
                };
                let signed = format!("DSSEv1 {} {STATEMENT_TYPE} {} {payload}", STATEMENT_TYPE.len(), payload.len());
                (signed, claim["predicateType"] == SIGNING_PREDICATE && items(&claim["subject"]).any(names_it))
            }
        };
        let Ok(bytes) = BASE64_STANDARD.decode(encoded) else { return false };
        let made_it =
            |key| UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key).verify(signed.as_bytes(), &bytes).is_ok();
        is_about_it && self.0.iter().any(made_it)
    }

    /// A signature of the manifest that these keys accept, from among those in its repository.
    pub async fn find_signature(&self, repository: &Repository, digest: &str) -> Result<Signature> {
        let mut seen = 0;
        let mut layers = repository.layers_if_any(&format!("{}.sig", digest.replace(':', "-"))).await?;
        let mut referrers = None;
        loop {
            for layer in layers.iter().rev().take(MAX_CANDIDATES) {
                for signature in signatures_in(repository, layer).await? {
                    if self.accept(&signature, digest) {
                        return Ok(signature);
                    }
                    seen += 1;
                }
            }
            if referrers.is_none() {
                referrers = Some(repository.referrers(digest).await?.into_iter().rev().take(MAX_CANDIDATES));
            }
            match referrers.as_mut().and_then(Iterator::next) {
                Some(referrer) => layers = repository.layers_if_any(&referrer).await?,
                None if seen == 0 => bail!("{digest} has no cosign signature; sign it with `cosign sign --key`"),
                None => bail!("{digest} has no valid cosign signature by the key that was named ({seen} tried)"),
            }
        }
    }
}

/// Nothing for a layer that is something else, such as a bill of materials.
async fn signatures_in(repository: &Repository, layer: &OciDescriptor) -> Result<Vec<Signature>> {
    let is_simple = layer.media_type == SIMPLE_TYPE;
    if !(is_simple || layer.media_type.starts_with(BUNDLE_TYPE)) || layer.size.unsigned_abs() > MAX_SIGNATURE_MIB << 20
    {
        return Ok(Vec::new());
    }
    let text = String::from_utf8_lossy(&repository.blob(layer, MAX_SIGNATURE_MIB).await?).into_owned();
    if is_simple {
        let signature = layer.annotations.as_ref().and_then(|all| all.get(SIMPLE_ANNOTATION)).cloned();
        return Ok(Vec::from_iter(signature.map(|signature| Signature::Simple { payload: text, signature })));
    }
    let bundle: Value = serde_json::from_str(&text).unwrap_or_default();
    let envelope = &bundle["dsseEnvelope"];
    let statement = |entry: &Value| {
        let payload = String::from_utf8(BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?).ok()?;
        Some(Signature::Statement { payload, signature: entry["sig"].as_str()?.into() })
    };
    Ok(items(&envelope["signatures"]).take(MAX_CANDIDATES).filter_map(statement).collect())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use ring::rand::SystemRandom;
    use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as ALGORITHM, EcdsaKeyPair, KeyPair};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_statement_counts_only_if_it_is_a_signature_of_this_digest() {
        let random = SystemRandom::new();
        let private = EcdsaKeyPair::generate_pkcs8(&ALGORITHM, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(&ALGORITHM, private.as_ref(), &random).unwrap();
        let keys = Keys(vec![pair.public_key().as_ref().to_vec()]);
        let statement = |predicate: &str| {
            let payload = json!({"subject": [{"digest": {"sha256": "ab"}}], "predicateType": predicate}).to_string();
            let signed = format!("DSSEv1 28 application/vnd.in-toto+json {} {payload}", payload.len());
            Signature::Statement {
                payload,
                signature: BASE64_STANDARD.encode(pair.sign(&random, signed.as_bytes()).unwrap()),
            }
        };
        assert!(keys.accept(&statement(SIGNING_PREDICATE), "sha256:ab"));
        assert!(!keys.accept(&statement(SIGNING_PREDICATE), "sha256:cd"));
        assert!(!keys.accept(&statement("https://spdx.dev/Document"), "sha256:ab"));
    }
}
