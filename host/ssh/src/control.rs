//! A session on a connection that OpenSSH holds, asked for through its control socket. `PROTOCOL.mux` in OpenSSH's
//! source describes the messages. Unlike the `ssh` program, this can never fall back to a login of its own.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use davit_model::{Error, ErrorKind, Result};
use futures::{FutureExt, Stream, StreamExt, future, stream};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use crate::session::{Event, NotStarted, Program, Session, broke};

const VERSION: u32 = 4;
const HELLO: u32 = 1;
const NEW_SESSION: u32 = 0x1000_0002;
const PERMISSION_DENIED: u32 = 0x8000_0002;
const FAILURE: u32 = 0x8000_0003;
const EXIT_MESSAGE: u32 = 0x8000_0004;
const SESSION_OPENED: u32 = 0x8000_0006;
const NO_ESCAPE_CHARACTER: u32 = u32::MAX;

const MAX_MESSAGE_BYTES: u32 = 256 << 10;
const ANSWER_TIME: Duration = Duration::from_secs(30);

/// `permit` has the last word before the command is sent.
pub(crate) async fn start(
    socket: &Path,
    program: &Program,
    permit: &(dyn Fn() -> Result<()> + Sync),
) -> Result<Session, NotStarted> {
    let failed = |kind, message: String| NotStarted::Failed(Error::new(kind, message));
    let unusable = |error: io::Error| {
        let socket = socket.display();
        let fix = format!("open it with `ssh -M -S {socket} -fN USER@HOST`");
        failed(ErrorKind::Unavailable, format!("cannot use the control socket {socket}: {error}; {fix}"))
    };
    let mut master = Master::greet(socket).await.map_err(unusable)?;
    permit().map_err(NotStarted::Failed)?;
    // The master does nothing until it has all three streams.
    master.send(&new_session(program)).await.map_err(unusable)?;
    let stdin = master.pass_stream().await.map_err(unusable)?;
    let stdout = master.pass_stream().await.map_err(unusable)?;
    let stderr = master.pass_stream().await.map_err(unusable)?;
    match timeout(ANSWER_TIME, master.receive()).await {
        Ok(Ok([SESSION_OPENED, ..])) => {}
        Ok(Ok([FAILURE, ..])) => return Err(NotStarted::Full),
        Ok(Ok([PERMISSION_DENIED, ..])) => {
            return Err(failed(ErrorKind::Denied, format!("the owner of {} did not allow it", socket.display())));
        }
        _ => return Err(NotStarted::Failed(broke())),
    }
    let output = stream::select(events(stdout, Event::Stdout), events(stderr, Event::Stderr));
    Ok(Session {
        stdin: Box::pin(stdin),
        events: output.chain(master.ending(socket.into()).into_stream()).boxed(),
        // The protocol has no signals. Dropping the events closes the session.
        terminate: future::ready(()).boxed(),
        close: future::ready(()).boxed(),
    })
}

fn new_session(program: &Program) -> Vec<u8> {
    let (is_subsystem, command) = match program {
        Program::Command(line) => (0, line.as_str()),
        Program::Sftp => (1, "sftp"),
    };
    let (request_id, empty_text, no) = (1, 0, 0);
    // After the ID: a reserved text; a terminal, X11 and the agent; and then, after the escape, the terminal's type.
    let numbers = [NEW_SESSION, request_id, empty_text, no, no, no, is_subsystem, NO_ESCAPE_CHARACTER, empty_text];
    let mut message = numbers.map(u32::to_be_bytes).concat();
    message.put_u32(command.len() as u32);
    message.put_slice(command.as_bytes());
    message
}

fn events(stream: UnixStream, event: fn(Bytes) -> Event) -> impl Stream<Item = Event> {
    ReaderStream::with_capacity(stream, 64 << 10).map(move |read| read.map_or_else(|_| Event::Failed(broke()), event))
}

struct Master(UnixStream);

impl Master {
    async fn greet(socket: &Path) -> io::Result<Self> {
        let mut master = Self(UnixStream::connect(socket).await?);
        master.send(&[HELLO, VERSION].map(u32::to_be_bytes).concat()).await?;
        match timeout(ANSWER_TIME, master.receive()).await?? {
            [HELLO, VERSION, _] => Ok(master),
            _ => Err(io::Error::other("it is not OpenSSH's")),
        }
    }

    async fn send(&mut self, message: &[u8]) -> io::Result<()> {
        self.0.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat()).await
    }

    /// The message's type and the two numbers after it, which are all that matters of any.
    async fn receive(&mut self) -> io::Result<[u32; 3]> {
        let length = self.0.read_u32().await?;
        if length > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("it is not OpenSSH's"));
        }
        let mut message = vec![0; length as usize];
        self.0.read_exact(&mut message).await?;
        let (numbers, _) = message.as_chunks();
        Ok(std::array::from_fn(|index| numbers.get(index).copied().map_or(0, u32::from_be_bytes)))
    }

    /// Hands one end of a new stream to the master, and returns the other.
    async fn pass_stream(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = BlockingStream::pair()?;
        ours.set_nonblocking(true)?;
        let ours = UnixStream::from_std(ours)?;
        let pass = || {
            let (descriptors, mut space) =
                ([theirs.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
            Ok(sendmsg(&self.0, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::empty())?)
        };
        self.0.async_io(Interest::WRITABLE, pass).await?;
        Ok(ours)
    }

    /// The streams also end when the master loses its connection, so they were whole only if it still answers.
    async fn ending(mut self, socket: PathBuf) -> Event {
        let code = match self.receive().await {
            Ok([EXIT_MESSAGE, _, code]) => Some(code.cast_signed()),
            _ => None,
        };
        Self::greet(&socket).await.map_or_else(|_| Event::Failed(broke()), |_| Event::Ended(code))
    }
}
