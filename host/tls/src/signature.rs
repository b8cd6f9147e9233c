//! Checking signatures by a certificate's public key alone. rustls's own checks parse the whole certificate, and
//! refuse X.509 version 1, which OpenSSL made by default before 3.2.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use rustls::{CertificateError, DigitallySignedStruct, Error, PeerMisbehaved, SignatureScheme};
use webpki::RawPublicKeyEntity;
use x509_parser::certificate::X509Certificate;
use x509_parser::der_parser::asn1_rs::{Any, FromDer};

use crate::crypto::provider;

pub(crate) fn parse(certificate: &[u8]) -> Result<X509Certificate<'_>, CertificateError> {
    match x509_parser::parse_x509_certificate(certificate) {
        Ok(([], parsed)) => Ok(parsed),
        _ => Err(CertificateError::BadEncoding),
    }
}

fn verifies<'a>(
    signer: &X509Certificate<'_>,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    let Ok(key) = RawPublicKeyEntity::try_from(&key) else { return false };
    algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

pub(crate) fn is_signed_by(certificate: &X509Certificate<'_>, issuer: &X509Certificate<'_>) -> bool {
    let Some(named) = signature_algorithm(certificate) else { return false };
    let algorithms = provider().signature_verification_algorithms.all.iter();
    let algorithms = algorithms.filter(|algorithm| algorithm.signature_alg_id().as_ref() == named);
    certificate.issuer().as_raw() == issuer.subject().as_raw()
        && verifies(issuer, algorithms, certificate.tbs_certificate.as_ref(), &certificate.signature_value.data)
}

/// The encoded algorithm, which is a certificate's second member.
fn signature_algorithm<'a>(certificate: &X509Certificate<'a>) -> Option<&'a [u8]> {
    let (_, members) = Any::from_der(certificate.as_raw()).ok()?;
    let (after_signed_part, _) = Any::from_der(members.data).ok()?;
    Some(Any::from_der(after_signed_part).ok()?.1.data)
}

pub(crate) fn schemes() -> Vec<SignatureScheme> {
    provider().signature_verification_algorithms.supported_schemes()
}

pub(crate) fn verify_tls12(
    message: &[u8],
    certificate: &[u8],
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let mut supported = provider().signature_verification_algorithms.mapping.iter();
    let (_, algorithms) = supported
        .find(|(scheme, _)| *scheme == signed.scheme)
        .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
    if !verifies(&parse(certificate)?, algorithms.iter(), message, signed.signature()) {
        return Err(CertificateError::BadSignature.into());
    }
    Ok(HandshakeSignatureValid::assertion())
}

pub(crate) fn verify_tls13(
    message: &[u8],
    certificate: &[u8],
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let certificate = parse(certificate)?;
    let key = SubjectPublicKeyInfoDer::from(certificate.public_key().raw);
    verify_tls13_signature_with_raw_key(message, &key, signed, &provider().signature_verification_algorithms)
}
