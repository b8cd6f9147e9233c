//! Logs. What is already written is read from the log file itself: Podman's own endpoint flushes line by line, and
//! Podman 4 rounds times to seconds and garbles long lines in a tail. The endpoint supplies only what comes next.

use std::io::{self, Read};

use davit_sdk::*;

use crate::frames::Frames;
use crate::log_file::{self, Position, Reader, Skip};
use crate::names::Names;
use crate::translate::layout;
use crate::{Podman, api, archive, finished};

/// The tail of a larger file is left to Podman, which can read it from the end.
const LARGEST_FILE_TO_TAIL: u64 = 16 << 20;
/// Podman sets aside room for as many lines as are asked for.
const LONGEST_TAIL: u32 = 10_000_000;
const BLOCK_BYTES: usize = 256 << 10;
/// From 250 ms after a container ends, Podman drops lines that a follower has not yet taken.
const TRUSTED_FOR: Timestamp = 200 * time::MILLISECOND;
/// Podman 4 can miss the end of a container, and would then keep the stream open.
const IDLE_MS: u32 = 5_000;

struct Log {
    uid: String,
    names: Names,
    path: String,
    container: String,
    request: LogRequest,
}

impl Logs for Podman {
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        let names = Names::of(&id);
        let container = names.instance(&request.container, request.instance);
        let path = layout::log(&request.container, request.instance);
        Log { uid: id.uid, names, path, container, request }.send().map(|()| None)
    }
}

impl Log {
    fn send(&self) -> Result<()> {
        let follow = self.request.follow && self.is_running()?;
        // A follower of what lies in the future has nothing to catch up on.
        if follow && self.request.since > Some(host::now()) {
            return self.send_from_podman(follow, 0);
        }
        let mut skip = Skip::Nothing;
        if let Some(tail) = self.request.tail {
            let stat = archive::stat(&self.names.infra(), &self.path).ok().flatten();
            // An earlier attempt's log has no container through which Podman could read it.
            if stat.is_some_and(|stat| stat.size > LARGEST_FILE_TO_TAIL) && api::inspect(&self.container)?.is_some() {
                return self.send_from_podman(follow, tail);
            }
            let counted = self.send_from_file(Skip::Records(u64::MAX))?.unwrap_or_default();
            let before = counted.lines.saturating_sub(tail.into());
            // The container may write more before the file is read again.
            skip = if follow { Skip::Lines(before) } else { Skip::OutsideLines(before, counted.lines) };
        }
        let Some(position) = self.send_from_file(skip)?.filter(|_| follow) else { return Ok(()) };
        self.follow(&position)
    }

    /// None if the reader has gone.
    fn send_from_file(&self, skip: Skip) -> Result<Option<Position>> {
        self.send_from_file_noting(skip, &mut false)
    }

    /// Sends the records after the first `records`. False if the file has gone with its deleted pod.
    fn send_rest_of_file(&self, records: u64) -> Result<bool> {
        let mut was_found = false;
        let sent = self.send_from_file_noting(Skip::Records(records), &mut was_found);
        if !was_found && self.is_deleted() { Ok(false) } else { sent.map(|_| true) }
    }

    fn send_from_file_noting(&self, skip: Skip, was_found: &mut bool) -> Result<Option<Position>> {
        let mut reader = Reader::new(skip, self.request.since, self.request.timestamps);
        let mut block = vec![0; BLOCK_BYTES];
        let mut wanted = true;
        self.read_file(|file| {
            *was_found = true;
            while wanted {
                match file.read(&mut block)? {
                    0 => break,
                    length => wanted = logs::send(&reader.push(&block[..length])),
                }
            }
            Ok(())
        })?;
        Ok(wanted.then_some(reader.position))
    }

    /// Hands `visit` the log file, from wherever it is. A pod that finishes moves it, perhaps during this call.
    fn read_file(&self, mut visit: impl FnMut(&mut dyn Read) -> io::Result<()>) -> Result<()> {
        let mut found = false;
        let from_volume = archive::read(&self.names.infra(), &self.path, |file| {
            found = true;
            visit(file).map(|()| false)
        });
        if found {
            return from_volume;
        }
        if finished::read_file(&self.names, &self.path, visit)? || self.has_finished()? {
            return Ok(());
        }
        from_volume?;
        // An instance whose process could not start has no log file.
        match api::inspect(&self.container)? {
            Some(_) => Ok(()),
            None => {
                Err(Error::invalid(format!("Podman no longer has the logs of container {}", self.request.container)))
            }
        }
    }

    fn is_deleted(&self) -> bool {
        pods::state(&self.uid).is_none_or(|pod| pod.deletion_grace_seconds.is_some())
    }

    fn has_finished(&self) -> Result<bool> {
        Ok(finished::report(&self.names)?.is_some())
    }

    fn is_running(&self) -> Result<bool> {
        match api::inspect(&self.container) {
            Ok(container) => Ok(container.is_some_and(|container| container.is_alive())),
            // Podman fails to inspect a container while it removes it.
            Err(_) if self.is_deleted() || self.has_finished()? => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn open(&self, follow: bool, since: Option<Timestamp>, tail: Option<u32>) -> Result<Pipe> {
        api::container("GET", &self.container, "/logs")
            .query("stdout", true)
            .query("stderr", true)
            .query("follow", follow)
            .query("timestamps", self.request.timestamps)
            // Podman's `since` leaves out the moment itself.
            .query_opt("since", since.map(|since| time::format(since.saturating_sub(1))))
            .query_opt("tail", tail.map(|tail| tail.min(LONGEST_TAIL)))
            .stream()
    }

    fn send_from_podman(&self, follow: bool, tail: u32) -> Result<()> {
        let stream = self.open(follow, self.request.since, Some(tail))?;
        let (mut frames, mut lines) = (Frames::default(), 0);
        while let Some(data) = stream.read()? {
            let mut chunks = Vec::new();
            frames.push(&data, |_, record| {
                // Podman adds what is written while it looks for the tail.
                if follow || lines < tail {
                    self.add(record, &mut chunks);
                    lines = lines.saturating_add(record.ends_with(b"\n").into());
                }
            });
            if !logs::send(&chunks) {
                break;
            }
        }
        Ok(())
    }

    /// Sends records from `position` on, from the stream while the container runs and then from the file.
    fn follow(&self, position: &Position) -> Result<()> {
        let stream = match self.open(true, position.time(), None) {
            Err(_) if !self.is_running()? => return self.send_rest_of_file(position.records).map(drop),
            opened => opened?,
        };
        let (mut repeats, mut records) = (position.with_stamp, position.records);
        let (mut frames, mut seen_alive) = (Frames::default(), 0);
        loop {
            let data = match wait(&[(&stream, Interest::Read)], Some(IDLE_MS)) {
                Some(_) => stream.read()?,
                None => Some(Vec::new()),
            };
            let Some(data) = data else { return self.send_rest_of_file(records).map(drop) };
            let now = host::now();
            if now > seen_alive + TRUSTED_FOR {
                if self.is_running()? {
                    seen_alive = now;
                } else if self.send_rest_of_file(records)? || data.is_empty() {
                    return Ok(());
                }
                // Otherwise the pod was deleted before its file could be read, and the stream is all that is left.
            }
            let mut chunks = Vec::new();
            frames.push(&data, |_, record| match repeats {
                0 => {
                    records += 1;
                    self.add(record, &mut chunks);
                }
                _ => repeats -= 1,
            });
            if !logs::send(&chunks) {
                return Ok(());
            }
        }
    }

    fn add(&self, record: &[u8], chunks: &mut Vec<LogChunk>) {
        if self.request.timestamps {
            for line in logs::timestamped(record) {
                log_file::append(chunks, line.time, &line.data);
            }
        } else {
            log_file::append(chunks, None, record);
        }
    }
}
