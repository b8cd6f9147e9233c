//! A SPDY connection, as a source of streams.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bytes::BytesMut;
use davit_backend::{Pipe, PipeWriter};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Decoder, Encoder, Frame, Headers};
use crate::channel::{self, Channel, MAX_CHUNK_BYTES, Output};

/// A forwarded connection takes two.
const MAX_STREAMS: usize = 2048;
const REFUSED_STREAM: u32 = 3;
/// How long a client has to close a finished connection before this side half-closes it. A proxy in between closes
/// both ways when it sees that, which can cut off a client that reads slowly.
const CLOSE_GRACE: Duration = Duration::from_secs(30);

pub(crate) struct Stream {
    headers: Headers,
    pub(crate) channel: Channel,
    /// Fires when the client resets the stream. Dropping it lets the session forget the stream.
    pub(crate) reset: DropGuard,
}

impl Stream {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }
}

/// Gives `work` each stream that the client opens. Once it drops the receiver, new streams are refused.
pub(crate) async fn serve<F: Future<Output = ()>>(
    io: impl AsyncRead + AsyncWrite,
    work: impl FnOnce(mpsc::Receiver<Stream>) -> F,
) {
    let (reader, writer) = tokio::io::split(io);
    let (queue, frames) = channel::queue();
    let (opened, streams) = mpsc::channel(1);
    let dispatcher = Dispatcher { queue: queue.downgrade(), opened, streams: HashMap::new() };
    let reading = async {
        if let Err(error) = dispatcher.read(reader).await {
            tracing::debug!(%error, "SPDY connection ended");
        }
    };
    let work = async {
        work(streams).await;
        drop(queue);
    };
    channel::drive(reading, write(writer, frames), work).await;
}

struct OpenStream {
    input: Option<PipeWriter>,
    reset: CancellationToken,
}

struct Dispatcher {
    /// Weak, so that the queue ends with the work.
    queue: mpsc::WeakSender<Frame>,
    opened: mpsc::Sender<Stream>,
    streams: HashMap<u32, OpenStream>,
}

impl Dispatcher {
    async fn read(mut self, mut reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let (mut decoder, mut buffer) = (Decoder::default(), BytesMut::new());
        loop {
            while let Some(frame) = decoder.decode(&mut buffer).map_err(io::Error::other)? {
                // A Go client that is leaving says so, and may then wait for this side to close.
                if matches!(frame, Frame::GoAway { .. }) {
                    return Ok(());
                }
                self.handle(frame).await;
            }
            if buffer.capacity() - buffer.len() < 16 << 10 {
                buffer.reserve(64 << 10);
            }
            if reader.read_buf(&mut buffer).await? == 0 {
                return Ok(());
            }
        }
    }

    async fn handle(&mut self, frame: Frame) {
        match frame {
            Frame::Data { stream, data, fin } => {
                let Some(open) = self.streams.get_mut(&stream) else { return };
                if let Some(input) = &open.input {
                    channel::deliver(input, data).await;
                }
                if fin {
                    open.input = None;
                }
            }
            Frame::SynStream { stream, headers, fin } => self.open(stream, headers, fin).await,
            Frame::Reset { stream, .. } => {
                if let Some(open) = self.streams.remove(&stream) {
                    open.reset.cancel();
                }
            }
            // Even ids are echoes of this side's pings. Input must not wait behind output for an echo's sake.
            Frame::Ping { id } if id % 2 == 1 => {
                if let Some(queue) = self.queue.upgrade() {
                    let _ = queue.try_send(frame);
                }
            }
            Frame::Ping { .. } | Frame::SynReply { .. } | Frame::GoAway { .. } => {}
        }
    }

    async fn open(&mut self, stream: u32, headers: Headers, fin: bool) {
        let Some(queue) = self.queue.upgrade() else { return };
        self.streams.retain(|_, open| !open.reset.is_cancelled());
        if self.opened.is_closed() || self.streams.len() >= MAX_STREAMS || self.streams.contains_key(&stream) {
            let _ = queue.send(Frame::Reset { stream, status: REFUSED_STREAM }).await;
            return;
        }
        // The client drops data that comes before the reply.
        let _ = queue.send(Frame::SynReply { stream }).await;
        let (writer, input) = Pipe::one_way();
        let reset = CancellationToken::new();
        self.streams.insert(stream, OpenStream { input: (!fin).then_some(writer), reset: reset.clone() });
        let channel = Channel { input, output: Output { stream, queue } };
        let _ = self.opened.send(Stream { headers, channel, reset: reset.drop_guard() }).await;
    }
}

async fn write(mut writer: impl AsyncWrite + Unpin, mut frames: mpsc::Receiver<Frame>) -> io::Result<()> {
    let mut encoder = Encoder::new().map_err(io::Error::other)?;
    let (mut keepalive, mut batch) = (channel::keepalive(), Vec::new());
    loop {
        let mut next = tokio::select! {
            frame = frames.recv() => frame,
            _ = keepalive.tick() => Some(Frame::Ping { id: 2 }),
        };
        if next.is_none() {
            tokio::time::sleep(CLOSE_GRACE).await;
            return writer.shutdown().await;
        }
        while let Some(frame) = next {
            encoder.encode(&frame, &mut batch).map_err(io::Error::other)?;
            next = if batch.len() < MAX_CHUNK_BYTES { frames.try_recv().ok() } else { None };
        }
        writer.write_all(&batch).await?;
        writer.flush().await?;
        batch.clear();
    }
}
