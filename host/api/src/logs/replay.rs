//! Lets a log be read again without showing any line twice.

use davit_model::{LogChunk, Timestamp};

/// Drops what is already known from a log that is read again from the same start.
///
/// The position is a count of bytes from the first chunk that bore the latest time, or from the start if there are no
/// times. With times it therefore survives a backend that forgets old lines.
#[derive(Default)]
pub(super) struct Replay {
    anchor: Option<Timestamp>,
    known: usize,
    /// Bytes from the anchor on in this reading; none until the anchor is reached.
    read: Option<usize>,
}

impl Replay {
    pub(super) fn rewind(&mut self) {
        self.read = None;
    }

    /// After a whole reading. One that was shorter than the last shows that the log was emptied.
    pub(super) fn settle(&mut self) {
        self.known = self.read.filter(|read| *read > 0).unwrap_or(self.known);
    }

    pub(super) fn unseen<'a>(&mut self, chunk: &'a LogChunk) -> &'a [u8] {
        if chunk.time > self.anchor {
            *self = Self { anchor: chunk.time, known: 0, read: Some(0) };
        }
        let Some(start) = self.read.or((chunk.time == self.anchor).then_some(0)) else { return &[] };
        let unseen = chunk.data.get(self.known.saturating_sub(start)..).unwrap_or_default();
        self.read = Some(start + chunk.data.len());
        self.known = self.known.max(start + chunk.data.len());
        unseen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn news(readings: &[&[(Option<u64>, &str)]]) -> String {
        let (mut replay, mut text) = (Replay::default(), Vec::new());
        for reading in readings {
            replay.rewind();
            for (time, data) in *reading {
                text.extend(replay.unseen(&LogChunk { time: *time, data: data.as_bytes().into() }));
            }
            replay.settle();
        }
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn untimed_output_is_skipped_by_length_however_it_is_divided() {
        assert_eq!(news(&[&[(None, "a\nb")], &[], &[(None, "a"), (None, "\nbc\n")], &[(None, "a\nbc\n")]]), "a\nbc\n");
    }

    #[test]
    fn timed_output_survives_equal_times_disorder_and_forgotten_lines() {
        let [a, b, c, d, e] = [(1, "a"), (3, "b"), (2, "c"), (3, "d"), (9, "e")].map(|(time, text)| (Some(time), text));
        assert_eq!(news(&[&[a, b], &[a, b, c], &[b, c, d], &[e], &[e]]), "abcde");
    }
}
