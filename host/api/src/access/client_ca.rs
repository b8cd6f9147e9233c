//! Which client certificates are believed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use davit_tls::Reloaded;
use k8s_openapi::api::core::v1::ConfigMap;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, SignatureScheme};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

const REREAD: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
const READ_DEADLINE: Duration = Duration::from_secs(10);

type Verifier = Arc<dyn ClientCertVerifier>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum ClientCa {
    /// The CA that the cluster publishes; or the kubeconfig's, for an identity that may not read that.
    #[default]
    Cluster,
    File(PathBuf),
}

pub(super) enum Authorities {
    File(Reloaded<Verifier>),
    Cluster { client: kube::Client, kubeconfig: Option<Verifier>, latest: Mutex<Latest> },
}

pub(super) struct Latest {
    until: Instant,
    verifier: Result<Option<Verifier>, String>,
}

impl Authorities {
    pub(super) fn new(client: kube::Client, config: &kube::Config, source: ClientCa) -> Result<Self> {
        if let ClientCa::File(path) = source {
            return Ok(Self::File(Reloaded::client_verifier(&path).context("the client CA")?));
        }
        let roots = config.root_cert.iter().flatten().cloned().map(CertificateDer::from).collect();
        let latest = Mutex::new(Latest { until: Instant::now(), verifier: Err(String::new()) });
        Ok(Self::Cluster { client, kubeconfig: davit_tls::client_verifier(roots).ok(), latest })
    }

    /// None if no authority is known, so that only tokens can be believed.
    pub(super) async fn current(&self) -> Result<Option<Verifier>> {
        let (client, kubeconfig, latest) = match self {
            Self::File(file) => return Ok(Some(file.current())),
            Self::Cluster { client, kubeconfig, latest } => (client, kubeconfig, latest),
        };
        let mut latest = latest.lock().await;
        if latest.until <= Instant::now() {
            let read = published(client).await;
            latest.until = Instant::now() + if read.is_ok() || latest.verifier.is_ok() { REREAD } else { RETRY };
            match read {
                Ok(published) => latest.verifier = Ok(published.or_else(|| kubeconfig.clone())),
                Err(error) if latest.verifier.is_ok() => tracing::warn!("keeping the known client CA: {error:#}"),
                Err(error) => latest.verifier = Err(format!("cannot read the cluster's client CA: {error:#}")),
            }
        }
        latest.verifier.clone().map_err(anyhow::Error::msg)
    }
}

async fn published(client: &kube::Client) -> Result<Option<Verifier>> {
    let maps = kube::Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
    let map = match timeout(READ_DEADLINE, maps.get_opt("extension-apiserver-authentication")).await? {
        Err(kube::Error::Api(status)) if status.is_forbidden() => None,
        other => other?,
    };
    let pem = map.and_then(|map| map.data?.remove("client-ca-file"));
    pem.map(|pem| davit_tls::client_verifier(davit_tls::certificates(pem.as_bytes())?)).transpose()
}

/// Makes a client that shows a certificate prove that it holds the key, and no more. The chain is judged on each
/// request, so that expiry and a change of CA reach open connections, and a stranger's certificate gets a plain 401.
#[derive(Debug)]
pub(crate) struct ProofOfKey;

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &davit_tls::provider().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &davit_tls::provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        davit_tls::provider().signature_verification_algorithms.supported_schemes()
    }
}
