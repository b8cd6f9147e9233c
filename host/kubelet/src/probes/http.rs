//! HTTP probes and hooks. Every connection goes through the pod network's check, redirects included.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use davit_lifecycle::{HookResult, ProbeResult};
use davit_model::{DialError, HttpGet};
use http::header::{ACCEPT, CONNECTION, HOST, HeaderMap, HeaderName, HeaderValue, LOCATION, USER_AGENT};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use super::blame::{OUTPUT_BYTES, dial_result, is_the_nodes_fault, within};
use super::dialer::Dialer;
use super::status_line::SingleSpaced;
use super::tls::{self, HandshakeError};

const MOST_REDIRECTS: usize = 10;
const MOST_HEADERS: usize = 2000;

#[derive(Debug, thiserror::Error)]
enum GetError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error(transparent)]
    Handshake(#[from] HandshakeError),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

pub(super) async fn probe(dialer: &Dialer, host: &str, get: &HttpGet, limit: Duration) -> ProbeResult {
    let url = match url_of(dialer, host, get) {
        Ok(url) => url,
        Err(error) => return ProbeResult::Errored(error.to_string()),
    };
    let failure = |why: &dyn std::fmt::Display| {
        format!("Get \"{}://{}:{}{}\": {why}", get.scheme, host, get.port, &url[Position::BeforePath..])
    };
    let request = async {
        match follow(dialer, url.clone(), get, "kube-probe/1.34").await {
            Ok(200..300) => ProbeResult::Passed,
            Ok(300..400) => ProbeResult::Warning("Probe terminated redirects, Response body: ".into()),
            Ok(status) => ProbeResult::Failed(format!("HTTP probe failed with statuscode: {status}")),
            Err(GetError::Dial(error)) => dial_result(&error, failure(&error)),
            Err(error) => ProbeResult::Failed(failure(&error)),
        }
    };
    within(dialer, limit, request, || {
        failure(&"context deadline exceeded (Client.Timeout exceeded while awaiting headers)")
    })
    .await
}

/// As with the kubelet, any answer counts, and a server that turns out to speak plain HTTP is asked again in that.
pub(super) async fn hook(dialer: &Dialer, host: &str, get: &HttpGet) -> HookResult {
    let request = async |get| follow(dialer, url_of(dialer, host, get)?, get, "kube-lifecycle/1.34").await;
    let mut in_the_clear = HttpGet { scheme: "http".into(), ..get.clone() };
    in_the_clear.headers.retain(|(name, _)| !name.eq_ignore_ascii_case("authorization"));
    let answer = match request(get).await {
        Err(GetError::Handshake(HandshakeError::PlainHttp)) => request(&in_the_clear).await,
        answer => answer,
    };
    match answer {
        Ok(_) => HookResult::Done,
        Err(GetError::Dial(error)) if is_the_nodes_fault(&error) => HookResult::Errored(error.to_string()),
        Err(error) => HookResult::Failed(error.to_string()),
    }
}

fn url_of(dialer: &Dialer, host: &str, get: &HttpGet) -> Result<Url, GetError> {
    let address = match dialer.admit(host)? {
        _ if host.parse::<IpAddr>().is_err() => format!("{host}:{}", get.port),
        ip => SocketAddr::new(ip, get.port).to_string(),
    };
    let path = get.path.strip_prefix('/').unwrap_or(&get.path);
    Ok(Url::parse(&format!("{}://{address}/{path}", get.scheme)).map_err(anyhow::Error::from)?)
}

/// The last status, after following redirects that stay on the host.
async fn follow(dialer: &Dialer, mut url: Url, get: &HttpGet, agent: &'static str) -> Result<u16, GetError> {
    for _ in 0..MOST_REDIRECTS {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let stream = dialer.dial(host, url.port_or_known_default().unwrap_or(get.port)).await?;
        let request = request(&url, get, agent)?;
        let response = if url.scheme() == "https" {
            exchange(tls::connect(stream, dialer.admit(host)?).await?, request).await?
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
    // As lenient as Go's client.
    builder
        .title_case_headers(true)
        .max_headers(MOST_HEADERS)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true);
    let (response, requests) = tokio::io::split(stream);
    let stream = tokio::io::join(SingleSpaced::new(response), requests);
    let (mut sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let (head, body) = sender.send_request(request).await?.into_parts();
    // Reading spares the server a broken pipe. A longer body is no failure.
    let _ = Limited::new(body, OUTPUT_BYTES).collect().await;
    Ok(Response::from_parts(head, ()))
}
