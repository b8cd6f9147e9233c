//! Makes one TCP connection from inside a pod's network, and joins it to the standard streams.
//!
//! `build.rs` compiles this into a few kilobytes that need no library, and `src/dial.rs` runs it. Numbers are
//! big-endian.
//!
//! 1. The input starts with a request: a time limit in milliseconds (4 bytes), a port (2), an IPv4 address (4) and an
//!    IPv6 address (16). The addresses are tried in that order, and one of all zeros is left out.
//! 2. The output starts with one byte: 0 for a connection, or else the first `errno`.
//! 3. Both then carry frames: a length (2 bytes) and that much data. An empty frame closes its direction.
//! 4. For each MiB of output, the input has a receipt: the length 0xFFFF and no data.
//!
//! Podman cannot signal a command, and hides from it that its reader has left. So the end of the input stands for that.
//! If the reader leaves while output waits, conmon may keep the input open and discard all output. So the relay also
//! ends when it has written far more than any buffer holds, and has heard nothing.
#![no_std]
#![no_main]

#[allow(dead_code, reason = "each program uses a part")]
mod linux;

use core::net::{IpAddr, SocketAddr};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux::{Environment, Errno, File, STDIN, STDOUT};

const LENGTH_BYTES: usize = 2;
const RECEIPT: u16 = u16::MAX;
const LARGEST_FRAME: usize = RECEIPT as usize - 1;
const MOST_UNANSWERED_BYTES: usize = 32 << 20;
/// Stands for the number of frames heard while the server holds up the input, and with it any receipt.
const HELD_UP: u64 = u64::MAX;

fn main(_: Environment) -> Result<(), Errno> {
    let limit_ms = u32::from_be_bytes(input()?);
    let port = u16::from_be_bytes(input()?);
    let addresses = [IpAddr::from(input::<4>()?), IpAddr::from(input::<16>()?)];
    let socket = connect(addresses, port, limit_ms);
    STDOUT.write_all(&[socket.err().unwrap_or(0)])?;
    let Ok(socket) = socket else {
        // Podman may lose the last output of a command that ends while its input is open.
        return input::<1>().map(drop);
    };
    let (sender, heard) = (linux::own_id()?, linux::shared_number()?);
    // With a process for each direction, neither can hold up the other.
    let Some(receiver) = linux::fork()? else { return receive(socket, heard, sender) };
    let ended = send(socket, heard);
    linux::kill_and_wait(receiver);
    ended
}

fn input<const N: usize>() -> Result<[u8; N], Errno> {
    let mut bytes = [0; N];
    STDIN.read_exact(&mut bytes).map(|()| bytes)
}

fn connect(addresses: [IpAddr; 2], port: u16, limit_ms: u32) -> Result<File, Errno> {
    let mut first_error = None;
    for ip in addresses.into_iter().filter(|ip| !ip.is_unspecified()) {
        match linux::connect(SocketAddr::new(ip, port), limit_ms) {
            Ok(socket) => return Ok(socket),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or(linux::EINVAL))
}

/// Returns at the end of the input. What the server no longer takes is dropped, since it may have more to say.
fn send(socket: File, heard: &AtomicU64) -> Result<(), Errno> {
    let (mut buffer, mut frames) = ([0; LARGEST_FRAME], 0);
    while let Ok(length) = input().map(u16::from_be_bytes) {
        if length != RECEIPT {
            let data = &mut buffer[..length.into()];
            STDIN.read_exact(data)?;
            heard.store(HELD_UP, Relaxed);
            let _ = if data.is_empty() { socket.close_write() } else { socket.write_all(data) };
        }
        frames += 1;
        heard.store(frames, Relaxed);
    }
    Ok(())
}

/// A connection that breaks just ends, as it does on a kubelet.
fn receive(socket: File, heard: &AtomicU64, sender: usize) -> Result<(), Errno> {
    let mut frame = [0; LENGTH_BYTES + LARGEST_FRAME];
    let (mut last_heard, mut unanswered) = (0, 0);
    loop {
        let length = socket.read(&mut frame[LENGTH_BYTES..]).unwrap_or(0) as u16;
        [frame[0], frame[1]] = length.to_be_bytes();
        STDOUT.write_all(&frame[..LENGTH_BYTES + usize::from(length)])?;
        if length == 0 {
            return Ok(());
        }
        let frames = heard.load(Relaxed);
        unanswered = if frames == last_heard && frames != HELD_UP { unanswered + usize::from(length) } else { 0 };
        last_heard = frames;
        if unanswered > MOST_UNANSWERED_BYTES {
            return linux::kill(sender);
        }
    }
}
