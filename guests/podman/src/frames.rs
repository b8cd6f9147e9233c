//! Podman's framing of output: a stream number, three zeros, a big-endian length, and that many bytes.

const HEADER: usize = 8;
const STDERR: u8 = 2;

#[derive(Default)]
pub struct Frames {
    unfinished: Vec<u8>,
}

impl Frames {
    /// Calls `each` for every frame that `data` completes, with whether it is from stderr.
    pub fn push(&mut self, data: &[u8], mut each: impl FnMut(bool, &[u8])) {
        self.unfinished.extend_from_slice(data);
        let mut rest = &self.unfinished[..];
        while let Some((&[stream, _, _, _, a, b, c, d], after)) = rest.split_first_chunk::<HEADER>() {
            let Some((payload, after)) = after.split_at_checked(u32::from_be_bytes([a, b, c, d]) as usize) else {
                break;
            };
            each(stream == STDERR, payload);
            rest = after;
        }
        self.unfinished.drain(..self.unfinished.len() - rest.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_may_be_cut_anywhere() {
        let wire = b"\x01\0\0\0\0\0\0\x03out\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\x01!";
        for size in 1..=wire.len() {
            let (mut frames, mut found) = (Frames::default(), Vec::new());
            for piece in wire.chunks(size) {
                frames.push(piece, |stderr, data| found.push((stderr, data.to_vec())));
            }
            assert_eq!(found, [(false, b"out".to_vec()), (false, vec![]), (true, b"!".to_vec())]);
        }
    }
}
