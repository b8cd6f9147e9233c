//! The host's side of the WIT's `pipe` resource.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use davit_backend::{MAX_MESSAGE_BYTES, Message, Pipe, PipeReader, PipeWriter};
use davit_model::{Error, ErrorKind, Result};
use tokio_util::sync::{DropGuard, PollSender};

/// The task behind a pipe may still hold the last message.
const LARGEST_LAST_WRITE: usize = 64 << 10;

/// The guest's end of a pipe. A direction that is missing behaves as closed.
pub struct GuestPipe {
    reader: Option<PipeReader>,
    /// Taken from the reader, and not yet given to the guest.
    pending: Option<Message>,
    writer: Option<PollSender<Message>>,
    /// Tells the task behind the pipe that the guest has let go.
    released: Option<DropGuard>,
    last_write_bytes: usize,
}

impl From<Pipe> for GuestPipe {
    fn from(pipe: Pipe) -> Self {
        Self::new(Some(pipe.reader), Some(pipe.writer))
    }
}

impl GuestPipe {
    pub(crate) fn new(reader: Option<PipeReader>, writer: Option<PipeWriter>) -> Self {
        Self { reader, pending: None, writer: writer.map(PollSender::new), released: None, last_write_bytes: 0 }
    }

    pub(crate) fn telling_release(self, guard: DropGuard) -> Self {
        Self { released: Some(guard), ..self }
    }

    /// Whether it leads to a backend, and all that was written to it has been taken.
    pub(crate) fn is_idle_connection(&self) -> bool {
        let writer = self.writer.as_ref().and_then(PollSender::get_ref);
        self.released.is_some()
            && self.last_write_bytes <= LARGEST_LAST_WRITE
            && writer.is_some_and(|writer| writer.capacity() == writer.max_capacity())
    }

    pub(crate) fn close_write(&mut self) {
        self.writer = None;
    }

    pub(crate) fn poll_readable(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let (Some(reader), None) = (&mut self.reader, &self.pending) {
            self.pending = ready!(reader.poll_recv(context));
        }
        Poll::Ready(())
    }

    pub(crate) fn poll_writable(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Some(writer) = &mut self.writer
            && ready!(writer.poll_reserve(context)).is_err()
        {
            self.writer = None;
        }
        Poll::Ready(())
    }

    pub(crate) async fn read(&mut self) -> Result<Option<Vec<u8>>> {
        poll_fn(|context| self.poll_readable(context)).await;
        let Some(message) = self.pending.take() else { return Ok(None) };
        let mut data = message.into_bytes().map_err(|reason| Error::new(ErrorKind::Unavailable, reason))?;
        if data.len() > MAX_MESSAGE_BYTES {
            self.pending = Some(Message::Data(data.split_off(MAX_MESSAGE_BYTES)));
        }
        Ok(Some(data.into()))
    }

    pub(crate) async fn write(&mut self, message: Message) -> Result<()> {
        self.last_write_bytes = match &message {
            Message::Data(data) => data.len(),
            Message::Text(text) | Message::Failed(text) => text.len(),
        };
        poll_fn(|context| self.poll_writable(context)).await;
        let sent = self.writer.as_mut().and_then(|writer| writer.send_item(message).ok());
        sent.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the other side has stopped reading"))
    }
}
