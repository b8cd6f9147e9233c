//! Tasks that connect pipes to bodies, files and upgraded connections. Pipes are bounded, so a slow side slows the other.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use davit_backend::{MAX_MESSAGE_BYTES, Message, Pipe, PipeWriter};
use davit_http::{Body, root_cause};
use futures::{SinkExt, Stream, StreamExt};
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error as SocketError, Message as Frame};
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

const READ_BYTES: usize = 64 << 10;
/// How long a dropped pipe has to deliver what was written to it.
const LINGER: Duration = Duration::from_secs(30);
/// Keeps load balancers from closing a quiet session.
pub(crate) const PING_AFTER: Duration = Duration::from_secs(30);

/// Ends when the source ends or fails, or nobody reads.
async fn deliver(source: impl Stream<Item = Message>, writer: PipeWriter) {
    let mut source = pin!(source.take_until(writer.closed()));
    while let Some(message) = source.next().await {
        let failed = matches!(message, Message::Failed(_));
        if writer.send(message).await.is_err() || failed {
            break;
        }
    }
}

fn read_only(source: impl Stream<Item = Message> + Send + 'static) -> Pipe {
    let (near, far) = Pipe::pair();
    tokio::spawn(deliver(source, far.writer));
    near
}

fn messages(reader: impl AsyncRead) -> impl Stream<Item = Message> {
    ReaderStream::with_capacity(reader, READ_BYTES).map(|read| read.map_or_else(|error| broke(&error), Message::Data))
}

fn broke(cause: &impl std::fmt::Display) -> Message {
    Message::Failed(format!("the stream broke off: {cause}"))
}

fn relay(
    sending: impl Future<Output: Send> + Send + 'static,
    receiving: impl Future<Output = ()> + Send + 'static,
    released: CancellationToken,
) {
    tokio::spawn(async move {
        let both = futures::future::join(sending, receiving);
        let lingered = async {
            released.cancelled().await;
            tokio::time::sleep(LINGER).await;
        };
        tokio::select! { _ = both => {}, () = lingered => {} }
    });
}

/// A pipe that reads the file.
pub fn read_file(file: tokio::fs::File) -> Pipe {
    read_only(messages(file))
}

pub(crate) fn body(body: Body) -> Pipe {
    read_only(body.into_data_stream().map(|chunk| chunk.map_or_else(|error| broke(&root_cause(&error)), Message::Data)))
}

pub(crate) fn raw(connection: impl AsyncRead + AsyncWrite + Send + 'static, released: CancellationToken) -> Pipe {
    let (near, Pipe { mut reader, writer }) = Pipe::pair();
    let (incoming, mut outgoing) = tokio::io::split(connection);
    let sending = async move {
        while let Some(Ok(data)) = reader.recv().await.map(Message::into_bytes) {
            outgoing.write_all(&data).await?;
            outgoing.flush().await?;
        }
        outgoing.shutdown().await
    };
    relay(sending, deliver(messages(incoming), writer), released);
    near
}

/// Notifies `silence` whenever `source` has been waited on for a whole `period`.
fn noting_silence<S: Stream + Unpin>(source: S, period: Duration, silence: Arc<Notify>) -> impl Stream<Item = S::Item> {
    futures::stream::unfold((source, silence), move |(mut source, silence)| async move {
        loop {
            match tokio::time::timeout(period, source.next()).await {
                Ok(item) => return Some((item?, (source, silence))),
                Err(_) => silence.notify_one(),
            }
        }
    })
}

pub(crate) async fn websocket(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ping_after: Duration,
    released: CancellationToken,
) -> Pipe {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BYTES)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    let (mut outgoing, incoming) =
        WebSocketStream::from_raw_socket(connection, Role::Client, Some(config)).await.split();
    let (near, Pipe { mut reader, writer }) = Pipe::pair();
    // A server that has sent everything and closed answers a ping with a reset, which loses what is still on its way.
    let silence = Arc::new(Notify::new());
    let incoming = noting_silence(incoming, ping_after, silence.clone());

    // A WebSocket has no half-close, and a server answers Close by ending its output. So that waits for the drop.
    let dropped = released.clone();
    let sending = async move {
        let mut writing = true;
        loop {
            let frame = tokio::select! {
                message = reader.recv(), if writing => match message {
                    Some(Message::Data(data)) => Frame::Binary(data),
                    Some(Message::Text(text)) => Frame::text(text),
                    Some(Message::Failed(_)) | None => {
                        writing = false;
                        continue;
                    }
                },
                () = dropped.cancelled(), if !writing => return outgoing.close().await,
                () = silence.notified() => Frame::Ping(Default::default()),
            };
            outgoing.send(frame).await?;
        }
    };
    // The library answers pings as it reads.
    let open = incoming.take_while(|frame| {
        std::future::ready(!matches!(frame, Ok(Frame::Close(_)) | Err(SocketError::ConnectionClosed)))
    });
    let received = open.filter_map(|frame| {
        std::future::ready(match frame {
            Ok(Frame::Binary(data)) => Some(Message::Data(data)),
            Ok(Frame::Text(text)) => Some(Message::Text(text.as_str().to_owned())),
            Ok(_) => None,
            Err(error) => Some(broke(&error)),
        })
    });
    relay(sending, deliver(received, writer), released);
    near
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_websocket_is_pinged_only_once_its_output_has_been_read() {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let mut server = WebSocketStream::from_raw_socket(theirs, Role::Server, None).await;
        for _ in 0..20 {
            server.send(Frame::binary("output")).await.unwrap();
        }
        let ping_after = Duration::from_millis(10);
        let mut pipe = websocket(ours, ping_after, CancellationToken::new()).await;
        assert!(timeout(ping_after * 5, server.next()).await.is_err());
        for _ in 0..20 {
            assert_eq!(pipe.reader.recv().await, Some(Message::Data("output".into())));
        }
        assert!(server.next().await.unwrap().unwrap().is_ping());
    }
}
