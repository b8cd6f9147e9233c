//! gRPC probes: one plaintext call of `grpc.health.v1.Health/Check`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::{BufMut, Bytes};
use davit_lifecycle::ProbeResult;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use super::blame::{OUTPUT_BYTES, dial_result, within};
use super::dialer::{Dialer, Stream};

/// A compression flag and a length come before each message.
const PREFIX_BYTES: usize = 5;

#[derive(Message)]
struct CheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct CheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub(super) async fn probe(dialer: &Dialer, host: &str, port: u16, service: &str, limit: Duration) -> ProbeResult {
    let seconds = limit.as_secs();
    let attempt = async {
        let connect = async { Ok((SocketAddr::new(dialer.admit(host)?, port), dialer.dial(host, port).await?)) };
        match connect.await {
            Err(error) => dial_result(
                &error,
                format!("timeout: failed to connect service \"{host}:{port}\" within {seconds}s: {error}"),
            ),
            Ok((address, stream)) => match check(address, stream, service).await {
                Ok(1) => ProbeResult::Passed,
                Ok(status) => {
                    let word = match status {
                        2 => "NOT_SERVING",
                        3 => "SERVICE_UNKNOWN",
                        _ => "UNKNOWN",
                    };
                    ProbeResult::Failed(format!("service unhealthy (responded with {word:?})"))
                }
                Err(error) => ProbeResult::Failed(format!("error: health rpc probe failed: {error}")),
            },
        }
    };
    within(dialer, limit, attempt, || format!("timeout: health rpc did not complete within {seconds}s")).await
}

async fn check(address: SocketAddr, stream: Stream, service: &str) -> anyhow::Result<i32> {
    let message = CheckRequest { service: service.to_owned() };
    let mut body = vec![0];
    body.put_u32(message.encoded_len().try_into()?);
    message.encode(&mut body)?;
    let request = http::Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("user-agent", "kube-probe/1.34")
        .body(Full::new(Bytes::from(body)))?;
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, OUTPUT_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    let code = body.trailers().unwrap_or(&head.headers).get("grpc-status").context("the reply is not gRPC")?;
    if code != "0" {
        bail!("rpc error: code = {}", code.to_str()?);
    }
    Ok(CheckResponse::decode(body.to_bytes().get(PREFIX_BYTES..).context("the reply is empty")?)?.status)
}

#[cfg(test)]
mod tests {
    use davit_model::PodNetwork;
    use hyper::service::service_fn;
    use tokio::net::TcpListener;

    use super::*;

    /// Answers SERVING for the service named `up`, and NOT_SERVING for any other.
    async fn health_server() -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let answer = |request: http::Request<hyper::body::Incoming>| async {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let status = if CheckRequest::decode(&body[PREFIX_BYTES..]).unwrap().service == "up" { 1 } else { 2 };
            http::Response::builder()
                .header("grpc-status", "0")
                .body(Full::new(Bytes::from(vec![0, 0, 0, 0, 2, 8, status])))
        };
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service_fn(answer)));
            }
        });
        port
    }

    #[tokio::test]
    async fn only_serving_passes_and_only_inside_the_pod_network() {
        let (port, limit) = (health_server().await, Duration::from_secs(30));
        let dialer = Dialer::new(PodNetwork::new(&["127.0.0.1/32".into()]), None);
        let outsider = Dialer::new(PodNetwork::default(), None);
        assert_eq!(probe(&dialer, "127.0.0.1", port, "up", limit).await, ProbeResult::Passed);
        let unhealthy = ProbeResult::Failed("service unhealthy (responded with \"NOT_SERVING\")".into());
        assert_eq!(probe(&dialer, "127.0.0.1", port, "down", limit).await, unhealthy);
        assert!(matches!(probe(&outsider, "127.0.0.1", port, "up", limit).await, ProbeResult::Errored(_)));
    }
}
