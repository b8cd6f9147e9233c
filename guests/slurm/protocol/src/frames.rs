//! The framing of a session with a running pod: a kind, a big-endian length of four bytes, and the data.
//!
//! The caller's first frame is a [`Session`]. The pod's last is an `Exit` or a `Refusal`.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use crate::spec::Action;

const HEADER: usize = 5;
const LONGEST: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Session {
    Exec {
        container: String,
        command: Vec<String>,
        stdin: bool,
        tty: bool,
    },
    Attach {
        container: String,
        stdin: bool,
    },
    Forward {
        port: u16,
    },
    /// A probe or a hook, which the job asks of a container. It passes with an `Exit`, and fails with a `Refusal`.
    Check {
        action: Action,
        pod_ip: String,
        timeout_seconds: Option<u32>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Open(Session),
    Input(Vec<u8>),
    InputEnd,
    Resize {
        width: u16,
        height: u16,
    },
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// A forwarded connection's server has closed its half.
    OutputEnd,
    Exit(i32),
    Refusal(String),
}

impl Frame {
    pub fn encode(&self) -> Vec<u8> {
        let frame = |kind: u8, data: &[u8]| [&[kind][..], &(data.len() as u32).to_be_bytes(), data].concat();
        match self {
            Self::Open(session) => frame(0, &serde_json::to_vec(session).unwrap_or_default()),
            Self::Input(data) => frame(1, data),
            Self::InputEnd => frame(2, &[]),
            Self::Resize { width, height } => frame(3, [width.to_be_bytes(), height.to_be_bytes()].as_flattened()),
            Self::Stdout(data) => frame(4, data),
            Self::Stderr(data) => frame(5, data),
            Self::OutputEnd => frame(6, &[]),
            Self::Exit(code) => frame(7, &code.to_be_bytes()),
            Self::Refusal(message) => frame(8, message.as_bytes()),
        }
    }

    /// Reads one frame and no more. `UnexpectedEof` means that the input ends before the frame does.
    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, "a session's frame is malformed");
        let mut header = [0; HEADER];
        input.read_exact(&mut header)?;
        let [kind, length @ ..] = header;
        let length = u32::from_be_bytes(length) as usize;
        if length > LONGEST {
            return Err(malformed());
        }
        let mut data = vec![0; length];
        input.read_exact(&mut data)?;
        Ok(match (kind, data.as_slice()) {
            (0, json) => Self::Open(serde_json::from_slice(json).map_err(|_| malformed())?),
            (1, _) => Self::Input(data),
            (2, []) => Self::InputEnd,
            (3, &[a, b, c, d]) => {
                Self::Resize { width: u16::from_be_bytes([a, b]), height: u16::from_be_bytes([c, d]) }
            }
            (4, _) => Self::Stdout(data),
            (5, _) => Self::Stderr(data),
            (6, []) => Self::OutputEnd,
            (7, &[a, b, c, d]) => Self::Exit(i32::from_be_bytes([a, b, c, d])),
            (8, text) => Self::Refusal(String::from_utf8_lossy(text).into_owned()),
            _ => return Err(malformed()),
        })
    }

    /// Takes the whole frames from the front of a buffer.
    pub fn drain(buffer: &mut Vec<u8>) -> io::Result<Vec<Self>> {
        let (mut frames, mut taken) = (Vec::new(), 0);
        let mut rest = buffer.as_slice();
        loop {
            match Self::read(&mut rest) {
                Ok(frame) => frames.push(frame),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                Err(error) => return Err(error),
            }
            taken = buffer.len() - rest.len();
        }
        buffer.drain(..taken);
        Ok(frames)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_boundaries_do_not_matter() {
        let frames = [
            Frame::Open(Session::Forward { port: 80 }),
            Frame::Input(vec![]),
            Frame::InputEnd,
            Frame::Resize { width: 300, height: 2 },
            Frame::Stdout(b"out".into()),
            Frame::Stderr(b"err".into()),
            Frame::OutputEnd,
            Frame::Exit(-1),
            Frame::Refusal("no".into()),
        ];
        let bytes: Vec<_> = frames.iter().flat_map(Frame::encode).collect();
        for size in 1..=bytes.len() {
            let (mut buffer, mut found) = (Vec::new(), Vec::new());
            for piece in bytes.chunks(size) {
                buffer.extend_from_slice(piece);
                found.extend(Frame::drain(&mut buffer).unwrap());
            }
            assert_eq!((found.as_slice(), buffer.len()), (frames.as_slice(), 0));
        }
    }

    #[test]
    fn a_container_cannot_make_its_reader_reserve_much_memory() {
        let error = Frame::drain(&mut vec![4, 255, 255, 255, 255]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
