//! Port forwarding.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use davit_backend::Pipe;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::{HeaderMap, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::channel::{Channel, Output, STREAM_CREATION_TIMEOUT};
use crate::handshake::{self, Protocol, Refusal, Transport};
use crate::spdy::session::{self, Stream};
use crate::websocket;

/// Each takes two channels, whose numbers must fit an ASCII character in the base64 protocols.
const MAX_WEBSOCKET_PORTS: usize = 40;
/// How long a connection's result may follow the end of its output. Clients cannot keep one direction open.
const AFTER_OUTPUT: Duration = Duration::from_millis(250);

/// A port-forward that has been agreed on, and awaits its connection.
#[derive(Debug)]
pub struct PortForward {
    protocol: Protocol,
    ports: Vec<u16>,
}

fn parse_port(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|port| *port > 0).ok_or_else(|| format!("unable to parse {text:?} as a port"))
}

impl PortForward {
    /// `ports` are the query's `port` values, which only the plain WebSocket protocols use.
    pub fn negotiate<'a>(
        headers: &HeaderMap,
        ports: impl Iterator<Item = &'a str>,
    ) -> Result<(Self, Response<String>), Refusal> {
        let (protocol, response) = handshake::negotiate(headers, handshake::PORT_FORWARD)?;
        if protocol.transport != Transport::WebSocket {
            return Ok((Self { protocol, ports: Vec::new() }, response));
        }
        let ports = ports.flat_map(|list| list.split(',')).map(parse_port);
        let ports = ports.collect::<Result<Vec<_>, _>>().map_err(Refusal::bad_request)?;
        if !(1..=MAX_WEBSOCKET_PORTS).contains(&ports.len()) {
            let message = format!("query parameter \"port\" is required, with at most {MAX_WEBSOCKET_PORTS} ports");
            return Err(Refusal::bad_request(message));
        }
        Ok((Self { protocol, ports }, response))
    }

    /// Calls `connect` for each connection, and drops its future if the client leaves. An error is shown to the user,
    /// and makes kubectl end the whole forward.
    pub async fn serve<F: Future<Output = Result<(), String>>>(
        self,
        io: impl AsyncRead + AsyncWrite + Unpin,
        connect: impl Fn(u16, Pipe) -> F,
    ) {
        let connect = &connect;
        match self.protocol.transport {
            Transport::Spdy => session::serve(io, |opened| over_spdy(opened, connect)).await,
            Transport::Tunnel => session::serve(websocket::tunnel(io).await, |opened| over_spdy(opened, connect)).await,
            Transport::WebSocket => {
                let work = |channels| over_websocket(channels, &self.ports, connect);
                websocket::serve(io, self.protocol, self.ports.len() * 2, work).await;
            }
        }
    }
}

async fn over_websocket<F: Future<Output = Result<(), String>>>(
    channels: Vec<Channel>,
    ports: &[u16],
    connect: &impl Fn(u16, Pipe) -> F,
) {
    let (mut channels, mut connections) = (channels.into_iter(), Vec::new());
    for &port in ports {
        let (Some(data), Some(error)) = (channels.next(), channels.next().map(|channel| channel.output)) else { break };
        data.output.write(port.to_le_bytes().to_vec()).await;
        error.write(port.to_le_bytes().to_vec()).await;
        connections.push(relay(data, error, CancellationToken::new(), move |pipe| connect(port, pipe)));
    }
    futures::future::join_all(connections).await;
}

async fn over_spdy<F: Future<Output = Result<(), String>>>(
    mut opened: mpsc::Receiver<Stream>,
    connect: &impl Fn(u16, Pipe) -> F,
) {
    let mut unpaired: HashMap<String, (Instant, Stream)> = HashMap::new();
    let mut connections = FuturesUnordered::new();
    let mut sweep = tokio::time::interval(STREAM_CREATION_TIMEOUT);
    loop {
        tokio::select! {
            stream = opened.recv() => {
                let Some(stream) = stream else { return };
                let request = request_id(&stream);
                match unpaired.remove(&request) {
                    Some((_, first)) => connections.push(pair(first, Some(stream), connect)),
                    None => {
                        unpaired.insert(request, (Instant::now(), stream));
                    }
                }
            }
            Some(()) = connections.next() => {}
            _ = sweep.tick() => {
                let late = unpaired.extract_if(|_, (since, _)| since.elapsed() >= STREAM_CREATION_TIMEOUT);
                connections.extend(late.map(|(_, (_, stream))| pair(stream, None, connect)));
            }
        }
    }
}

/// A client that sends no id opens a connection's data stream straight after its error stream.
fn request_id(stream: &Stream) -> String {
    let number = stream.channel.output.stream;
    match (stream.header("requestid"), stream.header("streamtype")) {
        ("", "data") => format!("stream {}", number.wrapping_sub(2)),
        ("", _) => format!("stream {number}"),
        (id, _) => id.to_owned(),
    }
}

async fn pair<F: Future<Output = Result<(), String>>>(
    first: Stream,
    second: Option<Stream>,
    connect: &impl Fn(u16, Pipe) -> F,
) {
    let mut streams: Vec<Stream> = [first].into_iter().chain(second).collect();
    streams.sort_by_key(|stream| stream.header("streamtype") == "error");
    let (data, error) = match <[Stream; 2]>::try_from(streams) {
        Ok([data, error]) if data.header("streamtype") == "data" && error.header("streamtype") == "error" => {
            (data, error)
        }
        other => {
            for stream in other.map_or_else(|streams| streams, Vec::from) {
                if stream.header("streamtype") == "error" {
                    stream.channel.output.write("a connection needs one error stream and one data stream").await;
                }
                stream.channel.output.close().await;
            }
            return;
        }
    };
    let port = parse_port(data.header("port"));
    drop(error.channel.input);
    let reset = data.reset.token().clone();
    relay(data.channel, error.channel.output, reset, |pipe| async move { connect(port?, pipe).await }).await;
}

async fn relay<F: Future<Output = Result<(), String>>>(
    data: Channel,
    error: Output,
    reset: CancellationToken,
    connect: impl FnOnce(Pipe) -> F,
) {
    let (writer, from_pod) = Pipe::one_way();
    let relaying = async {
        let mut connection = pin!(connect(Pipe { reader: data.input, writer }));
        let mut output = pin!(data.output.copy_from(from_pod));
        tokio::select! {
            biased;
            result = &mut connection => {
                let _ = output.await;
                result
            }
            _ = &mut output => timeout(AFTER_OUTPUT, connection).await.unwrap_or(Ok(())),
        }
    };
    // kubectl resets the data stream as soon as it ends, so an error has to go first.
    if let Some(Err(message)) = reset.run_until_cancelled(relaying).await {
        error.write(message).await;
    }
    data.output.close().await;
    error.close().await;
}
