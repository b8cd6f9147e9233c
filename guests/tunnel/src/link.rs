//! Packets over one TLS connection, without blocking.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use rustls::Connection;

use crate::frame::{self, Decoder};
use crate::packet::MTU;

/// What may wait for a slow connection. Past it packets are dropped, as a router drops them.
const QUEUE_BYTES: usize = 256 << 10;
/// rustls asks the socket for only 4 KiB at a time.
const READ_BYTES: usize = 16 << 10;

pub struct Link {
    socket: BufReader<TcpStream>,
    tls: Connection,
    incoming: Decoder,
    outgoing: VecDeque<u8>,
}

impl Link {
    /// The handshake must be over.
    pub fn new(socket: TcpStream, tls: impl Into<Connection>) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let socket = BufReader::with_capacity(READ_BYTES, socket);
        Ok(Self { socket, tls: tls.into(), incoming: Decoder::new(MTU), outgoing: VecDeque::new() })
    }

    pub fn has_room(&self) -> bool {
        self.outgoing.len() + 2 + MTU <= QUEUE_BYTES
    }

    /// Queues a packet for `flush`, or drops it if it is too long or there is no room.
    pub fn queue(&mut self, packet: &[u8]) {
        // Heartbeats have room of their own, or a flood in one direction would silence the other.
        let fits = if packet.is_empty() { self.outgoing.len() < QUEUE_BYTES + MTU } else { self.has_room() };
        if fits && packet.len() <= MTU {
            frame::encode(&[packet], &mut self.outgoing);
        }
    }

    pub fn queue_heartbeat(&mut self) {
        self.queue(&[]);
    }

    /// Whether `flush` is to be called again when the socket can take more.
    pub fn has_backlog(&self) -> bool {
        self.tls.wants_write() || !self.outgoing.is_empty()
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.has_backlog() {
            if !self.tls.wants_write() {
                let taken = self.tls.writer().write(self.outgoing.as_slices().0)?;
                self.outgoing.drain(..taken);
            }
            match self.tls.write_tls(self.socket.get_mut()) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                written => written?,
            };
        }
        Ok(())
    }

    /// Gives back the memory of a queue that has emptied.
    pub fn shrink(&mut self) {
        if self.outgoing.is_empty() {
            self.outgoing = VecDeque::new();
        }
    }

    /// The next frame, which is empty for a heartbeat. None means that the socket has nothing more for now. Frames
    /// may be waiting here until then, whatever the socket says.
    pub fn receive(&mut self) -> io::Result<Option<&[u8]>> {
        while !self.incoming.has_frame()? {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok([]) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(plain) => {
                    let length = plain.len();
                    self.incoming.extend(plain);
                    reader.consume(length);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => match self.tls.read_tls(&mut self.socket) {
                    Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                    Ok(_) => _ = self.tls.process_new_packets().map_err(io::Error::other)?,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                    Err(error) => return Err(error),
                },
                Err(error) => return Err(error),
            }
        }
        Ok(self.incoming.take())
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}
