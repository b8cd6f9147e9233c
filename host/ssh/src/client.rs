//! Performing an action: waiting for a connection and for a session, and then starting it.

use std::time::Duration;

use bytes::Bytes;
use davit_model::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};

use crate::action::Action;
use crate::link::Keeper;
use crate::process::{Exit, Process};
use crate::quote::command_line;
use crate::session::{NotStarted, Program};
use crate::settings::Settings;
use crate::sftp::Files;
use crate::slots::{Span, long_share};

/// How long an action waits for a session. It is well within a call's time, so that the guest learns the cause.
const WAIT_FOR_SESSION: Duration = Duration::from_secs(15);
/// A session that has just ended may still count on the server.
const SETTLE: Duration = Duration::from_millis(100);

type Permit<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// One account, reached through one connection at a time.
pub struct Client(Keeper);

impl Client {
    /// Reads nothing and dials nothing.
    pub fn new(settings: Settings) -> Self {
        Self(Keeper::new(settings))
    }

    /// `permit` is asked at the last moment before anything is changed, and may forbid that.
    pub async fn perform(&self, action: Action, permit: Permit<'_>) -> Result<Process> {
        match action {
            Action::Run { words, input } => {
                self.start(Span::Short, Program::Command(command_line(&words)?), Some(input), permit).await
            }
            Action::Spawn { words, serves_node } => {
                let span = if serves_node { Span::Standing } else { Span::Long };
                self.start(span, Program::Command(command_line(&words)?), None, permit).await
            }
            Action::WriteFile { path, mode, content } => {
                self.files(permit).await?.write(&path, mode, content, permit).await?;
                Ok(Process::ended(Bytes::new(), Exit::with_code(0)))
            }
            Action::ReadFile { path } => self.files(&|| Ok(())).await?.read(&path).await,
        }
    }

    async fn files(&self, permit: Permit<'_>) -> Result<Files> {
        // Starting SFTP changes nothing, so no outcome is in doubt.
        let harmless = |error: Error| match error.kind {
            ErrorKind::UnknownOutcome => Error { kind: ErrorKind::Unavailable, ..error },
            _ => error,
        };
        Files::open(self.start(Span::Short, Program::Sftp, None, permit).await.map_err(harmless)?).await
    }

    async fn start(&self, span: Span, program: Program, input: Option<Bytes>, permit: Permit<'_>) -> Result<Process> {
        let mut link = self.0.link().await?;
        let deadline = Instant::now() + WAIT_FOR_SESSION;
        let mut is_first_link = true;
        loop {
            let waited = timeout_at(deadline, link.slots.take(span)).await;
            let slot = waited.map_err(|_| no_session(span, link.slots.limit()))?;
            let mut started = link.start(&program, permit).await;
            if matches!(started, Err(NotStarted::Full)) {
                tokio::time::sleep(SETTLE).await;
                started = link.start(&program, permit).await;
            }
            let why = match started {
                Ok(session) => return Ok(session.into_process(input, slot)),
                Err(NotStarted::Failed(error)) => return Err(error),
                Err(NotStarted::Closed) => "the SSH connection broke before it was sent",
                Err(NotStarted::Full) => match slot.refused() {
                    // Abandoned commands that never ended hold them all, and only a new connection is rid of those.
                    0 => "the server allows the connection no session",
                    allowed => {
                        tracing::debug!("the SSH server refused a session while {allowed} were open");
                        continue;
                    }
                },
            };
            self.0.discard(&link).await;
            if !std::mem::take(&mut is_first_link) {
                return Err(Error::new(ErrorKind::Unavailable, why));
            }
            link = self.0.link().await?;
        }
    }
}

fn no_session(span: Span, limit: usize) -> Error {
    let share = match span {
        Span::Short => String::new(),
        Span::Long | Span::Standing => {
            format!(", of which {} may be long, as for an exec or a followed log", long_share(limit))
        }
    };
    let message = format!(
        "no SSH session came free in {} s: the connection has {limit}{share}. If the server's MaxSessions allows \
         more, raise max-sessions",
        WAIT_FOR_SESSION.as_secs()
    );
    Error { retry_after_ms: Some(1000), ..Error::new(ErrorKind::Throttled, message) }
}
