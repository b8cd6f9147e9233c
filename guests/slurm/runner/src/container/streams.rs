//! Moving a process's or a connection's bytes as frames.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use davit_slurm_protocol::frames::Frame;
use parking_lot::Mutex;

use crate::os;

pub const PIECE: usize = 32 << 10;

/// The caller's end of a session, to which several threads may write.
pub struct Caller {
    stream: UnixStream,
    writing: Mutex<()>,
}

impl Caller {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, writing: Mutex::new(()) }
    }

    pub fn send(&self, frame: &Frame) -> io::Result<()> {
        let _whole_frame = self.writing.lock();
        (&self.stream).write_all(&frame.encode())
    }

    /// The caller must read this with `os::receive_fds`, before any frame.
    pub fn hand_over(&self, fd: Option<BorrowedFd>) -> io::Result<()> {
        os::send_fds(&self.stream, fd.as_slice())
    }

    /// None once the caller has gone.
    pub fn receive(&self) -> Option<Frame> {
        Frame::read(&mut &self.stream).ok()
    }

    /// Sends all of `source`. A terminal's end shows as an error, so any error counts as the end.
    pub fn pump(&self, mut source: impl Read, frame: fn(Vec<u8>) -> Frame) {
        let mut piece = vec![0; PIECE];
        while let Ok(length @ 1..) = source.read(&mut piece) {
            if self.send(&frame(piece[..length].to_vec())).is_err() {
                return;
            }
        }
    }

    /// Sends the last frame, and wakes any thread that waits in `receive`.
    pub fn close(&self, last: &Frame) {
        let _ = self.send(last);
        self.hang_up();
    }

    pub fn hang_up(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
