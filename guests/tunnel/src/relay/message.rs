//! What the two ends of a relay say. Each message is one frame: a kind, a stream's number and the rest.

use std::collections::VecDeque;

use crate::frame;

pub const MOST_DATA: usize = 16 << 10;
pub const LONGEST: usize = 5 + MOST_DATA;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Message<'a> {
    Heartbeat,
    Open(u32),
    Data(u32, &'a [u8]),
    /// This many bytes have been delivered, so as many more may be sent.
    Credit(u32, u32),
    Close(u32),
}

impl<'a> Message<'a> {
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let Some((kind, rest)) = frame.split_first() else { return Some(Self::Heartbeat) };
        let (stream, rest) = rest.split_first_chunk()?;
        let stream = u32::from_be_bytes(*stream);
        match (kind, rest) {
            (b'o', []) => Some(Self::Open(stream)),
            (b'd', data) => Some(Self::Data(stream, data)),
            (b'+', bytes) => Some(Self::Credit(stream, u32::from_be_bytes(bytes.try_into().ok()?))),
            (b'c', []) => Some(Self::Close(stream)),
            _ => None,
        }
    }

    pub fn encode(self, out: &mut VecDeque<u8>) {
        let mut write = |kind, stream: u32, rest: &[u8]| frame::encode(&[&[kind], &stream.to_be_bytes(), rest], out);
        match self {
            Self::Open(stream) => write(b'o', stream, &[]),
            Self::Data(stream, data) => write(b'd', stream, data),
            Self::Credit(stream, bytes) => write(b'+', stream, &bytes.to_be_bytes()),
            Self::Close(stream) => write(b'c', stream, &[]),
            Self::Heartbeat => frame::encode(&[], out),
        }
    }
}
