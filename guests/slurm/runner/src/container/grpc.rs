//! One plaintext call of `grpc.health.v1.Health/Check`. The request is fixed and the answer is one number, so a few
//! HTTP/2 frames do, where a library would bring an asynchronous runtime into every container.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const ACKNOWLEDGE: u8 = 1;
const END_HEADERS: u8 = 4;
/// Lengths up to this take one byte, in both HPACK and Protocol Buffers.
const SHORT: usize = 126;

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

fn with_length(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn request(authority: &str, service: &str) -> Vec<u8> {
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", "/grpc.health.v1.Health/Check"),
        (":authority", authority),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    ];
    let headers = headers.map(|(name, value)| [vec![0], with_length(name), with_length(value)].concat()).concat();
    let message = [vec![0x0a], with_length(service)].concat();
    let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let frames =
        [frame(SETTINGS, 0, 0, &[]), frame(HEADERS, END_HEADERS, 1, &headers), frame(DATA, END_STREAM, 1, &body)];
    [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frames.concat()].concat()
}

pub fn check(mut stream: TcpStream, service: &str, limit: Duration) -> Result<()> {
    ensure!(service.len() <= SHORT, "the service's name is longer than {SHORT} bytes");
    stream.write_all(&request(&stream.peer_addr()?.to_string(), service))?;
    let message =
        answer(&mut stream, Instant::now() + limit).map_err(|error| match error.downcast_ref::<io::Error>() {
            Some(error) if error.kind() == io::ErrorKind::WouldBlock => {
                anyhow::anyhow!("timeout: health rpc did not complete within {}s", limit.as_secs())
            }
            _ => error.context("error: health rpc probe failed"),
        })?;
    let word = match message[..] {
        [8, 1, ..] => return Ok(()),
        [8, 2, ..] => "NOT_SERVING",
        [8, 3, ..] => "SERVICE_UNKNOWN",
        _ => "UNKNOWN",
    };
    bail!("service unhealthy (responded with {word:?})")
}

/// The reply's message, after its flag and length.
fn answer(stream: &mut TcpStream, deadline: Instant) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(io::Error::from(io::ErrorKind::WouldBlock))?;
        stream.set_read_timeout(Some(left))?;
        let mut header = [0; 9];
        stream.read_exact(&mut header)?;
        let [high, middle, low, kind, flags, ..] = header;
        ensure!(high == 0 && body.len() < 1 << 16, "the reply is not gRPC");
        let mut payload = vec![0; u16::from_be_bytes([middle, low]).into()];
        stream.read_exact(&mut payload)?;
        match kind {
            SETTINGS if flags & ACKNOWLEDGE == 0 => stream.write_all(&frame(SETTINGS, ACKNOWLEDGE, 0, &[]))?,
            DATA => body.extend(payload),
            HEADERS if flags & END_STREAM != 0 => {
                return Ok(body.get(5..).context("the server refused the call")?.into());
            }
            RESET => bail!("the server reset the call"),
            _ => {}
        }
    }
}
