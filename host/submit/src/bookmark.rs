//! Where to go on in a log that is opened again, and that the node may have rotated meanwhile.
//!
//! The place is known by the text around it, because not every provider has times that stay the same between readings.

use std::io;

use futures::{AsyncRead, AsyncReadExt};
use memchr::memmem;

/// How much text identifies a place.
const SAMPLE_BYTES: usize = 4096;
const BLOCK_BYTES: u64 = 64 << 10;
/// Starts the line with which a Davit node ends a broken stream. That line is not in the log.
pub const FAILURE: &[u8] = b"\nfailed to read the log: ";

#[derive(Default)]
pub struct Bookmark {
    /// How many bytes of the log are out.
    pub offset: u64,
    /// The first and the last of those bytes.
    head: Vec<u8>,
    recent: Vec<u8>,
}

impl Bookmark {
    pub fn advance(&mut self, text: &[u8]) {
        self.offset += text.len() as u64;
        self.head.extend(text.iter().take(SAMPLE_BYTES - self.head.len()));
        self.recent.extend_from_slice(&text[text.len().saturating_sub(SAMPLE_BYTES)..]);
        self.recent.drain(..self.recent.len().saturating_sub(SAMPLE_BYTES));
    }

    /// Whether what is out ends as `text` does, as far as both go.
    pub fn ends_like(&self, text: &[u8]) -> bool {
        (text.is_empty() || self.offset > 0) && self.recent.iter().rev().zip(text.iter().rev()).all(|(a, b)| a == b)
    }

    /// Finds the place in the log as it now is. False if it is no longer there, and the bookmark is at the start.
    pub async fn find_in(&mut self, mut log: impl AsyncRead + Unpin) -> io::Result<bool> {
        self.forget_failure();
        let mut text = Vec::new();
        (&mut log).take(SAMPLE_BYTES as u64).read_to_end(&mut text).await?;
        if text.iter().zip(&self.head).all(|(now, before)| now == before) {
            return Ok(true);
        }
        let (head, mut passed, mut found) = (text.clone(), 0, None);
        loop {
            found = found.or_else(|| Some(passed + memmem::find(&text, &self.recent)? + self.recent.len()));
            passed += text.drain(..text.len().saturating_sub(SAMPLE_BYTES)).len();
            if (&mut log).take(BLOCK_BYTES).read_to_end(&mut text).await? == 0 {
                break;
            }
        }
        // A provider may put standard output and standard error in another order for each reading.
        if (passed + text.len()) as u64 == self.offset {
            return Ok(true);
        }
        let end = found.unwrap_or_else(|| self.lines_shared_with(&head));
        self.offset = end as u64;
        self.head = head.into_iter().take(end).collect();
        self.recent.drain(..self.recent.len().saturating_sub(end));
        Ok(end > 0)
    }

    /// How many bytes are out of a log that begins at one of the recent lines.
    fn lines_shared_with(&self, head: &[u8]) -> usize {
        let mut endings = memchr::memchr_iter(b'\n', &self.recent).map(|newline| &self.recent[newline + 1..]);
        endings.find(|ending| head.starts_with(ending)).map_or(0, <[u8]>::len)
    }

    fn forget_failure(&mut self) {
        let Some(start) = memmem::rfind(&self.recent, FAILURE) else { return };
        if memchr::memchr_iter(b'\n', &self.recent[start..]).count() == 2 && self.recent.ends_with(b"\n") {
            self.offset -= self.recent.drain(start..).len() as u64;
            self.head.truncate(self.offset.try_into().unwrap_or(usize::MAX));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use futures::FutureExt;

    use super::*;

    fn lines(numbers: Range<u32>) -> String {
        numbers.map(|number| number.to_string() + "\n").collect()
    }

    /// Whether the place was found, and what follows it.
    fn resume(bookmark: &mut Bookmark, log: &str) -> (bool, String) {
        let found = bookmark.find_in(log.as_bytes()).now_or_never().unwrap().unwrap();
        let rest = &log[usize::try_from(bookmark.offset).unwrap()..];
        bookmark.advance(rest.as_bytes());
        (found, rest.into())
    }

    #[test]
    fn reading_goes_on_after_what_is_out_wherever_the_log_now_begins() {
        for first in [0, 1, 20_000, 49_000, 49_990, 49_999] {
            let mut bookmark = Bookmark::default();
            bookmark.advance(lines(0..50_000).as_bytes());
            assert_eq!(resume(&mut bookmark, &lines(first..50_005)), (true, lines(50_000..50_005)), "{first}");
            assert_eq!(resume(&mut bookmark, &lines(first..50_009)), (true, lines(50_005..50_009)), "{first}");
        }
    }

    #[test]
    fn a_log_that_begins_later_is_read_whole() {
        let mut bookmark = Bookmark::default();
        bookmark.advance(lines(0..5000).as_bytes());
        assert_eq!(resume(&mut bookmark, &lines(6000..6005)), (false, lines(6000..6005)));
        assert_eq!(resume(&mut bookmark, &lines(6000..6009)), (true, lines(6005..6009)));
    }

    #[test]
    fn a_log_in_another_order_is_not_repeated() {
        let mut bookmark = Bookmark::default();
        bookmark.advance(b"err\nout\n");
        assert_eq!(resume(&mut bookmark, "out\nerr\n"), (true, String::new()));
    }

    #[test]
    fn the_words_that_end_a_broken_stream_take_no_place() {
        let mut bookmark = Bookmark::default();
        bookmark.advance(b"0\n1\n\nfailed to read the log: the backend has gone\n");
        assert_eq!(resume(&mut bookmark, &lines(0..4)), (true, lines(2..4)));
    }
}
