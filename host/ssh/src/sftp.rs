//! Reading and replacing files, through a process that is the server's SFTP subsystem.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use davit_backend::{Message, Pipe, PipeWriter};
use davit_model::{Error, ErrorKind, Result};
use futures::{StreamExt, TryStreamExt, stream};
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::{FileAttributes, OpenFlags, Packet, StatusCode};

use crate::process::{Ending, Exit, Process};

/// The largest piece that every server must accept.
const PIECE: usize = 32 << 10;
/// Requests under way at once, so that a distant server is not waited for after each piece.
const IN_FLIGHT: usize = 64;
/// A shared file system can stall for long.
const REQUEST_SECONDS: u64 = 60;
/// SFTP's own rename refuses to replace a file.
const POSIX_RENAME: &str = "posix-rename@openssh.com";

pub(crate) struct Files {
    sftp: RawSftpSession,
    can_replace: bool,
    _session: Ending,
}

fn status(error: &SftpError) -> Option<StatusCode> {
    match error {
        SftpError::Status(status) => Some(status.status_code),
        _ => None,
    }
}

/// `failure` stands for SFTP's catch-all status, which says nothing of the cause.
fn explain(error: &SftpError, failure: (ErrorKind, &str)) -> Error {
    let (kind, why) = match status(error) {
        Some(StatusCode::NoSuchFile) => (ErrorKind::Invalid, "its folder does not exist"),
        Some(StatusCode::PermissionDenied) => (ErrorKind::Denied, "the account has no permission"),
        Some(StatusCode::BadMessage) => (ErrorKind::Invalid, "the server does not accept that name"),
        Some(_) => failure,
        None if matches!(error, SftpError::Timeout) => (ErrorKind::Unavailable, "the server did not answer in time"),
        None => (ErrorKind::Unavailable, "the SSH connection broke"),
    };
    Error::new(kind, why)
}

fn cannot_store(error: SftpError) -> Error {
    let why = "the server could not store it: the disk or the account's quota is full, or the file system is read-only";
    explain(&error, (ErrorKind::NoCapacity, why))
}

fn cannot_read(error: SftpError) -> Error {
    explain(&error, (ErrorKind::Invalid, "the server could not read it; it may be a folder"))
}

impl Files {
    pub async fn open(Process { pipe, ending }: Process) -> Result<Self> {
        let (near, far) = tokio::io::duplex(PIECE * 4);
        tokio::spawn(pipe.relay(far));
        let sftp = RawSftpSession::new(near);
        sftp.set_timeout(REQUEST_SECONDS);
        let exit = tokio::select! {
            greeting = sftp.init() => match greeting {
                Ok(version) => {
                    let can_replace = version.extensions.contains_key(POSIX_RENAME);
                    return Ok(Self { sftp, can_replace, _session: ending });
                }
                Err(_) => tokio::time::timeout(Duration::from_secs(1), ending.wait()).await.ok(),
            },
            exit = ending.wait() => Some(exit),
        };
        Err(match exit {
            Some(Err(error)) if error.kind == ErrorKind::Denied => error,
            Some(Err(_)) => Error::new(ErrorKind::Unavailable, "the SSH connection broke"),
            _ => Error::new(
                ErrorKind::Unavailable,
                "SFTP did not start; check that `sftp` works, and that the account's start-up files print nothing",
            ),
        })
    }

    /// `permit` has the last word before the file is replaced.
    pub async fn write(
        &self,
        path: &str,
        mode: u32,
        content: Bytes,
        permit: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<()> {
        let folder = path.rfind('/').map_or("", |slash| &path[..=slash]);
        let temporary = format!("{folder}.davit-{:016x}.tmp", fastrand::u64(..));
        let written = async {
            self.create(&temporary, mode, content).await.map_err(cannot_store)?;
            permit()?;
            self.replace(&temporary, path).await.map_err(|error| match status(&error) {
                Some(_) => explain(&error, (ErrorKind::Invalid, "the server could not replace it; it may be a folder")),
                None => Error::new(ErrorKind::UnknownOutcome, "the SSH connection broke while the file was replaced"),
            })
        };
        let written = written.await;
        if written.is_err() {
            let _ = self.sftp.remove(temporary).await;
        }
        written
    }

    async fn create(&self, path: &str, mode: u32, content: Bytes) -> Result<(), SftpError> {
        let with_mode = |mode| FileAttributes { permissions: Some(mode), ..FileAttributes::empty() };
        let flags = OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::EXCLUDE;
        let file = self.sftp.open(path, flags, with_mode(0o600)).await?.handle;
        let pieces = stream::iter((0..content.len()).step_by(PIECE)).map(Ok);
        let write = |offset: usize| {
            let piece = content[offset..content.len().min(offset + PIECE)].to_vec();
            let writing = self.sftp.write(&file, offset as u64, piece);
            async move { writing.await.map(drop) }
        };
        pieces.try_for_each_concurrent(IN_FLIGHT, write).await?;
        // The mode of `open` would be cut down by the umask. On NFS, a full quota shows only at the close.
        futures::try_join!(self.sftp.fsetstat(&file, with_mode(mode)), self.sftp.close(&file)).map(drop)
    }

    async fn replace(&self, from: &str, to: &str) -> Result<(), SftpError> {
        if !self.can_replace {
            return self.sftp.rename(from, to).await.map(drop);
        }
        let mut paths = Vec::new();
        for path in [from, to] {
            paths.put_u32(path.len() as u32);
            paths.put_slice(path.as_bytes());
        }
        match self.sftp.extended(POSIX_RENAME, paths).await? {
            Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
            Packet::Status(status) => Err(status.into()),
            _ => Err(SftpError::UnexpectedPacket),
        }
    }

    pub async fn read(self, path: &str) -> Result<Process> {
        let file = match self.sftp.open(path, OpenFlags::READ, FileAttributes::empty()).await {
            Ok(opened) => opened.handle,
            Err(error) if status(&error) == Some(StatusCode::NoSuchFile) => {
                return Ok(Process::ended(Bytes::new(), Exit::with_code(1)));
            }
            Err(error) => return Err(cannot_read(error)),
        };
        let (pipe, far) = Pipe::pair();
        let copying = tokio::spawn(async move { self.copy(&file, far.writer).await.map_err(cannot_read) });
        let ending = Ending::new(async move {
            copying.await.map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))??;
            Ok(Exit::with_code(0))
        });
        Ok(Process { pipe, ending })
    }

    async fn copy(&self, file: &str, to: PipeWriter) -> Result<(), SftpError> {
        // Most files are small, so the number of requests grows with what has been read.
        let mut offset = 0;
        loop {
            let (start, count) = (offset, (offset / PIECE).clamp(2, IN_FLIGHT));
            let reads = (0..count).map(|index| self.sftp.read(file, (start + index * PIECE) as u64, PIECE as u32));
            for read in futures::future::join_all(reads).await {
                let piece = match read {
                    Err(error) if status(&error) == Some(StatusCode::Eof) => return Ok(()),
                    other => other?.data,
                };
                let length = piece.len();
                offset += length;
                if length == 0 || to.send(Message::Data(piece.into())).await.is_err() {
                    return Ok(());
                }
                // A server may give less than was asked, and the later pieces would then leave a gap.
                if length != PIECE {
                    break;
                }
            }
        }
    }
}
