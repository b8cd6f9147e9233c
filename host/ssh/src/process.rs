//! A command as its caller sees it.

use bytes::Bytes;
use davit_backend::Pipe;
use davit_model::{Error, ErrorKind, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

pub struct Process {
    /// Writes its stdin, and reads its stdout.
    pub pipe: Pipe,
    pub ending: Ending,
}

/// How a command ends. Dropping it abandons the command.
pub struct Ending(Shared<BoxFuture<'static, Result<Exit>>>);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Exit {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stderr: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub exit: Exit,
}

impl Exit {
    pub fn with_code(code: i32) -> Self {
        Self { code: Some(code), stderr: Vec::new() }
    }
}

impl Ending {
    pub fn new(exit: impl Future<Output = Result<Exit>> + Send + 'static) -> Self {
        Self(exit.boxed().shared())
    }

    pub fn wait(&self) -> impl Future<Output = Result<Exit>> + Send + use<> {
        self.0.clone()
    }
}

impl Process {
    /// One that has already ended.
    pub fn ended(stdout: Bytes, exit: Exit) -> Self {
        Self { pipe: Pipe::holding(stdout), ending: Ending::new(std::future::ready(Ok(exit))) }
    }

    /// Waits for the end. `reserve` is told the size of each piece of stdout before it is kept, and may say why there
    /// is no room for it, which becomes an error of kind `too_large`.
    pub async fn output(
        self,
        mut reserve: impl FnMut(usize) -> Result<(), String>,
        too_large: ErrorKind,
    ) -> Result<Output> {
        let Self { pipe: Pipe { mut reader, writer }, ending } = self;
        drop(writer);
        let mut stdout = Vec::new();
        // If the stream breaks, the ending says why.
        while let Some(Ok(piece)) = reader.recv().await.map(|message| message.into_bytes()) {
            reserve(piece.len()).map_err(|why| Error::new(too_large, format!("its output is too large: {why}")))?;
            stdout.extend_from_slice(&piece);
        }
        Ok(Output { stdout, exit: ending.wait().await? })
    }
}
