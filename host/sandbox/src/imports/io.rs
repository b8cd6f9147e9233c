//! Pipes, and waiting for them.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use davit_backend::{MAX_MESSAGE_BYTES, Message};
use davit_model::{Error, ErrorKind, Result};
use wasmtime::component::Resource;

use super::{Answer, Guest};
use crate::bindings::wit::io::{Host, HostPipe, Interest};
use crate::convert::Convert;
use crate::pipe::GuestPipe;

const MAX_WAITED: usize = 1024;

impl Guest {
    pub fn adopt(&mut self, pipe: GuestPipe) -> wasmtime::Result<Resource<GuestPipe>> {
        self.open_pipes += 1;
        Ok(self.table.push(pipe)?)
    }

    pub(super) fn give_up(&mut self, pipe: Resource<GuestPipe>) -> wasmtime::Result<GuestPipe> {
        let pipe = self.table.delete(pipe)?;
        self.open_pipes -= 1;
        Ok(pipe)
    }

    pub(super) fn room_for_pipe(&self) -> Result<()> {
        let limit = self.scope.limits.pipes.get();
        if self.open_pipes >= limit {
            return Err(Error::new(ErrorKind::Invalid, format!("a call may hold {limit} pipes open (limits.pipes)")));
        }
        Ok(())
    }

    async fn put(&mut self, pipe: &Resource<GuestPipe>, bytes: usize, message: Message) -> Answer<()> {
        if bytes > MAX_MESSAGE_BYTES {
            return Ok(Err(Error::new(ErrorKind::Invalid, "a pipe's message may be at most 1 MiB").convert()));
        }
        Ok(self.table.get_mut(pipe)?.write(message).await.inspect(|()| self.cpu.moved(bytes)).convert())
    }

    async fn first_ready(&mut self, pipes: &[(Resource<GuestPipe>, Interest)]) -> wasmtime::Result<u32> {
        poll_fn(|context| {
            for index in (0..pipes.len()).map(|offset| (self.next_turn + offset) % pipes.len()) {
                let (pipe, interest) = &pipes[index];
                let pipe = self.table.get_mut(pipe)?;
                let readiness = match interest {
                    Interest::Read => pipe.poll_readable(context),
                    Interest::Write => pipe.poll_writable(context),
                };
                if readiness.is_ready() {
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
    async fn read(&mut self, pipe: Resource<GuestPipe>) -> Answer<Option<Vec<u8>>> {
        let began = Instant::now();
        let message = self.table.get_mut(&pipe)?.read().await;
        self.cpu.idled(began.elapsed());
        if let Ok(Some(data)) = &message {
            self.cpu.moved(data.len());
        }
        Ok(message.map_err(Error::convert))
    }

    async fn write(&mut self, pipe: Resource<GuestPipe>, data: Vec<u8>) -> Answer<()> {
        self.put(&pipe, data.len(), Message::Data(data.into())).await
    }

    async fn write_text(&mut self, pipe: Resource<GuestPipe>, text: String) -> Answer<()> {
        self.put(&pipe, text.len(), Message::Text(text)).await
    }

    fn close_write(&mut self, pipe: Resource<GuestPipe>) -> wasmtime::Result<()> {
        self.table.get_mut(&pipe)?.close_write();
        Ok(())
    }

    fn drop(&mut self, pipe: Resource<GuestPipe>) -> wasmtime::Result<()> {
        self.give_up(pipe).map(drop)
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
        let real_timeout = self.scope.environment.real_timeout(timeout, pipes.len());
        let ready = tokio::time::timeout(real_timeout, self.first_ready(&pipes)).await.ok().transpose()?;
        self.cpu.idled(began.elapsed().min(timeout));
        if ready.is_none() {
            self.scope.environment.timed_out(timeout);
        }
        Ok(ready)
    }
}
