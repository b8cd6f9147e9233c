//! Kubernetes' channels over a WebSocket, where a message's first byte names its channel.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use davit_backend::{Pipe, PipeWriter};
use futures::{Sink, SinkExt, Stream, StreamExt, TryStreamExt, future};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use crate::channel::{self, Channel, Output};
use crate::handshake::Protocol;
use crate::spdy::Frame;

const MAX_MESSAGE: usize = 32 << 20;
/// From v5 on, `[CLOSE, n]` ends channel n.
const CLOSE: u8 = 255;

async fn accept<Io: AsyncRead + AsyncWrite + Unpin>(io: Io) -> WebSocketStream<Io> {
    let config = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE)).max_frame_size(Some(MAX_MESSAGE));
    WebSocketStream::from_raw_socket(io, Role::Server, Some(config)).await
}

/// The bytes that a WebSocket's binary messages carry.
pub(crate) async fn tunnel<Io: AsyncRead + AsyncWrite + Unpin>(io: Io) -> impl AsyncRead + AsyncWrite + use<Io> {
    let (sink, messages) = accept(io).await.split();
    let binary = messages.try_filter(|message| future::ready(message.is_binary()));
    let reader = StreamReader::new(binary.map_ok(Message::into_data).map_err(io::Error::other));
    let sink =
        sink.sink_map_err(io::Error::other).with(|data: Bytes| future::ok::<_, io::Error>(Message::Binary(data)));
    tokio::io::join(reader, SinkWriter::new(CopyToBytes::new(sink)))
}

/// Gives `work` the channels numbered below `count`.
pub(crate) async fn serve<F: Future<Output = ()>>(
    io: impl AsyncRead + AsyncWrite + Unpin,
    protocol: Protocol,
    count: usize,
    work: impl FnOnce(Vec<Channel>) -> F,
) {
    let (sink, messages) = accept(io).await.split();
    let (queue, frames) = channel::queue();
    let (inputs, channels) = (0..count as u32)
        .map(move |stream| {
            let (writer, input) = Pipe::one_way();
            (Some(writer), Channel { input, output: Output { stream, queue: queue.clone() } })
        })
        .unzip();
    let writing = async { write(sink, frames, protocol).await.map_err(io::Error::other) };
    channel::drive(read(messages, inputs, protocol), writing, work(channels)).await;
}

async fn read(
    mut messages: impl Stream<Item = Result<Message, Error>> + Unpin,
    mut inputs: Vec<Option<PipeWriter>>,
    protocol: Protocol,
) {
    // The library answers a close, and then ends the stream.
    while let Some(Ok(message)) = messages.next().await {
        if !message.is_binary() && !message.is_text() {
            continue;
        }
        let message = message.into_data();
        let (number, data) = match *message {
            [] => continue,
            [CLOSE, number] if protocol.version >= 5 => {
                if let Some(input) = inputs.get_mut(usize::from(number)) {
                    *input = None;
                }
                continue;
            }
            [digit, ref text @ ..] if protocol.base64 => match BASE64_STANDARD.decode(text) {
                Ok(data) => (digit.wrapping_sub(b'0'), data.into()),
                Err(_) => return,
            },
            [number, ..] => (number, message.slice(1..)),
        };
        if let Some(Some(input)) = inputs.get(usize::from(number)) {
            channel::deliver(input, data).await;
        }
    }
}

async fn write(
    mut sink: impl Sink<Message, Error = Error> + Unpin,
    mut frames: mpsc::Receiver<Frame>,
    protocol: Protocol,
) -> Result<(), Error> {
    let mut keepalive = channel::keepalive();
    loop {
        let message = tokio::select! {
            frame = frames.recv() => match frame {
                Some(Frame::Data { stream, data, fin: false }) => encode(stream as u8, &data, protocol),
                // Clients learn of the end of output only from the connection's close.
                Some(_) => continue,
                None => break,
            },
            _ = keepalive.tick() => Message::Ping(Bytes::new()),
        };
        sink.send(message).await?;
    }
    sink.send(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await
}

fn encode(number: u8, data: &[u8], protocol: Protocol) -> Message {
    if protocol.base64 {
        Message::text(format!("{}{}", char::from(b'0'.wrapping_add(number)), BASE64_STANDARD.encode(data)))
    } else {
        Message::binary([&[number], data].concat())
    }
}
