//! Applies `since`, `timestamps`, `tail` and `limitBytes` to output, in bounded memory.

use std::collections::VecDeque;

use davit_model::Timestamp;

use super::options::Options;

/// A longer tail is found by counting lines, and then reading the log again.
const MAX_TAIL_BYTES: usize = 4 << 20;
/// What keeping a line costs besides its text.
const LINE_OVERHEAD: usize = 48;

pub(super) struct LogFilter {
    since: Option<Timestamp>,
    timestamps: bool,
    bytes_left: u64,
    tail: Option<Tail>,
    lines_to_skip: u64,
    /// In the middle of a line, whether that line is shown.
    line: Option<bool>,
    output: Vec<u8>,
}

struct Tail {
    wanted: u64,
    counted: u64,
    kept: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl LogFilter {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            since: options.since,
            timestamps: options.timestamps,
            bytes_left: options.limit.unwrap_or(u64::MAX),
            tail: options.tail.map(|wanted| Tail { wanted, counted: 0, kept: VecDeque::new(), bytes: 0 }),
            lines_to_skip: 0,
            line: None,
            output: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, time: Timestamp, data: &[u8]) {
        let looks_at_lines = self.since.is_some() || self.timestamps || self.tail.is_some() || self.lines_to_skip > 0;
        if !looks_at_lines && self.line.is_none() {
            return self.output.extend_from_slice(data);
        }
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            let shown = self.line.unwrap_or_else(|| self.begin_line(time));
            self.line = (!piece.ends_with(b"\n")).then_some(shown);
            if shown {
                self.write(piece);
            }
        }
    }

    fn begin_line(&mut self, time: Timestamp) -> bool {
        if self.since.is_some_and(|since| time < since) {
            return false;
        }
        if self.lines_to_skip > 0 {
            self.lines_to_skip -= 1;
            return false;
        }
        if let Some(tail) = &mut self.tail {
            tail.counted += 1;
            tail.kept.push_back(Vec::new());
            tail.bytes += LINE_OVERHEAD;
        }
        if self.timestamps {
            self.write(format!("{:.9} ", crate::time::calendar(time)).as_bytes());
        }
        true
    }

    fn write(&mut self, data: &[u8]) {
        let Some(tail) = &mut self.tail else { return self.output.extend_from_slice(data) };
        // With none kept, this line has already been let go.
        let Some(line) = tail.kept.back_mut() else { return };
        line.extend_from_slice(data);
        tail.bytes += data.len();
        while tail.bytes > MAX_TAIL_BYTES || tail.kept.len() as u64 > tail.wanted {
            tail.bytes -= tail.kept.pop_front().map_or(0, |line| line.len()) + LINE_OVERHEAD;
        }
    }

    /// Whether output is held back until the end of what the log now holds.
    pub(super) fn is_seeking_tail(&self) -> bool {
        self.tail.is_some()
    }

    /// At that end. False means that the tail was too long to keep, and the log must be pushed again from its start.
    pub(super) fn release_tail(&mut self) -> bool {
        let Some(tail) = self.tail.take() else { return true };
        if (tail.kept.len() as u64) < tail.wanted.min(tail.counted) {
            (self.lines_to_skip, self.line) = (tail.counted.saturating_sub(tail.wanted), None);
            return false;
        }
        self.output.extend(tail.kept.into_iter().flatten());
        true
    }

    pub(super) fn take(&mut self) -> Vec<u8> {
        self.output.truncate(self.bytes_left.try_into().unwrap_or(usize::MAX));
        self.bytes_left -= self.output.len() as u64;
        std::mem::take(&mut self.output)
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes_left == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(options: Options, chunks: &[(Timestamp, &str)]) -> String {
        let mut filter = LogFilter::new(&options);
        loop {
            for (time, text) in chunks {
                filter.push(*time, text.as_bytes());
            }
            assert!(filter.tail.as_ref().is_none_or(|tail| tail.bytes <= MAX_TAIL_BYTES));
            if filter.release_tail() {
                return String::from_utf8(filter.take()).unwrap();
            }
        }
    }

    #[test]
    fn options_apply_to_whole_lines_whatever_the_chunks() {
        let log = [(1, "one\ntw"), (2, "o\n"), (3, "three\nfour")];
        let all = Options::default;
        let stamp = "1970-01-01T00:00:00.000000003Z";
        for (options, expected) in [
            (all(), "one\ntwo\nthree\nfour"),
            (Options { tail: Some(0), ..all() }, ""),
            (Options { tail: Some(3), ..all() }, "two\nthree\nfour"),
            (Options { tail: Some(9), limit: Some(5), ..all() }, "one\nt"),
            (Options { since: Some(2), ..all() }, "three\nfour"),
            (Options { since: Some(3), timestamps: true, ..all() }, &format!("{stamp} three\n{stamp} four")),
            (Options { tail: Some(1), timestamps: true, limit: Some(32), ..all() }, &format!("{stamp} f")),
        ] {
            assert_eq!(filtered(options.clone(), &log), expected, "{options:?}");
        }
    }

    #[test]
    fn a_tail_too_long_to_keep_is_still_exact() {
        let long = "x".repeat(MAX_TAIL_BYTES / 2 + 1);
        let log = [(0, "first\n"), (0, &long), (0, &long), (0, "\nlast\n")];
        assert!(filtered(Options { tail: Some(2), ..Options::default() }, &log) == format!("{long}{long}\nlast\n"));
        assert_eq!(filtered(Options { tail: Some(1), ..Options::default() }, &log), "last\n");
    }
}
