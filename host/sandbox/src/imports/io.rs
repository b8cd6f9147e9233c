//! Pipes, and waiting for them.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use davit_model::{Error, ErrorKind, Message, Pipe, PipeReader, PipeWriter, Result};
use tokio_util::sync::{DropGuard, PollSender};
use wasmtime::component::Resource;

use super::Guest;
use super::wit::io::{Host, HostPipe, Interest};
use crate::config::MIB;

pub(crate) const MAX_MESSAGE_BYTES: usize = MIB;
const MAX_WAITED: usize = 1024;
/// How long a script may take to make a pipe ready before its clock jumps to the time-out.
const SCRIPT_PATIENCE: Duration = Duration::from_millis(50);

/// The guest's end of a pipe. A direction that is missing behaves as closed.
pub struct GuestPipe {
    reader: Option<PipeReader>,
    /// Taken from the reader, and not yet given to the guest.
    pending: Option<Message>,
    writer: Option<PollSender<Message>>,
    /// Tells the task behind the pipe that the guest has let go.
    held: Option<DropGuard>,
}

impl From<Pipe> for GuestPipe {
    fn from(pipe: Pipe) -> Self {
        Self::new(Some(pipe.reader), Some(pipe.writer))
    }
}

impl GuestPipe {
    pub(super) fn new(reader: Option<PipeReader>, writer: Option<PipeWriter>) -> Self {
        Self { reader, pending: None, writer: writer.map(PollSender::new), held: None }
    }

    pub(super) fn holding(self, guard: DropGuard) -> Self {
        Self { held: Some(guard), ..self }
    }

    fn poll_ready(&mut self, context: &mut Context<'_>, interest: Interest) -> Poll<()> {
        match (interest, &mut self.reader, &mut self.writer) {
            (Interest::Read, Some(reader), _) if self.pending.is_none() => {
                self.pending = ready!(reader.poll_recv(context));
            }
            (Interest::Write, _, Some(writer)) => {
                if ready!(writer.poll_reserve(context)).is_err() {
                    self.writer = None;
                }
            }
            _ => {}
        }
        Poll::Ready(())
    }

    async fn read(&mut self) -> Result<Option<Vec<u8>>> {
        poll_fn(|context| self.poll_ready(context, Interest::Read)).await;
        let Some(message) = self.pending.take() else { return Ok(None) };
        let mut data = message.into_bytes().map_err(|reason| Error::new(ErrorKind::Unavailable, reason))?;
        if data.len() > MAX_MESSAGE_BYTES {
            self.pending = Some(Message::Data(data.split_off(MAX_MESSAGE_BYTES)));
        }
        Ok(Some(data.into()))
    }

    async fn write(&mut self, message: Message) -> Result<()> {
        poll_fn(|context| self.poll_ready(context, Interest::Write)).await;
        let sent = self.writer.as_mut().and_then(|writer| writer.send_item(message).ok());
        sent.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the other side has stopped reading"))
    }
}

impl Guest {
    pub fn adopt(&mut self, pipe: GuestPipe) -> wasmtime::Result<Resource<GuestPipe>> {
        self.open_pipes += 1;
        Ok(self.table.push(pipe)?)
    }

    pub(super) fn room_for_pipe(&self) -> Result<()> {
        let limit = self.scope.limits.pipes.get();
        if self.open_pipes >= limit {
            return Err(Error::new(ErrorKind::Invalid, format!("a call may hold {limit} pipes open (limits.pipes)")));
        }
        Ok(())
    }

    async fn put(
        &mut self,
        pipe: &Resource<GuestPipe>,
        bytes: usize,
        message: Message,
    ) -> wasmtime::Result<Result<()>> {
        if bytes > MAX_MESSAGE_BYTES {
            return Ok(Err(Error::new(ErrorKind::Invalid, "a pipe's message may be at most 1 MiB")));
        }
        Ok(self.table.get_mut(pipe)?.write(message).await.inspect(|()| self.cpu.moved(bytes)))
    }

    async fn first_ready(&mut self, pipes: &[(Resource<GuestPipe>, Interest)]) -> wasmtime::Result<u32> {
        poll_fn(|context| {
            for index in (0..pipes.len()).map(|offset| (self.next_turn + offset) % pipes.len()) {
                let (pipe, interest) = &pipes[index];
                if self.table.get_mut(pipe)?.poll_ready(context, *interest).is_ready() {
                    self.next_turn = index + 1;
                    return Poll::Ready(Ok(index as u32));
                }
            }
            Poll::Pending
        })
        .await
    }
}

impl HostPipe for Guest {
    async fn read(&mut self, pipe: Resource<GuestPipe>) -> wasmtime::Result<Result<Option<Vec<u8>>>> {
        let began = Instant::now();
        let message = self.table.get_mut(&pipe)?.read().await;
        self.cpu.idled(began.elapsed());
        if let Ok(Some(data)) = &message {
            self.cpu.moved(data.len());
        }
        Ok(message)
    }

    async fn write(&mut self, pipe: Resource<GuestPipe>, data: Vec<u8>) -> wasmtime::Result<Result<()>> {
        self.put(&pipe, data.len(), Message::Data(data.into())).await
    }

    async fn write_text(&mut self, pipe: Resource<GuestPipe>, text: String) -> wasmtime::Result<Result<()>> {
        self.put(&pipe, text.len(), Message::Text(text)).await
    }

    fn close_write(&mut self, pipe: Resource<GuestPipe>) -> wasmtime::Result<()> {
        self.table.get_mut(&pipe)?.writer = None;
        Ok(())
    }

    fn drop(&mut self, pipe: Resource<GuestPipe>) -> wasmtime::Result<()> {
        let GuestPipe { held, .. } = self.table.delete(pipe)?;
        drop(held);
        self.open_pipes -= 1;
        Ok(())
    }
}

impl Host for Guest {
    async fn wait(
        &mut self,
        pipes: Vec<(Resource<GuestPipe>, Interest)>,
        timeout_ms: Option<u32>,
    ) -> wasmtime::Result<Option<u32>> {
        wasmtime::ensure!(pipes.len() <= MAX_WAITED, "it waited for more than {MAX_WAITED} pipes");
        let began = Instant::now();
        let Some(timeout) = timeout_ms.map(|ms| Duration::from_millis(ms.into())) else {
            return self.first_ready(&pipes).await.map(Some).inspect(|_| self.cpu.idled(began.elapsed()));
        };
        let script = self.scope.context.script.clone();
        let patience = match script {
            Some(_) if pipes.is_empty() => Duration::ZERO,
            Some(_) => timeout.min(SCRIPT_PATIENCE),
            None => timeout,
        };
        let ready = tokio::time::timeout(patience, self.first_ready(&pipes)).await.ok().transpose()?;
        self.cpu.idled(began.elapsed().min(timeout));
        if let (None, Some(script)) = (ready, script) {
            script.advance(timeout);
        }
        Ok(ready)
    }
}
