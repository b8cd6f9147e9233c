//! The task that joins a session to a process's pipe, whichever kind of connection carries it.

use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::Bytes;
use davit_backend::{Message, Pipe, PipeReader, PipeWriter};
use davit_model::{Error, ErrorKind, Result};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::process::{Ending, Exit, Process};
use crate::slots::Slot;

const STDERR_BYTES: usize = 64 << 10;
/// How long an abandoned command has to end with its stdin, and then after a signal. OpenSSH counts a session until
/// its command has ended, even if the client has closed it.
const BEFORE_SIGNAL: Duration = Duration::from_secs(1);
const AFTER_SIGNAL: Duration = Duration::from_secs(2);

pub(crate) enum Program {
    Command(String),
    Sftp,
}

/// Why a session did not start.
pub(crate) enum NotStarted {
    /// The server allows no more sessions.
    Full,
    /// The connection had ended, and a new one may serve.
    Closed,
    Failed(Error),
}

pub(crate) enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    EndOfOutput,
    /// With the exit code, once all output has come.
    Ended(Option<i32>),
    Failed(Error),
}

pub(crate) struct Session {
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    /// If they stop short of `Ended`, the connection broke.
    pub events: BoxStream<'static, Event>,
    /// Asks the command to end.
    pub terminate: BoxFuture<'static, ()>,
    /// Resolves when the server no longer counts the session.
    pub close: BoxFuture<'static, ()>,
}

pub(crate) fn broke() -> Error {
    Error::new(ErrorKind::UnknownOutcome, "the SSH connection broke before the command ended")
}

impl Session {
    /// With `input`, that is all of the command's stdin, and the pipe only reads.
    pub fn into_process(self, input: Option<Bytes>, slot: Slot) -> Process {
        let (pipe, mut far) = Pipe::pair();
        if let Some(input) = input {
            far.reader = Pipe::holding(input).reader;
        }
        let (abandoned, (report, exit)) = (CancellationToken::new(), oneshot::channel());
        let wanted = abandoned.clone().drop_guard();
        tokio::spawn(self.serve(far, report, abandoned, slot));
        let ending = Ending::new(async move {
            let _wanted = wanted;
            exit.await.unwrap_or_else(|_| Err(broke()))
        });
        Process { pipe, ending }
    }

    async fn serve(self, far: Pipe, report: oneshot::Sender<Result<Exit>>, abandoned: CancellationToken, slot: Slot) {
        let Self { stdin, events, terminate, close } = self;
        let mut stdout = Some(far.writer);
        let given_up = async {
            let lingered = async {
                abandoned.cancelled().await;
                tokio::time::sleep(BEFORE_SIGNAL).await;
            };
            slot.evicted.run_until_cancelled(lingered).await;
            terminate.await;
            tokio::time::sleep(AFTER_SIGNAL).await;
        };
        let feeding = async {
            // A command need not read its input, so a failure here means nothing.
            let _ = feed(far.reader, stdin).await;
            std::future::pending().await
        };
        let mut exit = tokio::select! {
            exit = receive(events, &mut stdout) => exit,
            () = given_up => Err(broke()),
            never = feeding => never,
        };
        if slot.evicted.is_cancelled() && !exit.as_ref().is_ok_and(|exit| exit.code == Some(0)) {
            let why = "the command was ended to make room: the server allows fewer sessions than max-sessions says";
            exit = Err(Error::new(ErrorKind::UnknownOutcome, why));
        }
        let failure = exit.as_ref().err().map(|error| Message::Failed(error.message.clone()));
        let _ = report.send(exit);
        let telling = async move {
            if let (Some(stdout), Some(failure)) = (stdout, failure) {
                let _ = stdout.send(failure).await;
            }
        };
        let closing = async move {
            close.await;
            drop(slot);
        };
        tokio::join!(telling, closing);
    }
}

async fn feed(mut input: PipeReader, stdin: impl AsyncWrite) -> std::io::Result<()> {
    let mut stdin = pin!(stdin);
    while let Some(Ok(data)) = input.recv().await.map(Message::into_bytes) {
        stdin.write_all(&data).await?;
    }
    stdin.shutdown().await
}

async fn receive(mut events: BoxStream<'static, Event>, stdout: &mut Option<PipeWriter>) -> Result<Exit> {
    let mut stderr = Vec::new();
    loop {
        match events.next().await.ok_or_else(broke)? {
            Event::Stdout(data) => {
                // While this waits, the channel's window stays shut, which holds up no other channel.
                if let Some(writer) = stdout {
                    let _ = writer.send(Message::Data(data)).await;
                }
            }
            Event::Stderr(data) => {
                stderr.extend_from_slice(&data);
                stderr.drain(..stderr.len().saturating_sub(STDERR_BYTES));
            }
            Event::EndOfOutput => *stdout = None,
            Event::Ended(code) => return Ok(Exit { code, stderr }),
            Event::Failed(error) => return Err(error),
        }
    }
}
