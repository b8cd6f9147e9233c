//! Carries packets between the pod's device and Davit, over one connection after another.
//!
//! The device stays while there is no connection, so the pod's own connections see only lost packets.

use std::convert::Infallible;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use davit_tunnel::packet::{self, MTU};
use davit_tunnel::{Link, SILENCE_LIMIT};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::dial::Dialer;

pub const CONNECTED: &str = "connected";
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Each direction stops after this many packets, so that the other's acknowledgements keep flowing.
const PACKETS_PER_TURN: usize = 64;
const REFUSED: &str = "Davit did not accept this pod's token: the pod has ended, or Davit has not read its pods yet";

/// Calls `report` whenever the tunnel's state changes, with [`CONNECTED`] or with what is wrong.
pub fn run(device: &File, dialer: &Dialer, mut report: impl FnMut(&str)) -> ! {
    let mut last_state = String::new();
    let mut note = |state: String| {
        if state != last_state {
            report(&state);
            last_state = state;
        }
    };
    let (mut pause, mut turn) = (FIRST_PAUSE, 0_usize);
    loop {
        let Err(failure) = dialer.dial(turn).and_then(await_acceptance).and_then(|link| {
            note(CONNECTED.into());
            pause = FIRST_PAUSE;
            carry(device, link).context("the connection broke")
        });
        note(format!("{failure:#}"));
        // Keeps all of a node's agents from calling at the same moment.
        let jitter = (RandomState::new().hash_one(turn) % 100) as f64 / 200.0;
        thread::sleep(pause.mul_f64(1.0 - jitter));
        (pause, turn) = (LONGEST_PAUSE.min(pause * 2), turn.wrapping_add(1));
    }
}

fn await_acceptance(mut link: Link) -> Result<Link> {
    let began = Instant::now();
    loop {
        link.flush()?;
        match link.receive() {
            Ok(Some(_)) => return Ok(link),
            Ok(None) => wait(&link, None, began)?,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => anyhow::bail!(REFUSED),
            Err(error) => return Err(error.into()),
        }
    }
}

fn carry(mut device: &File, mut link: Link) -> Result<Infallible> {
    let (mut buffer, mut heard) = ([0; MTU], Instant::now());
    loop {
        let mut received = 0;
        while received < PACKETS_PER_TURN {
            match link.receive()? {
                None => break,
                Some([]) => link.queue_heartbeat(),
                // A packet that the kernel refuses is only a lost packet.
                Some(packet) => drop(device.write(packet)),
            }
            received += 1;
        }
        if received > 0 {
            heard = Instant::now();
        }
        for _ in 0..PACKETS_PER_TURN {
            match link.has_room().then(|| device.read(&mut buffer)) {
                Some(Ok(length)) if packet::source(&buffer[..length]).is_some() => link.queue(&buffer[..length]),
                Some(Ok(_)) => {}
                Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ => break,
            }
        }
        link.flush()?;
        if received < PACKETS_PER_TURN {
            wait(&link, link.has_room().then_some(device), heard)?;
        }
    }
}

/// Until there is something to do, or Davit has been silent for too long since it was `heard`.
fn wait(link: &Link, device: Option<&File>, heard: Instant) -> Result<()> {
    let left = SILENCE_LIMIT.saturating_sub(heard.elapsed());
    ensure!(!left.is_zero(), "Davit has been silent for {} s", SILENCE_LIMIT.as_secs());
    let wanted = if link.has_backlog() { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
    let mut watched = vec![PollFd::new(link, wanted)];
    watched.extend(device.map(|device| PollFd::new(device, PollFlags::IN)));
    match poll(&mut watched, Some(&Timespec::try_from(left)?)) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
