//! The TLS of HTTPS probes and hooks, which takes as many servers as it can of those that a kubelet takes.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use p521::elliptic_curve::sec1::ToSec1Point;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{ActiveKeyExchange, CryptoProvider, SharedSecret, SupportedKxGroup};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    AlertDescription, ClientConfig, DigitallySignedStruct, InvalidMessage, NamedGroup, PeerMisbehaved, SignatureScheme,
};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::dialer::Stream;

#[derive(Debug, thiserror::Error)]
pub(super) enum HandshakeError {
    #[error("http: server gave HTTP response to HTTPS client")]
    PlainHttp,
    #[error(
        "tls: {0}; the server may offer only what Davit cannot speak, such as CBC ciphers or RSA key exchange. Let it \
         offer TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM or ChaCha20"
    )]
    NothingInCommon(io::Error),
    #[error(transparent)]
    Other(io::Error),
}

pub(super) async fn connect(stream: Stream, address: IpAddr) -> Result<TlsStream<Stream>, HandshakeError> {
    let config = TRUSTING.clone().map_err(|error| HandshakeError::Other(io::Error::other(error)))?;
    TlsConnector::from(config).connect(ServerName::from(address), stream).await.map_err(|error| {
        use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => HandshakeError::PlainHttp,
            Some(
                rustls::Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion)
                | rustls::Error::PeerIncompatible(_),
            ) => HandshakeError::NothingInCommon(error),
            _ => HandshakeError::Other(error),
        }
    })
}

/// Probes check no certificate: a pod's IP is in none.
static TRUSTING: LazyLock<TlsResult<Arc<ClientConfig>>> = LazyLock::new(|| {
    let mut provider = CryptoProvider::clone(davit_tls::provider());
    provider.kx_groups.push(&P521);
    let mut schemes = provider.signature_verification_algorithms.supported_schemes();
    schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(schemes)));
    Ok(Arc::new(builder.with_no_client_auth()))
});

/// The one key exchange of Go's that ring lacks.
#[derive(Debug)]
struct P521;

struct P521Exchange {
    secret: p521::SecretKey,
    public: Vec<u8>,
}

impl SupportedKxGroup for P521 {
    fn start(&self) -> TlsResult<Box<dyn ActiveKeyExchange>> {
        // 65 bytes are always less than the curve's order, and far more than a probe needs.
        let mut random = [0; 65];
        davit_tls::provider().secure_random.fill(&mut random)?;
        let secret = p521::SecretKey::from_slice(&random).map_err(|_| rustls::Error::FailedToGetRandomBytes)?;
        let public = secret.public_key().to_sec1_point(false).as_bytes().to_vec();
        Ok(Box::new(P521Exchange { secret, public }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

impl ActiveKeyExchange for P521Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> TlsResult<SharedSecret> {
        let peer = p521::PublicKey::from_sec1_bytes(peer).map_err(|_| PeerMisbehaved::InvalidKeyShare)?;
        let shared = p521::ecdh::diffie_hellman(self.secret.to_nonzero_scalar(), peer.as_affine());
        Ok(SharedSecret::from(&shared.raw_secret_bytes()[..]))
    }

    fn pub_key(&self) -> &[u8] {
        &self.public
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

#[derive(Debug)]
struct AnyCertificate(Vec<SignatureScheme>);

type TlsResult<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> TlsResult<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> TlsResult<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> TlsResult<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
