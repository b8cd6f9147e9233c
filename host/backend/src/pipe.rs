//! Bounded channels of messages: the host's side of the WIT's `pipe`.

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

/// How many messages wait in one direction before the writer blocks.
const DEPTH: usize = 4;
/// The most that a guest reads or writes at once.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    Data(Bytes),
    /// Only a WebSocket treats this differently from `Data`.
    Text(String),
    /// The stream broke; nothing follows.
    Failed(String),
}

/// Dropping it is the end of the stream.
pub type PipeWriter = mpsc::Sender<Message>;
pub type PipeReader = mpsc::Receiver<Message>;

/// One end of a two-way channel.
#[derive(Debug)]
pub struct Pipe {
    pub reader: PipeReader,
    pub writer: PipeWriter,
}

impl Pipe {
    pub fn one_way() -> (PipeWriter, PipeReader) {
        mpsc::channel(DEPTH)
    }

    pub fn pair() -> (Self, Self) {
        let (near_writer, far_reader) = Self::one_way();
        let (far_writer, near_reader) = Self::one_way();
        (Self { reader: near_reader, writer: near_writer }, Self { reader: far_reader, writer: far_writer })
    }

    /// A pipe that reads `content` and then ends.
    pub fn holding(content: Bytes) -> Self {
        let (near, far) = Self::pair();
        if !content.is_empty() {
            far.writer.try_send(Message::Data(content)).expect("a new pipe has room");
        }
        near
    }

    /// Joins this to a socket until both directions have ended or broken.
    pub async fn relay(self, socket: impl AsyncRead + AsyncWrite) {
        let Self { mut reader, writer } = self;
        let (mut from_socket, mut to_socket) = tokio::io::split(socket);
        let up = async move {
            while let Some(Ok(data)) = reader.recv().await.map(Message::into_bytes) {
                to_socket.write_all(&data).await?;
            }
            to_socket.shutdown().await
        };
        let down = async move {
            let mut buffer = BytesMut::new();
            loop {
                if buffer.capacity() < 16 << 10 {
                    buffer.reserve(64 << 10);
                }
                let read = from_socket.read_buf(&mut buffer).await.unwrap_or(0);
                if read == 0 || writer.send(Message::Data(buffer.split().freeze())).await.is_err() {
                    return;
                }
            }
        };
        let _ = tokio::join!(up, down);
    }
}

impl Message {
    /// The payload, or the reason why the stream broke.
    pub fn into_bytes(self) -> Result<Bytes, String> {
        match self {
            Self::Data(data) => Ok(data),
            Self::Text(text) => Ok(text.into()),
            Self::Failed(reason) => Err(reason),
        }
    }
}
