//! Lines out of a stream whose messages end anywhere.

/// A longer line is handed over in pieces, so that a stream without newlines cannot exhaust memory.
const LONGEST_LINE: usize = 4 << 20;

#[derive(Default)]
pub struct LineSplitter {
    unfinished: Vec<u8>,
}

impl LineSplitter {
    /// The lines that `data` completes, each with its newline.
    pub fn push(&mut self, data: &[u8]) -> Vec<Vec<u8>> {
        let mut lines = Vec::new();
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.unfinished.len() >= LONGEST_LINE {
                lines.push(std::mem::take(&mut self.unfinished));
            }
        }
        lines
    }

    /// What followed the last newline.
    pub fn finish(&mut self) -> Option<Vec<u8>> {
        Some(std::mem::take(&mut self.unfinished)).filter(|rest| !rest.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_boundaries_do_not_matter() {
        let text = b"one\n\ntwo\r\nrest";
        for size in 1..=text.len() {
            let mut splitter = LineSplitter::default();
            let mut lines: Vec<_> = text.chunks(size).flat_map(|piece| splitter.push(piece)).collect();
            lines.extend(splitter.finish());
            assert_eq!(lines, [&b"one\n"[..], b"\n", b"two\r\n", b"rest"]);
        }
    }

    #[test]
    fn an_endless_line_comes_in_pieces() {
        let mut splitter = LineSplitter::default();
        assert_eq!(splitter.push(&vec![b'x'; LONGEST_LINE]).len(), 1);
        assert_eq!(splitter.finish(), None);
    }
}
