//! Turning a backend's log text into chunks, and delivering them during `Logs::read`.

use crate::bindings::sink;
use crate::lines::LineSplitter;
use crate::pipe::PIECE;
use crate::{LogChunk, Pipe, Result, Timestamp, time};

/// Delivers chunks. False means that the reader has gone, and the call should return.
pub fn send(chunks: &[LogChunk]) -> bool {
    chunks.chunks(1024).all(|batch| sink::log_chunks(batch).is_ok())
}

/// Text without times.
pub fn untimed(text: &[u8]) -> Vec<LogChunk> {
    text.chunks(PIECE).map(|piece| LogChunk { time: None, data: piece.to_vec() }).collect()
}

/// One chunk for each line of `RFC3339 TEXT`. A line that starts with no time is kept whole.
pub fn timestamped(text: &[u8]) -> Vec<LogChunk> {
    text.split_inclusive(|byte| *byte == b'\n').map(line_chunk).collect()
}

/// Delivers a stream of log text as it arrives, until it ends or the reader leaves.
pub fn forward(stream: &Pipe, timestamped: bool) -> Result<()> {
    let mut splitter = LineSplitter::default();
    while let Some(data) = stream.read()? {
        let chunks = match timestamped {
            true => splitter.push(&data).iter().map(|line| line_chunk(line)).collect(),
            false => untimed(&data),
        };
        if !send(&chunks) {
            return Ok(());
        }
    }
    if let Some(rest) = splitter.finish() {
        send(&[line_chunk(&rest)]);
    }
    Ok(())
}

fn line_chunk(line: &[u8]) -> LogChunk {
    match split_time(line) {
        Some((time, text)) => LogChunk { time: Some(time), data: text.to_vec() },
        None => LogChunk { time: None, data: line.to_vec() },
    }
}

fn split_time(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (stamp, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    Some((time::parse(str::from_utf8(stamp).ok()?)?, rest.strip_prefix(b" ").unwrap_or(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_split_from_their_lines() {
        let chunks =
            timestamped(b"1970-01-01T00:00:01Z  a \xff\nno time\n1970-01-01T00:00:02Z\n1970-01-01T00:00:03Z end");
        let found: Vec<_> = chunks.iter().map(|c| (c.time.map(|time| time / time::SECOND), &c.data[..])).collect();
        assert_eq!(found, [(Some(1), &b" a \xff\n"[..]), (None, b"no time\n"), (Some(2), b"\n"), (Some(3), b"end")]);
    }
}
