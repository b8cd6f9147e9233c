//! A container's output, read in ranges from the runner's copy of the engine's log.

use davit_sdk::http::Request;
use davit_sdk::{Error, LogChunk, LogRequest, Logs, Result, WorkloadId, logs, time};
use serde::Deserialize;

use crate::Batch;
use crate::account::{self, Account};
use crate::status::Task;
use crate::task::Handle;

const WINDOW: u64 = 1 << 20;
const LONGEST_RECORD: usize = 16 << 20;

/// The cursor once the task's own output has been shown in place of a log.
const STARTING: &str = "starting";

/// Reads the bytes from the first offset up to the second.
pub type ReadRange<'a> = &'a dyn Fn(u64, u64) -> Result<Vec<u8>>;

impl Logs for Batch {
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        if request.previous {
            return Err(Error::invalid("a container's runs share one log on Batch: leave out --previous"));
        }
        let account = Account::load()?;
        let find = || account.find(&id)?.ok_or_else(|| Error::invalid("the pod has no Batch task"));
        let handle = match Handle::of(&id).filter(|handle| handle.task != crate::task::legacy_id(&id)) {
            Some(handle) => handle,
            // virtual-kubelet's ID passes to the next pod of the same name, so its owner must be checked.
            None => find()?.0,
        };
        let file = |method| {
            account.task_request(method, &handle).path("/files/wd").segment(format!("{}.log", request.container))
        };
        let head = file("HEAD").send()?;
        if matches!(head.status, 404 | 409) {
            if request.cursor.is_none() {
                logs::send(&logs::untimed(&start_up_output(&account, &handle, &find()?.1)?));
            }
            return Ok(request.cursor.or(Some(STARTING.into())));
        }
        let size = account::accepted(head)?.header("content-length").and_then(|size| size.parse().ok());
        let size = size.ok_or_else(|| Error::unavailable("Batch did not give the log's size"))?;
        let read = |from, to| range(file("GET"), from, to);
        let start = match (request.cursor.and_then(|cursor| cursor.parse().ok()), request.tail) {
            // The log starts afresh when the task moves to another VM.
            (Some(offset), _) => {
                if offset > size {
                    0
                } else {
                    offset
                }
            }
            (None, Some(lines)) => tail_start(&read, size, lines)?,
            (None, None) => 0,
        };
        Ok(Some(forward(&read, start, size, &mut logs::send)?.to_string()))
    }
}

fn range(file: Request, from: u64, to: u64) -> Result<Vec<u8>> {
    Ok(account::accepted(file.header("ocp-range", format!("bytes={from}-{}", to - 1)).send()?)?.body)
}

fn start_up_output(account: &Account, handle: &Handle, task: &Task) -> Result<Vec<u8>> {
    if !task.is_running() && !task.is_completed() {
        return Ok(b"The container is still starting: its task is waiting for a VM.\n".into());
    }
    let notice = if task.is_completed() { "The container never started." } else { "The container is still starting." };
    let mut output = format!("{notice} Its task's output so far:\n").into_bytes();
    for name in ["stdout.txt", "stderr.txt"] {
        let response = account.task_request("GET", handle).path("/files").segment(name).send()?;
        // Once the task has ended, a missing file means that its VM or its files have gone, and that must be said.
        if response.status != 404 || task.is_completed() {
            output.extend(account::accepted(response).map_err(|error| error.context("the task's files"))?.body);
        }
    }
    Ok(output)
}

/// Sends the whole records between two offsets, and returns where the first one that is still half written begins.
pub fn forward(read: ReadRange, start: u64, size: u64, send: &mut dyn FnMut(&[LogChunk]) -> bool) -> Result<u64> {
    let (mut position, mut buffer) = (start, Vec::new());
    while position < size {
        let window = read(position, size.min(position + WINDOW))?;
        if window.is_empty() {
            break;
        }
        let whole = window.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| buffer.len() + newline + 1);
        position += window.len() as u64;
        buffer.extend(window);
        let whole = if whole == 0 && buffer.len() > LONGEST_RECORD { buffer.len() } else { whole };
        let chunks: Vec<_> = buffer[..whole].split_inclusive(|byte| *byte == b'\n').flat_map(pieces).collect();
        buffer.drain(..whole);
        if !send(&chunks) {
            break;
        }
    }
    Ok(position - buffer.len() as u64)
}

/// The offset of the record that begins the last `lines` lines, found by reading backwards.
pub fn tail_start(read: ReadRange, size: u64, lines: u32) -> Result<u64> {
    let (mut from, mut buffer, mut window) = (size, Vec::new(), 16 << 10);
    let mut wanted = lines;
    let mut last = true;
    while from > 0 && buffer.len() <= LONGEST_RECORD {
        let to = from;
        from = to.saturating_sub(window);
        window = WINDOW.min(window * 4);
        buffer = [read(from, to)?, buffer].concat();
        // The first record may have begun before the window.
        let cut =
            if from == 0 { 0 } else { buffer.iter().position(|byte| *byte == b'\n').map_or(buffer.len(), |at| at + 1) };
        let mut end = from + buffer.len() as u64;
        for record in buffer[cut..].split_inclusive(|byte| *byte == b'\n').rev() {
            if record.ends_with(b"\n") && (std::mem::take(&mut last) || decode(record).data.ends_with(b"\n")) {
                if wanted == 0 {
                    return Ok(end);
                }
                wanted -= 1;
            }
            end -= record.len() as u64;
        }
        buffer.truncate(cut);
    }
    Ok(from)
}

fn pieces(record: &[u8]) -> Vec<LogChunk> {
    let LogChunk { time, data } = decode(record);
    logs::untimed(&data).into_iter().map(|piece| LogChunk { time, ..piece }).collect()
}

/// Docker writes JSON. Podman, standing in for it, writes `TIME STREAM F|P TEXT`. Anything else is shown as it is.
fn decode(record: &[u8]) -> LogChunk {
    #[derive(Deserialize)]
    struct Record {
        log: String,
        #[serde(default)]
        time: String,
    }
    if let Ok(Record { log, time }) = serde_json::from_slice(record) {
        return LogChunk { time: time::parse(&time), data: log.into() };
    }
    let fields: Vec<_> = record.splitn(4, |byte| *byte == b' ').collect();
    let time = str::from_utf8(fields[0]).ok().and_then(time::parse);
    match (time, &fields[..]) {
        (Some(_), [_, _, b"F", text]) => LogChunk { time, data: text.to_vec() },
        (Some(_), [_, _, b"P", text]) => LogChunk { time, data: text.strip_suffix(b"\n").unwrap_or(text).into() },
        _ => LogChunk { time: None, data: record.into() },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn docker_log(texts: &[&str]) -> String {
        texts.iter().map(|text| json!({"log": text, "time": "2024-01-01T00:00:00Z"}).to_string() + "\n").collect()
    }

    /// The output, and the cursor.
    fn show(file: &str, tail: Option<u32>) -> (String, usize) {
        let read = |from: u64, to: u64| Ok(file.as_bytes()[from as usize..to as usize].to_vec());
        let start = tail.map_or(0, |lines| tail_start(&read, file.len() as u64, lines).unwrap());
        let mut output = Vec::new();
        let mut collect = |chunks: &[LogChunk]| {
            output.extend(chunks.iter().flat_map(|chunk| &chunk.data));
            true
        };
        let cursor = forward(&read, start, file.len() as u64, &mut collect).unwrap();
        (String::from_utf8(output).unwrap(), cursor as usize)
    }

    #[test]
    fn a_half_written_record_waits_for_its_end() {
        let whole = docker_log(&["a\n", "b\n"]);
        let file = format!("{whole}{{\"log\":\"c");
        assert_eq!(show(&file, None), ("a\nb\n".into(), whole.len()));
        assert_eq!(show(&file, Some(1)), ("b\n".into(), whole.len()));
        assert_eq!(show(&file, Some(0)), (String::new(), whole.len()));
    }

    #[test]
    fn an_overlong_line_cuts_nothing_off() {
        let long = "x".repeat(WINDOW as usize + 5) + "\n";
        let file = docker_log(&["a\n", &long, "z\n"]);
        assert!(show(&file, None).0 == format!("a\n{long}z\n"));
        assert!(show(&file, Some(2)).0 == format!("{long}z\n"));
    }

    #[test]
    fn tail_counts_lines_and_not_records() {
        let file = docker_log(&["a\n", "b", "c\n", "unfinished"]);
        assert_eq!(show(&file, Some(2)).0, "bc\nunfinished");
        assert_eq!(show(&file, Some(9)).0, "a\nbc\nunfinished");

        let lines: Vec<_> = (0..3000).map(|number| format!("{number}\n")).collect();
        let file = docker_log(&lines.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(show(&file, Some(2500)).0, lines[500..].concat());
    }

    #[test]
    fn podmans_records_and_damaged_ones_are_read_too() {
        let file = "2024-01-01T00:00:00Z stdout P a \n2024-01-01T00:00:00Z stdout F b\ndamaged\n";
        assert_eq!(show(file, None).0, "a b\ndamaged\n");
    }
}
