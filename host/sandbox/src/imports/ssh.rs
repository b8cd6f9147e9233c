//! The guest's SSH calls.

use std::time::Instant;

use davit_egress::SshRequest;
use davit_model::{Error, ErrorKind, Result};
use davit_ssh::{Action, Ending, Exit};
use wasmtime::component::Resource;

use super::{Answer, Guest};
use crate::bindings::wit::ssh::{Host, HostProcess, Output};
use crate::call::Call;
use crate::convert::Convert;
use crate::pipe::GuestPipe;

fn output(stdout: Vec<u8>, Exit { code, stderr }: Exit) -> Output {
    Output { exit_code: code, stdout, stderr }
}

impl Guest {
    /// Performs an action, and waits for all of its output.
    async fn complete(&mut self, endpoint: String, action: Action) -> Result<Output> {
        self.cpu.requested();
        let is_read = matches!(action, Action::ReadFile { .. });
        let request = SshRequest { endpoint, action };
        let label = request.label();
        let process = self.scope.perform(self.call, request).await?;
        let too_large = if is_read { ErrorKind::Invalid } else { ErrorKind::UnknownOutcome };
        let whole = process.output(self.scope.room_for_response(), too_large).await;
        let whole = whole.map_err(|error| Error { message: format!("{label}: {}", error.message), ..error })?;
        self.cpu.moved(whole.stdout.len());
        Ok(output(whole.stdout, whole.exit))
    }
}

impl Host for Guest {
    async fn run(&mut self, endpoint: String, words: Vec<String>, input: Vec<u8>) -> Answer<Output> {
        Ok(self.complete(endpoint, Action::Run { words, input: input.into() }).await.map_err(Error::convert))
    }

    async fn spawn(&mut self, endpoint: String, words: Vec<String>) -> Answer<(Resource<GuestPipe>, Resource<Ending>)> {
        if let Err(error) = self.room_for_pipe() {
            return Ok(Err(error.convert()));
        }
        self.cpu.requested();
        let action = Action::Spawn { words, serves_node: matches!(self.call, Call::Watch | Call::TunnelRelay) };
        Ok(match self.scope.perform(self.call, SshRequest { endpoint, action }).await {
            Ok(process) => Ok((self.adopt(process.pipe.into())?, self.table.push(process.ending)?)),
            Err(error) => Err(error.convert()),
        })
    }

    async fn write_file(&mut self, endpoint: String, path: String, mode: u32, content: Vec<u8>) -> Answer<()> {
        let written = self.complete(endpoint, Action::WriteFile { path, mode, content: content.into() }).await;
        Ok(written.map(drop).map_err(Error::convert))
    }

    async fn read_file(&mut self, endpoint: String, path: String) -> Answer<Option<Vec<u8>>> {
        let read = self.complete(endpoint, Action::ReadFile { path }).await;
        Ok(read.map(|read| (read.exit_code == Some(0)).then_some(read.stdout)).map_err(Error::convert))
    }
}

impl HostProcess for Guest {
    async fn finish(&mut self, process: Resource<Ending>) -> Answer<Output> {
        let began = Instant::now();
        let ending = self.table.get(&process)?.wait();
        let exit = ending.await;
        self.cpu.idled(began.elapsed());
        Ok(exit.map(|exit| output(Vec::new(), exit)).map_err(Error::convert))
    }

    async fn drop(&mut self, process: Resource<Ending>) -> wasmtime::Result<()> {
        self.table.delete(process)?;
        Ok(())
    }
}
