//! What SPDY and WebSocket connections have in common: numbered channels that share one bounded queue.

use std::time::Duration;

use bytes::Bytes;
use davit_backend::{Message, PipeReader, PipeWriter};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep};

use crate::spdy::Frame;

/// The most that is put into one message of a pipe, or one write to the connection.
pub(crate) const MAX_CHUNK_BYTES: usize = 256 << 10;
/// How long a client has to open all the streams that belong together.
pub(crate) const STREAM_CREATION_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client has to read the last of the output.
const LINGER: Duration = Duration::from_secs(600);

pub(crate) fn queue() -> (mpsc::Sender<Frame>, mpsc::Receiver<Frame>) {
    mpsc::channel(8)
}

/// While a full pipe holds up reading, only a failed write can show that the client has gone.
pub(crate) fn keepalive() -> Interval {
    let period = Duration::from_secs(5);
    let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// Runs a connection until the client leaves, which cancels `work`; or until `work` is done and the client has
/// closed. Closing first would answer a late ping with a TCP reset, and so discard output that is still unread.
pub(crate) async fn drive(
    reading: impl Future<Output = ()>,
    writing: impl Future<Output = std::io::Result<()>>,
    work: impl Future<Output = ()>,
) {
    let finish = async {
        let work = async {
            work.await;
            Ok(())
        };
        if tokio::try_join!(work, writing).is_ok() {
            sleep(LINGER).await;
        }
    };
    tokio::select! {
        () = reading => {}
        () = finish => {}
    }
}

/// Hands a client's bytes to whoever reads the channel. Blocking here is the back-pressure.
pub(crate) async fn deliver(input: &PipeWriter, mut data: Bytes) {
    while !data.is_empty() {
        let chunk = data.split_to(data.len().min(MAX_CHUNK_BYTES));
        if input.send(Message::Data(chunk)).await.is_err() {
            return;
        }
    }
}

/// The writing half of a channel. Writes after the connection has ended are lost.
pub(crate) struct Output {
    pub(crate) stream: u32,
    pub(crate) queue: mpsc::Sender<Frame>,
}

impl Output {
    pub(crate) async fn write(&self, data: impl Into<Bytes>) {
        let _ = self.queue.send(Frame::Data { stream: self.stream, data: data.into(), fin: false }).await;
    }

    pub(crate) async fn close(&self) {
        let _ = self.queue.send(Frame::Data { stream: self.stream, data: Bytes::new(), fin: true }).await;
    }

    /// Copies until `source` ends. An error is the reason why it broke.
    pub(crate) async fn copy_from(&self, mut source: PipeReader) -> Result<(), String> {
        while let Some(message) = source.recv().await {
            let data = message.into_bytes()?;
            if !data.is_empty() {
                self.write(data).await;
            }
        }
        Ok(())
    }
}

pub(crate) struct Channel {
    pub(crate) input: PipeReader,
    pub(crate) output: Output,
}
