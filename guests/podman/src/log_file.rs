//! Reading an instance's log file, whose records are `TIME STREAM TAG TEXT` lines. Tag `P` marks part of a line.

use davit_sdk::{LogChunk, Timestamp, time};

/// How far a reading got.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    /// The time of the file's first record, as written, which tells it from the files that replace it.
    pub file: Vec<u8>,
    pub records: u64,
    /// How many lines have begun. Podman cuts a line into records wherever a read happens to end.
    pub lines: u64,
    /// The time of the last record, as written, and how many records in a row bear it.
    pub stamp: Vec<u8>,
    pub with_stamp: u64,
}

/// What to pass over.
#[derive(Clone, Copy, Default)]
pub enum Skip {
    #[default]
    Nothing,
    Everything,
    Records(u64),
    Lines(u64),
    /// The lines up to the first number, and those past the second.
    OutsideLines(u64, u64),
}

#[derive(Default)]
pub struct Reader {
    pub skip: Skip,
    pub since: Option<Timestamp>,
    pub timestamps: bool,
    pub position: Position,
    /// The file for which `skip` was worked out, and what to skip in any other.
    meant_for: Option<(Vec<u8>, Skip)>,
    time: Option<Timestamp>,
    unfinished: Vec<u8>,
    within_line: bool,
}

impl Reader {
    pub fn new(skip: Skip, since: Option<Timestamp>, timestamps: bool) -> Self {
        Self { skip, since, timestamps, ..Self::default() }
    }

    /// Skips `otherwise` instead, if the file is not the one that `earlier` is in.
    pub fn unless_replaced(self, earlier: &Position, otherwise: Skip) -> Self {
        Self { meant_for: (!earlier.file.is_empty()).then(|| (earlier.file.clone(), otherwise)), ..self }
    }

    /// The output of the records that `data` completes.
    pub fn push(&mut self, data: &[u8]) -> Vec<LogChunk> {
        let mut text = std::mem::take(&mut self.unfinished);
        text.extend_from_slice(data);
        let (mut chunks, mut start) = (Vec::new(), 0);
        for end in memchr::memchr_iter(b'\n', &text) {
            self.record(&text[start..=end], &mut chunks);
            start = end + 1;
        }
        text.drain(..start);
        self.unfinished = text;
        chunks
    }

    fn record(&mut self, line: &[u8], chunks: &mut Vec<LogChunk>) {
        // Records come in runs with one time, so it is seldom searched for or parsed.
        let position = &mut self.position;
        if position.records == 0 || !line.starts_with(&position.stamp) {
            let Some(end) = memchr::memchr(b' ', line) else { return };
            line[..end].clone_into(&mut position.stamp);
            (position.with_stamp, self.time) = (0, None);
        }
        let Some([tag, b' ', text @ ..]) = line.get(position.stamp.len() + " stdout ".len()..) else { return };
        if position.records == 0 {
            position.file.clone_from(&position.stamp);
            if let Some((_, otherwise)) = self.meant_for.take().filter(|(file, _)| *file != position.file) {
                self.skip = otherwise;
            }
        }
        position.records += 1;
        position.with_stamp += 1;
        position.lines += u64::from(!self.within_line);
        self.within_line = *tag == b'P';
        match self.skip {
            Skip::Everything => return,
            Skip::Records(count) if position.records <= count => return,
            Skip::Lines(count) if position.lines <= count => return,
            Skip::OutsideLines(before, last) if position.lines <= before || position.lines > last => return,
            _ => {}
        }
        if self.time.is_none() && (self.timestamps || self.since.is_some()) {
            self.time = position.time();
        }
        if self.time < self.since {
            return;
        }
        let text = if *tag == b'P' { text.strip_suffix(b"\n").unwrap_or(text) } else { text };
        append(chunks, self.time.filter(|_| self.timestamps), text);
    }
}

/// Adds one record's text, to the last chunk unless it has a time. Like containerd, it ends a line with LF for CRLF.
pub fn append(chunks: &mut Vec<LogChunk>, time: Option<Timestamp>, text: &[u8]) {
    let mut chunk = chunks.pop_if(|_| time.is_none()).unwrap_or(LogChunk { time, data: Vec::new() });
    match text.strip_suffix(b"\r\n") {
        Some(line) => chunk.data.extend(line.iter().chain(b"\n")),
        None => chunk.data.extend_from_slice(text),
    }
    chunks.push(chunk);
}

impl Position {
    pub fn time(&self) -> Option<Timestamp> {
        time::parse(str::from_utf8(&self.stamp).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &[u8] = b"1970-01-01T00:00:01.000000000+00:00 stdout F one \xff
1970-01-01T00:00:02.000000000+00:00 stderr F 
1970-01-01T00:00:03.000000000+00:00 stdout P tw
1970-01-01T00:00:03.000000000+00:00 stdout F o\r
1970-01-01T00:00:04.000000000+00:00 stdout F still being writ";

    fn text(mut reader: Reader, size: usize) -> (Vec<u8>, Position) {
        let text = FILE.chunks(size).flat_map(|piece| reader.push(piece)).flat_map(|chunk| chunk.data).collect();
        (text, reader.position)
    }

    #[test]
    fn records_may_be_cut_anywhere() {
        for size in 1..=FILE.len() {
            let (text, position) = text(Reader::default(), size);
            assert_eq!(text, b"one \xff\n\ntwo\n");
            assert_eq!((position.records, position.with_stamp, position.time()), (4, 2, Some(3 * time::SECOND)));
        }
    }

    #[test]
    fn reading_starts_at_a_record_a_line_or_a_time() {
        assert_eq!(text(Reader::new(Skip::Records(3), None, false), 64).0, b"o\n");
        let (last_line, position) = text(Reader::new(Skip::Lines(2), None, false), 64);
        assert_eq!((&*last_line, position.lines), (&b"two\n"[..], 3));
        assert_eq!(text(Reader::new(Skip::OutsideLines(1, 2), None, false), 64).0, b"\n");
        assert_eq!(text(Reader::new(Skip::Nothing, Some(2 * time::SECOND), false), 64).0, b"\ntwo\n");
    }

    #[test]
    fn a_place_in_one_file_is_not_applied_to_another() {
        let after = |earlier: &Position| {
            text(Reader::new(Skip::Records(3), None, false).unless_replaced(earlier, Skip::Lines(1)), 64).0
        };
        assert_eq!(after(&text(Reader::default(), 64).1), b"o\n");
        let file = b"1970-01-01T00:00:00.000000000+00:00".into();
        assert_eq!(after(&Position { file, ..Position::default() }), b"\ntwo\n");
    }

    #[test]
    fn timestamps_give_one_chunk_a_record() {
        let chunks = Reader::new(Skip::Nothing, None, true).push(FILE);
        assert!(chunks.iter().map(|chunk| chunk.time.unwrap() / time::SECOND).eq([1, 2, 3, 3]));
    }
}
