//! The provider's side of the protocol that `programs/relay.rs` describes.

use std::net::IpAddr;

use davit_sdk::relay::{Frame, Framing, Output};
use davit_sdk::{Error, Result};

use crate::frames::Frames;

const RECEIPT: u16 = u16::MAX;
const LARGEST_FRAME: usize = RECEIPT as usize - 1;
const BYTES_PER_RECEIPT: usize = 1 << 20;

/// Takes up to one address of each family.
pub fn request(addresses: &[IpAddr], port: u16, limit_ms: u32) -> Vec<u8> {
    let (mut v4, mut v6) = ([0; 4], [0; 16]);
    for address in addresses {
        match address {
            IpAddr::V4(address) => v4 = address.octets(),
            IpAddr::V6(address) => v6 = address.octets(),
        }
    }
    [&limit_ms.to_be_bytes()[..], &port.to_be_bytes(), &v4, &v6].concat()
}

/// `invalid` if the pod is to blame.
pub fn failure(errno: u8) -> Error {
    match errno {
        101 => Error::invalid("network is unreachable"),
        110 => Error::invalid("i/o timeout"),
        111 => Error::invalid("connection refused"),
        113 => Error::invalid("no route to host"),
        _ => Error::unavailable(format!("connecting failed with errno {errno}")),
    }
}

#[derive(Default)]
pub struct RelayFraming {
    /// The relay's answer to the request, once that has come.
    pub errno: Option<u8>,
    /// What Podman last wrote to stderr, which is why the relay did not run.
    pub complaint: String,
    podmans: Frames,
    unfinished: Vec<u8>,
    since_receipt: usize,
    server_has_closed: bool,
    user_has_closed: bool,
}

impl Framing for RelayFraming {
    fn input(&mut self, data: Vec<u8>) -> Vec<Frame> {
        let frame = |piece: &[u8]| Frame::Binary([&(piece.len() as u16).to_be_bytes(), piece].concat());
        data.chunks(LARGEST_FRAME).map(frame).collect()
    }

    fn input_closed(&mut self) -> Vec<Frame> {
        self.user_has_closed = true;
        [Frame::Binary(vec![0, 0])].into_iter().chain(self.server_has_closed.then_some(Frame::CloseWrite)).collect()
    }

    fn output(&mut self, message: Vec<u8>) -> Result<Vec<Output>> {
        self.podmans.push(&message, |stderr, data| {
            if stderr {
                self.complaint = String::from_utf8_lossy(data).into_owned();
            } else {
                self.unfinished.extend_from_slice(data);
            }
        });
        let (mut rest, mut data) = (&self.unfinished[..], Vec::new());
        if let (None, [errno, after @ ..]) = (self.errno, rest) {
            (self.errno, rest) = (Some(*errno), after);
        }
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((payload, after)) = after.split_at_checked(u16::from_be_bytes(*length).into())
        {
            self.server_has_closed |= payload.is_empty();
            data.extend_from_slice(payload);
            rest = after;
        }
        self.unfinished.drain(..self.unfinished.len() - rest.len());
        self.since_receipt += data.len();
        let end = (self.server_has_closed && self.user_has_closed).then_some(Output::End);
        Ok([Output::Stdout(data)].into_iter().chain(end).collect())
    }

    fn reply(&mut self) -> Option<Frame> {
        self.since_receipt = self.since_receipt.checked_sub(BYTES_PER_RECEIPT)?;
        Some(Frame::Binary(RECEIPT.to_be_bytes().into()))
    }

    fn has_output_ended(&self) -> bool {
        self.server_has_closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_stdout(data: &[u8]) -> Vec<u8> {
        [&[1, 0, 0, 0, 0, 0, 0, data.len() as u8], data].concat()
    }

    #[test]
    fn the_relays_frames_may_be_cut_anywhere() {
        let wire = b"\0\0\x02ab\0\x01c\0\0";
        for size in 1..=wire.len() {
            let (mut framing, mut found) = (RelayFraming::default(), Vec::new());
            for output in wire.chunks(size).flat_map(|piece| framing.output(on_stdout(piece)).unwrap()) {
                let Output::Stdout(data) = output else { panic!("the user has not closed, yet got {output:?}") };
                found.extend(data);
            }
            assert_eq!((framing.errno, &found[..], framing.has_output_ended()), (Some(0), &b"abc"[..], true));
        }
    }

    #[test]
    fn the_relay_ends_only_when_both_sides_have_closed() {
        let close = Frame::Binary(vec![0, 0]);
        let mut user_first = RelayFraming::default();
        assert_eq!(user_first.input_closed(), std::slice::from_ref(&close));
        assert_eq!(user_first.output(on_stdout(&[0, 0, 0])).unwrap().last(), Some(&Output::End));
        let mut server_first = RelayFraming::default();
        server_first.output(on_stdout(&[0, 0, 0])).unwrap();
        assert_eq!(server_first.input_closed(), [close, Frame::CloseWrite]);
    }
}
