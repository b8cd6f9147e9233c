//! Moves packets between the agents' connections and the TUN device.
//!
//! It has a thread of its own, so packets never wait for a provider's call, and a flood costs at most one core. The
//! connections take short turns, so a busy pod delays a quiet one only by a turn.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use davit_tunnel::packet::{self, MTU};
use davit_tunnel::{HEARTBEAT_EVERY, Link, SILENCE_LIMIT};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};

use super::allowance::Allowance;
use super::roster::Seat;

const PACKETS_PER_TURN: usize = 32;
/// The device holds every pod's packets, and drops them once it is full.
const DEVICE_PACKETS_PER_TURN: usize = 256;
/// How long a pod that is over its rate goes unread. Its packets wait at its own end meanwhile.
const THROTTLE: Duration = Duration::from_millis(5);
// A connection's token is its pod's address, which is never one of these.
const DEVICE: Token = Token(0);
const WAKER: Token = Token(1);

pub(super) enum Command {
    /// Replaces any connection that the pod has.
    Attach(Arc<Seat>, Box<Link>),
    SendHeartbeat(Ipv4Addr),
    Stop,
}

#[derive(Default)]
pub(super) struct Counters {
    pub connected: AtomicU64,
    pub forged: AtomicU64,
    pub refused: AtomicU64,
}

pub(super) struct SwitchHandle {
    commands: mpsc::Sender<Command>,
    waker: Waker,
    thread: JoinHandle<()>,
    pub counters: Arc<Counters>,
}

struct Port {
    seat: Arc<Seat>,
    link: Box<Link>,
    allowance: Allowance,
    heard: Instant,
    /// It is in `readable` or `throttled`.
    awaits_turn: bool,
}

struct Switch {
    poll: Poll,
    device: File,
    megabits: NonZeroU32,
    counters: Arc<Counters>,
    ports: HashMap<Ipv4Addr, Port>,
    readable: VecDeque<Ipv4Addr>,
    throttled: Vec<Ipv4Addr>,
    unflushed: Vec<Ipv4Addr>,
}

impl SwitchHandle {
    pub fn start(device: File, megabits: NonZeroU32) -> io::Result<Self> {
        let poll = Poll::new()?;
        poll.registry().register(&mut SourceFd(&device.as_raw_fd()), DEVICE, Interest::READABLE)?;
        let (waker, counters) = (Waker::new(poll.registry(), WAKER)?, Arc::<Counters>::default());
        let (commands, inbox) = mpsc::channel();
        let (ports, readable, throttled, unflushed) = Default::default();
        let mut switch =
            Switch { poll, device, megabits, counters: counters.clone(), ports, readable, throttled, unflushed };
        let thread = thread::Builder::new().name("tunnel".into()).spawn(move || {
            wake_promptly();
            if let Err(error) = switch.run(&inbox) {
                tracing::warn!("the tunnel's device failed: {error}");
            }
        })?;
        Ok(Self { commands, waker, thread, counters })
    }

    /// A switch that has ended ignores it.
    pub fn send(&self, command: Command) {
        if self.commands.send(command).is_ok() {
            let _ = self.waker.wake();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }
}

/// The thread inherits `SCHED_BATCH` from a worker, with which each packet would wait for a time slice to end.
#[allow(unsafe_code, reason = "the standard library cannot set a scheduling policy")]
pub(super) fn wake_promptly() {
    #[cfg(target_os = "linux")]
    // SAFETY: zeroes are valid parameters, and they outlive the call.
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_BATCH {
            libc::sched_setscheduler(0, libc::SCHED_OTHER, &std::mem::zeroed());
        }
    }
}

impl Switch {
    fn run(&mut self, commands: &mpsc::Receiver<Command>) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        let (mut next_heartbeat, mut device_has_more) = (Instant::now(), true);
        loop {
            let timeout = match () {
                () if device_has_more || !self.readable.is_empty() => Duration::ZERO,
                () if !self.throttled.is_empty() => THROTTLE,
                () => next_heartbeat.saturating_duration_since(Instant::now()),
            };
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            let now = Instant::now();
            for event in events.iter().filter(|event| event.token() != DEVICE && event.token() != WAKER) {
                self.wake(Ipv4Addr::from_bits(event.token().0 as u32));
            }
            for command in commands.try_iter() {
                match command {
                    Command::Attach(seat, link) => self.attach(seat, link, now),
                    Command::SendHeartbeat(address) => self.queue(address, &[]),
                    Command::Stop => return Ok(()),
                }
            }
            if now >= next_heartbeat {
                self.keep_alive(now);
                next_heartbeat = now + HEARTBEAT_EVERY;
            }
            self.readable.extend(self.throttled.drain(..));
            for address in std::mem::take(&mut self.readable) {
                self.take_turn(address, now);
            }
            // The kernel has often answered by now, so this does not wait for the device's event.
            device_has_more = self.read_device()?;
            self.flush();
        }
    }

    fn wake(&mut self, address: Ipv4Addr) {
        let Some(port) = self.ports.get_mut(&address) else { return };
        if !std::mem::replace(&mut port.awaits_turn, true) {
            self.readable.push_back(address);
        }
        if port.link.has_backlog() {
            self.unflushed.push(address);
        }
    }

    fn attach(&mut self, seat: Arc<Seat>, link: Box<Link>, now: Instant) {
        let (address, interest) = (seat.address, Interest::READABLE | Interest::WRITABLE);
        let token = Token(address.to_bits() as usize);
        if seat.is_revoked()
            || self.poll.registry().register(&mut SourceFd(&link.as_fd().as_raw_fd()), token, interest).is_err()
        {
            return;
        }
        self.detach(address);
        seat.is_connected.send_replace(true);
        let allowance = Allowance::new(self.megabits, now);
        self.ports.insert(address, Port { seat, link, allowance, heard: now, awaits_turn: false });
        self.counters.connected.store(self.ports.len() as u64, Relaxed);
        self.queue(address, &[]);
        self.wake(address);
    }

    /// Closing the socket also ends its registration.
    fn detach(&mut self, address: Ipv4Addr) {
        if self.ports.remove(&address).is_some() {
            self.readable.retain(|other| *other != address);
            self.throttled.retain(|other| *other != address);
            self.counters.connected.store(self.ports.len() as u64, Relaxed);
        }
    }

    fn keep_alive(&mut self, now: Instant) {
        for address in self.ports.keys().copied().collect::<Vec<_>>() {
            match self.ports.get_mut(&address) {
                Some(port) if !port.seat.is_revoked() && now - port.heard < SILENCE_LIMIT => {
                    port.link.shrink();
                    self.queue(address, &[]);
                }
                _ => self.detach(address),
            }
        }
    }

    fn take_turn(&mut self, address: Ipv4Addr, now: Instant) {
        let Some(port) = self.ports.get_mut(&address).filter(|port| !port.seat.is_revoked()) else {
            return self.detach(address);
        };
        for _ in 0..PACKETS_PER_TURN {
            if port.allowance.is_spent(now) {
                return self.throttled.push(address);
            }
            let frame = match port.link.receive() {
                Ok(Some(frame)) => frame,
                Ok(None) => return port.awaits_turn = false,
                Err(_) => return self.detach(address),
            };
            port.heard = now;
            port.allowance.spend(now);
            if frame.is_empty() {
                port.seat.answered.notify_waiters();
            } else if packet::source(frame) == Some(address) {
                // A packet that the kernel refuses is only a lost packet.
                let _ = self.device.write(frame);
            } else {
                self.counters.forged.fetch_add(1, Relaxed);
            }
        }
        self.readable.push_back(address);
    }

    /// Returns whether there may be more.
    fn read_device(&mut self) -> io::Result<bool> {
        let mut buffer = [0; MTU];
        for _ in 0..DEVICE_PACKETS_PER_TURN {
            let length = match self.device.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                read => read?,
            };
            if let Some(address) = packet::destination(&buffer[..length]) {
                self.queue(address, &buffer[..length]);
            }
        }
        Ok(true)
    }

    /// The address may be another pod's by now, so a revoked seat gets nothing more.
    fn queue(&mut self, address: Ipv4Addr, packet: &[u8]) {
        let Some(port) = self.ports.get_mut(&address).filter(|port| !port.seat.is_revoked()) else { return };
        // One with a backlog is listed already, or waits for its socket's event.
        if !port.link.has_backlog() {
            self.unflushed.push(address);
        }
        port.link.queue(packet);
    }

    fn flush(&mut self) {
        while let Some(address) = self.unflushed.pop() {
            if self.ports.get_mut(&address).is_some_and(|port| port.link.flush().is_err()) {
                self.detach(address);
            }
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.seat.is_connected.send_replace(false);
    }
}
