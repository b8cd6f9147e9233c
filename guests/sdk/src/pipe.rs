use std::collections::VecDeque;

use crate::lines::LineSplitter;
use crate::{Error, Pipe, Result};

/// Well under a pipe's largest message, which leaves room for a framing's header.
pub(crate) const PIECE: usize = 64 << 10;

impl Pipe {
    /// Each line with its newline, then whatever follows the last one. Ends after an error.
    pub fn lines(&self) -> impl Iterator<Item = Result<Vec<u8>>> {
        let mut splitter = LineSplitter::default();
        let mut ready = VecDeque::new();
        let mut open = true;
        std::iter::from_fn(move || {
            while open && ready.is_empty() {
                let message = self.read();
                open = matches!(message, Ok(Some(_)));
                match message {
                    Ok(Some(data)) => ready.extend(splitter.push(&data)),
                    Ok(None) => ready.extend(splitter.finish()),
                    Err(error) => return Some(Err(error)),
                }
            }
            ready.pop_front().map(Ok)
        })
    }

    /// Everything up to the end, or `invalid` past `limit` bytes.
    pub fn read_to_end(&self, limit: usize) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(data) = self.read()? {
            if all.len() + data.len() > limit {
                return Err(Error::invalid(format!("it is larger than the limit of {limit} bytes")));
            }
            all.extend_from_slice(&data);
        }
        Ok(all)
    }

    /// Writes any amount, as several messages if need be.
    pub fn write_all(&self, data: &[u8]) -> Result<()> {
        data.chunks(PIECE).try_for_each(|piece| self.write(piece))
    }
}
