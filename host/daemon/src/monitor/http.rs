//! `/metrics`, `/healthz` and `/readyz`. They ask for no credentials, so they tell nothing about any pod.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::report::{Health, Report};
use super::state::ProcessState;

const MAX_HEAD_BYTES: usize = 64 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, state: Arc<ProcessState>, registry: Registry) {
    let registry = Arc::new(registry);
    davit_tls::accept_plain(listener, &CancellationToken::new(), |stream, caller| {
        let (state, registry) = (state.clone(), registry.clone());
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &state, &registry)))
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        let connection = server.serve_connection(TokioIo::new(stream), service);
        async move {
            // Nobody here is ever trusted, so an old connection gives way to a new one and a probe always gets in.
            let _stranger = caller;
            if let Err(error) = connection.await {
                tracing::debug!(%error, "connection ended");
            }
        }
    })
    .await;
}

fn answer(path: &str, state: &ProcessState, registry: &Registry) -> Response<String> {
    let mut content_type = "text/plain; charset=utf-8";
    let (status, body) = match path {
        "/healthz" | "/livez" => (StatusCode::OK, "ok\n".into()),
        "/readyz" => match not_ready(&state.report()) {
            None => (StatusCode::OK, "ok\n".into()),
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}; see `davit status`\n")),
        },
        "/metrics" => {
            content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
            let mut text = String::new();
            let encoded = prometheus_client::encoding::text::encode(&mut text, registry);
            (if encoded.is_ok() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }, text)
        }
        _ => (StatusCode::NOT_FOUND, "not found; try /metrics, /healthz or /readyz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// A standby is ready, or a rolling update could not begin; and one tenant's outage must not hold one up.
fn not_ready(report: &Report) -> Option<&'static str> {
    let any = |health| report.nodes.iter().any(|node| node.health == health);
    if !report.process.serving {
        Some("starting or stopping")
    } else if any(Health::Ready) {
        None
    } else if any(Health::SignedOut) {
        Some("signed out: the cluster rejects this replica's credential")
    } else if any(Health::Offline) {
        Some("offline: this replica cannot read or renew its nodes' Leases")
    } else if any(Health::NotReady) || any(Health::Closed) {
        Some("none of this replica's nodes is Ready for new pods")
    } else {
        None
    }
}
