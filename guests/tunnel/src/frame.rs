//! Frames on a stream. Each is a big-endian 16-bit length and that many bytes.

use std::collections::VecDeque;
use std::io;

/// Adds a frame, made of these parts, to the bytes that wait to be sent. They must come to less than 64 KiB.
pub fn encode(parts: &[&[u8]], out: &mut VecDeque<u8>) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    out.extend((length as u16).to_be_bytes());
    parts.iter().for_each(|part| out.extend(*part));
}

pub struct Decoder {
    longest: usize,
    buffer: Vec<u8>,
    /// Where in `buffer` the next frame begins.
    start: usize,
}

impl Decoder {
    pub fn new(longest: usize) -> Self {
        Self { longest, buffer: Vec::new(), start: 0 }
    }

    /// Call it only while there is no whole frame, which bounds what is held.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.reserve_exact(bytes.len());
        self.buffer.extend_from_slice(bytes);
    }

    /// Fails as soon as the next frame is known to be too long.
    pub fn has_frame(&self) -> io::Result<bool> {
        match self.buffer[self.start..].split_first_chunk() {
            Some((length, _)) if usize::from(u16::from_be_bytes(*length)) > self.longest => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is too long"))
            }
            Some((length, rest)) => Ok(usize::from(u16::from_be_bytes(*length)) <= rest.len()),
            None => Ok(false),
        }
    }

    /// The frame that `has_frame` found.
    pub fn take(&mut self) -> Option<&[u8]> {
        let (length, rest) = self.buffer[self.start..].split_first_chunk()?;
        let frame = rest.get(..u16::from_be_bytes(*length).into())?;
        self.start += length.len() + frame.len();
        Some(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_out_whole_however_the_stream_is_divided() {
        let frames: [&[u8]; 3] = [b"one", b"", &[7; 300]];
        let mut wire = VecDeque::new();
        frames.iter().for_each(|frame| encode(&[frame], &mut wire));
        for size in 1..=wire.len() {
            let (mut decoder, mut decoded) = (Decoder::new(300), Vec::new());
            for piece in wire.make_contiguous().chunks(size) {
                decoder.extend(piece);
                while decoder.has_frame().unwrap() {
                    decoded.push(decoder.take().unwrap().to_vec());
                }
            }
            assert_eq!(decoded, frames);
        }
    }

    #[test]
    fn a_long_frame_is_refused_before_it_arrives() {
        let mut decoder = Decoder::new(300);
        decoder.extend(&301_u16.to_be_bytes());
        assert!(decoder.has_frame().is_err());
    }
}
