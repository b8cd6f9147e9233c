//! A container's log file. Each record is a line: the time in nanoseconds, `F` for a full line or `P` for a part of
//! one, and the text.

use crate::Timestamp;

/// A longer line becomes several records.
pub const LONGEST_TEXT: usize = 16 << 10;

/// Adds a record. `text` holds no newline but at its end. As on a kubelet, a carriage return before that is dropped.
pub fn write(records: &mut Vec<u8>, time: Timestamp, text: &[u8]) {
    let (tag, text) =
        text.strip_suffix(b"\n").map_or(('P', text), |line| ('F', line.strip_suffix(b"\r").unwrap_or(line)));
    records.extend_from_slice(format!("{time} {tag} ").as_bytes());
    records.extend_from_slice(text);
    records.push(b'\n');
}

/// The time and text of a record, given with its newline.
pub fn read(record: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (time, rest) = record.split_at(record.iter().position(|byte| *byte == b' ')?);
    let text = rest.strip_prefix(b" F ").or_else(|| rest.strip_prefix(b" P ")?.strip_suffix(b"\n"))?;
    Some((str::from_utf8(time).ok()?.parse().ok()?, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_read_back_as_it_was_written() {
        let texts: [&[u8]; 5] = [b"line\n", b"\n", b"part", b"1 F \r\xff\n", b""];
        let mut records = Vec::new();
        texts.iter().for_each(|text| write(&mut records, 7, text));
        let found: Vec<_> = records.split_inclusive(|byte| *byte == b'\n').map(read).collect();
        assert_eq!(found, texts.map(|text| Some((7, text))));
    }
}
