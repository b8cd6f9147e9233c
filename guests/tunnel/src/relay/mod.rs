//! Carries many TCP connections over one stream, the carrier, such as an SSH session.
//!
//! One end listens where agents can reach it, and the other dials Davit for each caller. TLS goes from agent to Davit,
//! so neither end can read or forge a packet, and neither trusts the other.

pub mod message;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream, UnixStream};
use mio::{Events, Interest, Poll, Token};

use self::message::{LONGEST, Message};
use self::stream::Stream;
use crate::frame::Decoder;
use crate::{GREETING_LIMIT, HEARTBEAT_EVERY, SILENCE_LIMIT};

pub const MOST_STREAMS: usize = 1024;
/// Past this backlog on the carrier, no socket is read.
const BUSY_BYTES: usize = 64 << 10;
/// Only an end that sends without ever reading can cause this backlog.
const MOST_BACKLOG: usize = (1 << 20) + MOST_STREAMS * LONGEST;
/// For the carrier and the listener, which are simply tried after every wait. Streams are numbered from 1.
const NOT_A_STREAM: Token = Token(0);
const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub enum End {
    Listening(std::net::TcpListener),
    Dialling(SocketAddr),
}

struct Relay {
    poll: Poll,
    carrier: UnixStream,
    incoming: Decoder,
    outgoing: VecDeque<u8>,
    heard: Instant,
    /// None at the listening end.
    server: Option<SocketAddr>,
    streams: BTreeMap<u32, Stream>,
    last_number: u32,
}

/// Blocks until the carrier ends, which is no error, or fails or falls silent.
pub fn run(carrier: std::os::unix::net::UnixStream, end: End) -> io::Result<()> {
    carrier.set_nonblocking(true)?;
    let (poll, mut carrier) = (Poll::new()?, UnixStream::from_std(carrier));
    poll.registry().register(&mut carrier, NOT_A_STREAM, BOTH_WAYS)?;
    let (listener, server) = match end {
        End::Dialling(server) => (None, Some(server)),
        End::Listening(listener) => {
            listener.set_nonblocking(true)?;
            let mut listener = TcpListener::from_std(listener);
            poll.registry().register(&mut listener, NOT_A_STREAM, Interest::READABLE)?;
            (Some(listener), None)
        }
    };
    let (incoming, outgoing, streams) = (Decoder::new(LONGEST), VecDeque::new(), BTreeMap::new());
    let mut relay = Relay { poll, carrier, incoming, outgoing, heard: Instant::now(), server, streams, last_number: 0 };
    match relay.serve(listener.as_ref()) {
        Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe) => Ok(()),
        outcome => outcome,
    }
}

impl Relay {
    fn serve(&mut self, listener: Option<&TcpListener>) -> io::Result<()> {
        let (mut events, mut next_heartbeat) = (Events::with_capacity(256), Instant::now());
        loop {
            if Instant::now() >= next_heartbeat {
                Message::Heartbeat.encode(&mut self.outgoing);
                next_heartbeat = Instant::now() + HEARTBEAT_EVERY;
            }
            let mut has_more = self.read_carrier()?;
            has_more |= listener.is_some_and(|listener| self.accept(listener));
            self.serve_streams();
            self.write_carrier()?;
            if self.heard.elapsed() > SILENCE_LIMIT || self.outgoing.len() > MOST_BACKLOG {
                return Err(io::Error::new(ErrorKind::TimedOut, "the relay's other end does not answer"));
            }
            has_more |= self.outgoing.len() < BUSY_BYTES && self.streams.values().any(Stream::can_send);
            match self.poll.poll(&mut events, Some(if has_more { Duration::ZERO } else { HEARTBEAT_EVERY })) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for event in &events {
                if let Some(stream) = self.streams.get_mut(&(event.token().0 as u32)) {
                    stream.is_readable |= event.is_readable() || event.is_read_closed() || event.is_error();
                    stream.is_writable |= event.is_writable();
                }
            }
        }
    }

    /// Returns whether there may be more.
    fn read_carrier(&mut self) -> io::Result<bool> {
        let mut buffer = [0; 4 * LONGEST];
        let length = match self.carrier.read(&mut buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            read => read?,
        };
        self.heard = Instant::now();
        let mut incoming = std::mem::replace(&mut self.incoming, Decoder::new(LONGEST));
        incoming.extend(&buffer[..length]);
        while incoming.has_frame()? {
            let garbled = || io::Error::new(ErrorKind::InvalidData, "the relay's other end sent a garbled message");
            self.obey(incoming.take().and_then(Message::parse).ok_or_else(garbled)?);
        }
        self.incoming = incoming;
        Ok(true)
    }

    /// A message may cross the closing of its stream, so an unknown stream is no error.
    fn obey(&mut self, message: Message) {
        match message {
            Message::Heartbeat => {}
            Message::Open(number) => {
                let server = self.server.filter(|_| self.streams.len() < MOST_STREAMS);
                if server.is_none_or(|to| TcpStream::connect(to).and_then(|socket| self.add(number, socket)).is_err()) {
                    self.close(number);
                }
            }
            Message::Data(number, data) => {
                if self.streams.get_mut(&number).is_some_and(|stream| !stream.take_data(data)) {
                    self.close(number);
                }
            }
            Message::Credit(number, bytes) => {
                if let Some(stream) = self.streams.get_mut(&number) {
                    stream.take_credit(bytes);
                }
            }
            // What is still undelivered is lost, as any of a tunnel's packets may be.
            Message::Close(number) => drop(self.streams.remove(&number)),
        }
    }

    /// Returns whether it took a caller. A failure, such as a lack of descriptors, is tried again after the next wait.
    fn accept(&mut self, listener: &TcpListener) -> bool {
        let Ok((socket, _)) = listener.accept() else { return false };
        if self.streams.len() >= MOST_STREAMS {
            // Davit soon closes a caller that proves nothing, so any older stream is an agent's.
            let unproven = self.streams.iter().find(|(_, stream)| stream.opened.elapsed() < 2 * GREETING_LIMIT);
            let Some((&oldest, _)) = unproven else { return true };
            self.close(oldest);
        }
        self.last_number = self.last_number.checked_add(1).unwrap_or(1);
        if !self.streams.contains_key(&self.last_number) && self.add(self.last_number, socket).is_ok() {
            Message::Open(self.last_number).encode(&mut self.outgoing);
        }
        true
    }

    fn add(&mut self, number: u32, mut socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        self.poll.registry().register(&mut socket, Token(number as usize), BOTH_WAYS)?;
        self.streams.insert(number, Stream::new(socket));
        Ok(())
    }

    fn close(&mut self, number: u32) {
        self.streams.remove(&number);
        Message::Close(number).encode(&mut self.outgoing);
    }

    /// Every stream has its turn in a round, or none has, so that a busy one cannot starve those after it.
    fn serve_streams(&mut self) {
        let (has_room, outgoing) = (self.outgoing.len() < BUSY_BYTES, &mut self.outgoing);
        self.streams.retain(|&number, stream| {
            let mut outcome = stream.deliver(number, outgoing);
            if outcome.is_ok() && has_room && stream.can_send() {
                outcome = stream.send(number, outgoing);
            }
            outcome.inspect_err(|_| Message::Close(number).encode(outgoing)).is_ok()
        });
    }

    fn write_carrier(&mut self) -> io::Result<()> {
        while !self.outgoing.is_empty() {
            match self.carrier.write(self.outgoing.as_slices().0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                written => drop(self.outgoing.drain(..written?)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::UnixStream;
    use std::thread;

    use super::*;

    /// The relay's address, and the server behind it.
    fn start() -> (SocketAddr, TcpListener) {
        let [front, server] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let (address, behind) = (front.local_addr().unwrap(), server.local_addr().unwrap());
        let (near, far) = UnixStream::pair().unwrap();
        thread::spawn(move || run(near, End::Dialling(behind)));
        thread::spawn(move || run(far, End::Listening(front)));
        (address, server)
    }

    #[test]
    fn a_stalled_connection_holds_up_no_other() {
        let (address, server) = start();
        let mut stalled = TcpStream::connect(address).unwrap();
        let _never_read = server.accept().unwrap();
        stalled.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        while stalled.write(&[0; 1 << 16]).is_ok() {}

        let sent: Vec<_> = (0..1 << 20).map(|index: u32| (index % 251) as u8).collect();
        let (mut caller, copy) = (TcpStream::connect(address).unwrap(), sent.clone());
        let writer = thread::spawn(move || caller.write_all(&copy).map(|()| caller));
        let (mut served, mut received) = (server.accept().unwrap().0, vec![0; sent.len()]);
        served.read_exact(&mut received).unwrap();
        assert!(received == sent);

        drop(served);
        assert_eq!(writer.join().unwrap().unwrap().read(&mut [0]).unwrap(), 0);
    }

    #[test]
    fn a_garbled_carrier_ends_the_relay() {
        let (near, mut far) = UnixStream::pair().unwrap();
        far.write_all(b"\0\x03abc").unwrap();
        let outcome = run(near, End::Dialling(([127, 0, 0, 1], 1).into()));
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
