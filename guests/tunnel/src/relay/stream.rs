//! One of a relay's connections.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::time::Instant;

use mio::net::TcpStream;

use super::message::{MOST_DATA, Message};

/// How much may be under way in each direction. A connection that stalls therefore holds up no other.
const WINDOW: usize = 128 << 10;

pub(super) struct Stream {
    pub opened: Instant,
    pub is_readable: bool,
    pub is_writable: bool,
    socket: TcpStream,
    undelivered: VecDeque<u8>,
    /// Delivered, and not yet credited to the other end.
    delivered: usize,
    credit: usize,
}

impl Stream {
    pub fn new(socket: TcpStream) -> Self {
        let (opened, undelivered) = (Instant::now(), VecDeque::new());
        Self { opened, is_readable: false, is_writable: false, socket, undelivered, delivered: 0, credit: WINDOW }
    }

    /// Returns false if the other end has overrun its window.
    pub fn take_data(&mut self, data: &[u8]) -> bool {
        let fits = self.undelivered.len() + data.len() <= WINDOW;
        if fits {
            self.undelivered.extend(data);
        }
        fits
    }

    pub fn take_credit(&mut self, bytes: u32) {
        self.credit = self.credit.saturating_add(bytes as usize).min(WINDOW);
    }

    pub fn can_send(&self) -> bool {
        self.is_readable && self.credit > 0
    }

    /// Passes on one piece of what the socket has. An error ends the stream.
    pub fn send(&mut self, number: u32, carrier: &mut VecDeque<u8>) -> io::Result<()> {
        let mut buffer = [0; MOST_DATA];
        match self.socket.read(&mut buffer[..self.credit.min(MOST_DATA)]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => {
                self.credit -= length;
                Message::Data(number, &buffer[..length]).encode(carrier);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Writes to the socket what came from the other end. An error ends the stream.
    pub fn deliver(&mut self, number: u32, carrier: &mut VecDeque<u8>) -> io::Result<()> {
        while self.is_writable && !self.undelivered.is_empty() {
            match self.socket.write(self.undelivered.as_slices().0) {
                Ok(length) => self.delivered += self.undelivered.drain(..length).len(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_writable = false,
                Err(error) => return Err(error),
            }
        }
        if self.delivered >= WINDOW / 4 {
            Message::Credit(number, std::mem::take(&mut self.delivered) as u32).encode(carrier);
        }
        Ok(())
    }
}
