//! A container's output. ACI only gives snapshots, so following means finding what is new in each.

use davit_azure::arm;
use davit_sdk::{Error, LogChunk, LogRequest, Logs, Result, Timestamp, WorkloadId, host, logs};
use serde::Deserialize;

use crate::Aci;
use crate::workloads::container_request;

/// How much to ask for while following, before falling back on the whole log.
const FOLLOW_LINES: u32 = 1000;

/// Each snapshot is a Resource Manager read, from the budget that polling needs too.
const FOLLOW_PAUSE_MS: u32 = 2_000;

#[derive(Deserialize)]
struct LogsResponse {
    content: Option<String>,
}

/// The end of what has been sent: a time, and how many bytes of output bore that time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    time: Timestamp,
    bytes: usize,
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        let (time, bytes) = text.split_once('+')?;
        Some(Self { time: time.parse().ok()?, bytes: bytes.parse().ok()? })
    }

    /// Keeps the output past the cursor, and moves it to the end.
    pub fn advance(&mut self, lines: Vec<LogChunk>) -> Vec<LogChunk> {
        let (sent, mut position, mut new) = (*self, Self::default(), Vec::new());
        for mut line in lines {
            // Standard output and error can be stamped slightly out of order.
            if let Some(time) = line.time.filter(|time| *time > position.time) {
                position = Self { time, bytes: 0 };
            }
            let old = if position.time == sent.time { sent.bytes.saturating_sub(position.bytes) } else { 0 };
            position.bytes += line.data.len();
            if position.time >= sent.time && old < line.data.len() {
                line.data.drain(..old);
                new.push(line);
                *self = position;
            }
        }
        new
    }
}

impl Logs for Aci {
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        if request.previous {
            return Err(Error::invalid("ACI keeps no logs of a container's previous run"));
        }
        let target = container_request("GET", &id, &request.container, "logs")?.query("timestamps", true);
        let snapshot = |tail: Option<u32>| -> Result<Vec<LogChunk>> {
            let snapshot: LogsResponse = arm::call(&target.clone().query_opt("tail", tail))?.json()?;
            Ok(logs::timestamped(snapshot.content.unwrap_or_default().as_bytes()))
        };
        let resumed = request.cursor.as_deref().and_then(Cursor::parse);
        if resumed.is_some() {
            host::sleep(FOLLOW_PAUSE_MS);
        }
        let mut cursor = resumed.unwrap_or_default();
        let tail = request.tail.filter(|_| resumed.is_none());
        // A few lines more than asked for let the cursor count all the output that shares the last line's time.
        let asked = if resumed.is_some() { Some(FOLLOW_LINES) } else { tail.map(|tail| tail.max(FOLLOW_LINES)) };
        let mut lines = snapshot(asked)?;
        let reaches_back = lines.len() < FOLLOW_LINES as usize || lines[0].time.is_some_and(|time| time < cursor.time);
        if resumed.is_some() && !reaches_back {
            lines = snapshot(None)?;
        }
        let new = cursor.advance(lines);
        logs::send(&new[tail.map_or(0, |tail| new.len().saturating_sub(tail as usize))..]);
        Ok(Some(format!("{}+{}", cursor.time, cursor.bytes)))
    }
}
