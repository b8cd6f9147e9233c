//! A session on a connection of our own.

use std::sync::Arc;

use davit_model::{Error, ErrorKind, Result};
use futures::{FutureExt, StreamExt, stream};
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};

use crate::connection::Connection;
use crate::session::{Event, NotStarted, Program, Session};

/// The writing half of a channel. The library would leave a dropped channel open, where it counts against the limit.
struct Writer {
    half: Arc<ChannelWriteHalf<Msg>>,
    connection: Arc<Connection>,
    is_closed: bool,
}

impl Writer {
    async fn close(mut self) {
        let _ = self.half.close().await;
        self.is_closed = true;
        // OpenSSH frees a session only after the batch of packets that closed it, and would refuse a new one that
        // came in the same batch.
        let _ = self.connection.server.send_ping().await;
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_closed, tokio::runtime::Handle::try_current()) {
            let half = self.half.clone();
            runtime.spawn(async move { half.close().await });
        }
    }
}

/// `permit` has the last word before the command is sent.
pub(crate) async fn start(
    connection: &Arc<Connection>,
    program: &Program,
    permit: &(dyn Fn() -> Result<()> + Sync),
) -> Result<Session, NotStarted> {
    // In a task, so that the channel is closed even if the caller has gone by the time that it opens.
    let opening = tokio::spawn(open(connection.clone()));
    let (reader, writer) = opening.await.map_err(|_| NotStarted::Closed)??;
    permit().map_err(NotStarted::Failed)?;
    let queued = match program {
        Program::Command(line) => writer.half.exec(true, line.as_str()).await,
        Program::Sftp => writer.half.request_subsystem(true, "sftp").await,
    };
    queued.map_err(|_| NotStarted::Closed)?;
    let half = writer.half.clone();
    Ok(Session {
        stdin: Box::pin(half.make_writer()),
        events: stream::unfold(Reader { half: reader, code: None }, Reader::next).boxed(),
        terminate: async move { drop(half.signal(Sig::TERM).await) }.boxed(),
        close: writer.close().boxed(),
    })
}

async fn open(connection: Arc<Connection>) -> Result<(ChannelReadHalf, Writer), NotStarted> {
    let (reader, half) = match connection.server.channel_open_session().await {
        Ok(channel) => channel.split(),
        Err(russh::Error::ChannelOpenFailure(_)) => return Err(NotStarted::Full),
        Err(_) => return Err(NotStarted::Closed),
    };
    Ok((reader, Writer { half: half.into(), connection, is_closed: false }))
}

struct Reader {
    half: ChannelReadHalf,
    /// It may come before the last of the output.
    code: Option<i32>,
}

impl Reader {
    async fn next(mut self) -> Option<(Event, Self)> {
        let event = loop {
            match self.half.wait().await? {
                ChannelMsg::Data { data } => break Event::Stdout(data),
                ChannelMsg::ExtendedData { data, .. } => break Event::Stderr(data),
                ChannelMsg::Eof => break Event::EndOfOutput,
                ChannelMsg::ExitStatus { exit_status } => self.code = Some(exit_status.cast_signed()),
                ChannelMsg::Close => break Event::Ended(self.code),
                ChannelMsg::Failure => {
                    let why = "the server refused to start it; the account must be allowed commands and SFTP";
                    break Event::Failed(Error::new(ErrorKind::Denied, why));
                }
                _ => {}
            }
        };
        Some((event, self))
    }
}
