//! Whether a peer's certificate leads to a trusted one, by Go's rules.
//!
//! webpki builds and checks the chain. Go differs from it in two ways, both made up for here. It is stricter about
//! the root, which must be a CA, be within its dates and allow the chain's length and purpose. And it takes three kinds
//! of leaf that webpki refuses: one that is itself trusted, one of X.509 version 1, and one that is marked as a CA.

use std::fmt;
use std::sync::{Arc, LazyLock};

use anyhow::ensure;
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use rustls::{CertificateError, OtherError};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;
use x509_parser::x509::X509Version;

use crate::crypto::provider;
use crate::pem;
use crate::signature::{is_signed_by, parse};

/// Bounds the signatures that one caller can make this process check.
const MAX_INTERMEDIATES: usize = 6;

/// What a certificate is shown for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Server,
    Client,
}

/// A set of trusted certificates. It is cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Authorities {
    certificates: Arc<[CertificateDer<'static>]>,
    /// One for each certificate, in the same order.
    anchors: Arc<[TrustAnchor<'static>]>,
}

impl fmt::Debug for Authorities {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} authorities", self.certificates.len())
    }
}

impl Authorities {
    /// Skips a certificate that it cannot read, so long as one is left.
    pub fn from_pem(pem: &[u8]) -> anyhow::Result<Self> {
        let authorities = Self::new(pem::certificates(pem)?);
        ensure!(!authorities.certificates.is_empty(), "unusable CA certificate");
        Ok(authorities)
    }

    /// Read on first use, since they cost memory and a machine may have none.
    pub(crate) fn system() -> &'static Self {
        static SYSTEM: LazyLock<Authorities> =
            LazyLock::new(|| Authorities::new(rustls_native_certs::load_native_certs().certs));
        &SYSTEM
    }

    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let usable = certificates.into_iter().filter_map(|certificate| {
            let anchor = webpki::anchor_from_trusted_cert(&certificate).ok()?.to_owned();
            Some((certificate, anchor))
        });
        let (certificates, anchors): (Vec<_>, Vec<_>) = usable.unzip();
        Self { certificates: certificates.into(), anchors: anchors.into() }
    }

    /// Checks everything but a server's name.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        purpose: Purpose,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let parsed = parse(leaf)?;
        let options = VerifyOptions { purpose, now };
        options.admits(&parsed)?;
        if self.certificates.iter().any(|trusted| trusted.as_ref() == leaf.as_ref()) {
            return Ok(());
        }
        if parsed.version() == X509Version::V1 || parsed.is_ca() {
            return Ok(self.verify_link_by_link(&parsed, intermediates, options)?);
        }
        Ok(self.verify_with_webpki(leaf, intermediates, options).map_err(certificate_error)?)
    }

    fn roots(&self) -> impl Iterator<Item = (&CertificateDer<'static>, &TrustAnchor<'static>)> {
        self.certificates.iter().zip(self.anchors.iter())
    }

    fn verify_with_webpki(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        options: VerifyOptions,
    ) -> Result<(), webpki::Error> {
        let check_issuers = |path: &VerifiedPath<'_>| {
            let may_issue = |der: &[u8], below| parse(der).is_ok_and(|issuer| options.may_issue(&issuer, below));
            let length = path.intermediate_certificates().count();
            let mut roots = self.roots().filter(|(_, anchor)| *anchor == path.anchor());
            let root_may = roots.any(|(root, _)| may_issue(root, length));
            let others_may = path.intermediate_certificates().all(|issuer| may_issue(&issuer.der(), 0));
            if root_may && others_may { Ok(()) } else { Err(webpki::Error::UnknownIssuer) }
        };
        let usage = match options.purpose {
            Purpose::Server => KeyUsage::server_auth(),
            Purpose::Client => KeyUsage::client_auth(),
        };
        let algorithms = provider().signature_verification_algorithms.all;
        let leaf = EndEntityCert::try_from(leaf)?;
        leaf.verify_for_usage(
            algorithms,
            &self.anchors,
            intermediates,
            options.now,
            usage,
            None,
            Some(&check_issuers),
        )?;
        Ok(())
    }

    /// This does not evaluate name constraints, so it trusts no issuer that has any.
    fn verify_link_by_link(
        &self,
        leaf: &X509Certificate<'_>,
        intermediates: &[CertificateDer<'_>],
        options: VerifyOptions,
    ) -> Result<(), CertificateError> {
        let intermediates: Vec<_> = intermediates.iter().take(MAX_INTERMEDIATES).flat_map(|der| parse(der)).collect();
        let mut subject = leaf;
        for below in 0..=intermediates.len() {
            let issued = |issuer: &X509Certificate<'_>| {
                matches!(issuer.name_constraints(), Ok(None))
                    && options.may_issue(issuer, below)
                    && is_signed_by(subject, issuer)
            };
            if self.certificates.iter().flat_map(|der| parse(der)).any(|root| issued(&root)) {
                return Ok(());
            }
            let Some(issuer) = intermediates.iter().find(|issuer| issuer.is_ca() && issued(issuer)) else { break };
            subject = issuer;
        }
        Err(CertificateError::UnknownIssuer)
    }
}

/// What every certificate of a chain is judged against.
#[derive(Clone, Copy)]
struct VerifyOptions {
    purpose: Purpose,
    now: UnixTime,
}

impl VerifyOptions {
    fn admits(self, certificate: &X509Certificate<'_>) -> Result<(), CertificateError> {
        let (now, validity) = (self.now.as_secs() as i64, certificate.validity());
        if now < validity.not_before.timestamp() {
            return Err(CertificateError::NotValidYet);
        }
        if now > validity.not_after.timestamp() {
            return Err(CertificateError::Expired);
        }
        if certificate
            .extensions()
            .iter()
            .any(|extension| extension.critical && !is_known(extension.parsed_extension()))
        {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
        let Some(usage) = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)? else {
            return Ok(());
        };
        let is_listed = match self.purpose {
            Purpose::Server => usage.value.server_auth,
            Purpose::Client => usage.value.client_auth,
        };
        if is_listed || usage.value.any { Ok(()) } else { Err(CertificateError::InvalidPurpose) }
    }

    /// `below` is the number of intermediates between the issuer and the leaf.
    fn may_issue(self, issuer: &X509Certificate<'_>, below: usize) -> bool {
        let is_authority = match issuer.basic_constraints() {
            Ok(Some(constraints)) => {
                constraints.value.ca && constraints.value.path_len_constraint.is_none_or(|most| below <= most as usize)
            }
            // Version 1 cannot say that it is a CA. That is taken on trust of a root, and never of an intermediate.
            Ok(None) => issuer.version() == X509Version::V1,
            Err(_) => false,
        };
        let may_sign = issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
        is_authority && may_sign && self.admits(issuer).is_ok()
    }
}

fn is_known(extension: &ParsedExtension<'_>) -> bool {
    matches!(
        extension,
        ParsedExtension::BasicConstraints(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::SubjectAlternativeName(_)
            | ParsedExtension::NameConstraints(_)
            | ParsedExtension::CertificatePolicies(_)
            | ParsedExtension::PolicyConstraints(_)
            | ParsedExtension::PolicyMappings(_)
            | ParsedExtension::InhibitAnyPolicy(_)
            | ParsedExtension::CRLDistributionPoints(_)
    )
}

fn certificate_error(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::CertExpired { .. } => CertificateError::Expired,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}
