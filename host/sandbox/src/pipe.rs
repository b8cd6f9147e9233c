//! The host's side of the WIT's `pipe` resource.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use davit_backend::{MAX_MESSAGE_BYTES, Message, Pipe, PipeReader, PipeWriter};
use davit_model::{Error, ErrorKind, Result};
use tokio_util::sync::{DropGuard, PollSender};

/// The guest's end of a pipe. A direction that is missing behaves as closed.
pub struct GuestPipe {
    reader: Option<PipeReader>,
    /// Taken from the reader, and not yet given to the guest.
    pending: Option<Message>,
    writer: Option<PollSender<Message>>,
    /// Tells the task behind the pipe that the guest has let go.
    _released: Option<DropGuard>,
}

impl From<Pipe> for GuestPipe {
    fn from(pipe: Pipe) -> Self {
        Self::new(Some(pipe.reader), Some(pipe.writer))
    }
}

impl GuestPipe {
    pub(crate) fn new(reader: Option<PipeReader>, writer: Option<PipeWriter>) -> Self {
        Self { reader, pending: None, writer: writer.map(PollSender::new), _released: None }
    }

    pub(crate) fn telling_release(self, guard: DropGuard) -> Self {
        Self { _released: Some(guard), ..self }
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
        poll_fn(|context| self.poll_writable(context)).await;
        let sent = self.writer.as_mut().and_then(|writer| writer.send_item(message).ok());
        sent.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the other side has stopped reading"))
    }
}
