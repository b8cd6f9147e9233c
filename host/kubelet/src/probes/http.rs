//! HTTP probes and hooks. Every connection goes through the pod network's check, redirects included.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use davit_backend::DialPod;
use davit_lifecycle::{HookResult, ProbeResult};
use davit_model::{DialError, HttpGet, PodNetwork};
use http::header::{ACCEPT, CONNECTION, HOST, HeaderMap, HeaderName, HeaderValue, LOCATION, USER_AGENT};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use super::blame::{OUTPUT_BYTES, dial_result, is_exhaustion, within};

const MOST_REDIRECTS: usize = 10;

#[derive(Debug, thiserror::Error)]
enum GetError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

pub(super) async fn probe(network: &PodNetwork, host: &str, get: &HttpGet, limit: Duration) -> ProbeResult {
    let url = match url_of(network, host, get) {
        Ok(url) => url,
        Err(error) => return ProbeResult::Errored(error.to_string()),
    };
    let failure = |why: &dyn std::fmt::Display| {
        format!("Get \"{}://{}:{}{}\": {why}", get.scheme, host, get.port, &url[Position::BeforePath..])
    };
    let request = async {
        match follow(network, url.clone(), get, "kube-probe/1.34").await {
            Ok(200..300) => ProbeResult::Passed,
            Ok(300..400) => ProbeResult::Warning("Probe terminated redirects, Response body: ".into()),
            Ok(status) => ProbeResult::Failed(format!("HTTP probe failed with statuscode: {status}")),
            Err(GetError::Dial(error)) => dial_result(&error, failure(&error)),
            Err(error) => ProbeResult::Failed(failure(&error)),
        }
    };
    within(limit, request, || failure(&"context deadline exceeded (Client.Timeout exceeded while awaiting headers)"))
        .await
}

/// Any answer counts, as with the kubelet.
pub(super) async fn hook(network: &PodNetwork, host: &str, get: &HttpGet) -> HookResult {
    let request = async { follow(network, url_of(network, host, get)?, get, "kube-lifecycle/1.34").await };
    match request.await {
        Ok(_) => HookResult::Done,
        Err(GetError::Dial(error)) if is_exhaustion(&error) => HookResult::Errored(error.to_string()),
        Err(error) => HookResult::Failed(error.to_string()),
    }
}

fn url_of(network: &PodNetwork, host: &str, get: &HttpGet) -> Result<Url, GetError> {
    let address = std::net::SocketAddr::new(network.admit(host)?, get.port);
    let path = get.path.strip_prefix('/').unwrap_or(&get.path);
    Ok(Url::parse(&format!("{}://{address}/{path}", get.scheme)).map_err(anyhow::Error::from)?)
}

/// The last status, after following redirects that stay on the host.
async fn follow(network: &PodNetwork, mut url: Url, get: &HttpGet, agent: &'static str) -> Result<u16, GetError> {
    for _ in 0..MOST_REDIRECTS {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let stream = network.dial(host, url.port_or_known_default().unwrap_or(get.port)).await?;
        let request = request(&url, get, agent)?;
        let response = if url.scheme() == "https" {
            let name = ServerName::from(network.admit(host)?);
            let config = TRUSTING.clone().map_err(anyhow::Error::from)?;
            let stream = tokio_rustls::TlsConnector::from(config).connect(name, stream).await;
            exchange(stream.map_err(anyhow::Error::from)?, request).await?
        } else {
            exchange(stream, request).await?
        };
        let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
            Some(next) if next.host() == url.host() => url = next,
            _ => return Ok(response.status().as_u16()),
        }
    }
    Err(anyhow::anyhow!("stopped after {MOST_REDIRECTS} redirects").into())
}

fn request(url: &Url, get: &HttpGet, agent: &'static str) -> anyhow::Result<Request<Empty<Bytes>>> {
    let mut headers = HeaderMap::new();
    for (name, value) in &get.headers {
        headers.append(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
    }
    let host = HeaderValue::try_from(&url[Position::BeforeHost..Position::AfterPort])?;
    let fixed = HeaderValue::from_static;
    for (name, default) in
        [(HOST, host), (USER_AGENT, fixed(agent)), (ACCEPT, fixed("*/*")), (CONNECTION, fixed("close"))]
    {
        // An empty value is how a pod takes a default header away.
        if headers.entry(&name).or_insert(default).is_empty() {
            headers.remove(name);
        }
    }
    let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery]).body(Empty::new())?;
    *request.headers_mut() = headers;
    Ok(request)
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Empty<Bytes>>,
) -> anyhow::Result<Response<()>> {
    let mut builder = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = builder.title_case_headers(true).handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let (head, body) = sender.send_request(request).await?.into_parts();
    // Reading spares the server a broken pipe. A longer body is no failure.
    let _ = Limited::new(body, OUTPUT_BYTES).collect().await;
    Ok(Response::from_parts(head, ()))
}

/// Probes check no certificate: a pod's IP is in none.
static TRUSTING: LazyLock<TlsResult<Arc<ClientConfig>>> = LazyLock::new(|| {
    let provider = davit_tls::provider();
    let verifier = AnyCertificate(provider.signature_verification_algorithms.supported_schemes());
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()))
});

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
