//! Logs. What is already written is read from the log file itself: Podman's own endpoint flushes line by line, and
//! Podman 4 rounds times to seconds and garbles long lines in a tail. The endpoint supplies only what comes next,
//! and only until the file is replaced at its limit; see `rotation`.

use std::io::{self, Read};

use davit_sdk::*;

use crate::followers::Follower;
use crate::frames::Frames;
use crate::log_file::{self, Position, Reader, Skip};
use crate::names::Names;
use crate::rotation::HeldFile;
use crate::translate::layout;
use crate::{Podman, api, archive, finished};

/// The tail of a larger file is left to Podman, which can read it from the end.
const LARGEST_FILE_TO_TAIL: u64 = 16 << 20;
/// A follower that is left to Podman misses lines when the file is replaced, which is worth more reading to avoid.
const LARGEST_FILE_TO_TAIL_AND_FOLLOW: u64 = 256 << 20;
/// Podman sets aside room for as many lines as are asked for.
const LONGEST_TAIL: u32 = 10_000_000;
const BLOCK_BYTES: usize = 256 << 10;
/// From 250 ms after a container ends, Podman drops lines that a follower has not yet taken.
const TRUSTED_FOR: Timestamp = 200 * time::MILLISECOND;
/// Podman 4 can miss the end of a container, and would then keep the stream open.
const IDLE_MS: u32 = 5_000;
/// Podman sends line by line. Lines are gathered until it pauses, since each batch costs a look at the file.
const PAUSE_MS: u32 = 2;
const LONGEST_GATHERING: Timestamp = 100 * time::MILLISECOND;
/// While a reader keeps a follower waiting, other followers may give its file's name to a later file.
const LONGEST_DELIVERY: Timestamp = time::SECOND;

struct Log {
    uid: String,
    names: Names,
    path: String,
    container: String,
    request: LogRequest,
    follower: Option<Follower>,
}

/// How a reading of a file ended.
enum Reading {
    Reached(Position),
    ReaderLeft,
    /// The file has gone with its deleted pod.
    Deleted,
}

impl Logs for Podman {
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        let names = Names::of(&id);
        let container = names.instance(&request.container, request.instance);
        let path = layout::log(&request.container, request.instance);
        let follower = request.follow.then(|| Follower::begin(&id.uid));
        Log { uid: id.uid, names, path, container, request, follower }.send().map(|()| None)
    }
}

impl Log {
    fn send(&self) -> Result<()> {
        let mut follow = self.request.follow && self.is_running()?;
        let mut tail = self.request.tail;
        // A follower of what lies in the future has nothing to catch up on.
        while let Some(early) = self.request.since.and_then(|since| since.checked_sub(host::now())).filter(|_| follow) {
            host::sleep((early / time::MILLISECOND).min(1000) as u32 + 1);
            (follow, tail) = (self.is_running()?, None);
        }
        if let Some(tail) = tail {
            let largest = if follow { LARGEST_FILE_TO_TAIL_AND_FOLLOW } else { LARGEST_FILE_TO_TAIL };
            let stat = archive::stat(&self.names.infra(), &self.path).ok().flatten();
            // An earlier attempt's log has no container through which Podman could read it.
            if stat.is_some_and(|stat| stat.size > largest) && api::inspect(&self.container)?.is_some() {
                return self.send_from_podman(follow, tail);
            }
        }
        let held = follow.then(|| self.hold());
        let mut reader = self.reader(Skip::Nothing);
        if let Some(tail) = tail.map(u64::from) {
            let Reading::Reached(counted) = self.send_file(&self.path, self.reader(Skip::Everything))? else {
                return Ok(());
            };
            let before = counted.lines.saturating_sub(tail);
            // The container may write more before the file is read again. All of a new file is later than the request.
            reader = match follow {
                true => self.reader(Skip::Lines(before)).unless_replaced(&counted, Skip::Nothing),
                false => self
                    .reader(Skip::OutsideLines(before, counted.lines))
                    .unless_replaced(&counted, Skip::OutsideLines(0, tail)),
            };
        }
        match (self.send_file(&self.path, reader)?, held) {
            (Reading::Reached(position), Some(held)) => self.follow(held, position),
            _ => Ok(()),
        }
    }

    fn hold(&self) -> HeldFile {
        HeldFile::take(self.names.infra(), &self.path)
    }

    fn reader(&self, skip: Skip) -> Reader {
        Reader::new(skip, self.request.since, self.request.timestamps)
    }

    /// Sends what follows `position` in the held file, and then the file at `newest` if that is another.
    fn send_rest(&self, held: &mut HeldFile, position: &Position, newest: &str) -> Result<Reading> {
        let after = |position: &Position, otherwise| {
            self.reader(Skip::Records(position.records)).unless_replaced(position, otherwise)
        };
        let mut position = position.clone();
        if held.path != newest && held.path != self.path && !held.is_current() {
            match self.send_file(&held.path, after(&position, Skip::Everything))? {
                Reading::Reached(end) if position.file.is_empty() || end.file == position.file => position = end,
                Reading::Reached(_) => {}
                ended => return Ok(ended),
            }
        }
        match self.send_file(newest, after(&position, Skip::Nothing))? {
            // Once the pod has finished, the newest file has only the log's own name.
            Reading::Reached(end) if end.records == 0 && newest != self.path => {
                self.send_file(&self.path, after(&position, Skip::Nothing))
            }
            reading => Ok(reading),
        }
    }

    fn send_file(&self, path: &str, mut reader: Reader) -> Result<Reading> {
        let mut block = vec![0; BLOCK_BYTES];
        let (mut was_found, mut wanted) = (false, true);
        let read = self.read_file(path, |file| {
            was_found = true;
            while wanted {
                match file.read(&mut block)? {
                    0 => break,
                    length => wanted = logs::send(&reader.push(&block[..length])),
                }
            }
            Ok(())
        });
        if self.request.follow && !was_found && self.is_deleted() {
            return Ok(Reading::Deleted);
        }
        read.map(|()| if wanted { Reading::Reached(reader.position) } else { Reading::ReaderLeft })
    }

    /// Hands `visit` a log file, from wherever it is. A pod that finishes moves it, perhaps during this call.
    fn read_file(&self, path: &str, mut visit: impl FnMut(&mut dyn Read) -> io::Result<()>) -> Result<()> {
        let mut found = false;
        let from_volume = archive::read(&self.names.infra(), path, |file| {
            found = true;
            visit(file).map(|()| false)
        });
        if found {
            return from_volume;
        }
        if finished::read_file(&self.names, path, visit)? || self.has_finished()? {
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

    /// Sends records from `position` on, through each file that the log has, until the container has ended.
    fn follow(&self, mut held: HeldFile, mut position: Position) -> Result<()> {
        while self.send_from_stream(&mut held, &mut position)? {
            // Held first, since sending the rest may take until it too is replaced.
            let newest = self.hold();
            let Reading::Reached(end) = self.send_rest(&mut held, &position, &newest.path)? else { break };
            (held, position) = (newest, end);
        }
        Ok(())
    }

    /// Sends from the stream while that is sure to be in the held file, and from the file once the container has ended.
    /// True if there is more to follow.
    fn send_from_stream(&self, held: &mut HeldFile, position: &mut Position) -> Result<bool> {
        let stream = match self.open(true, position.time(), None) {
            Err(_) if !self.is_running()? => return self.send_rest(held, position, &self.path).map(|_| false),
            opened => opened?,
        };
        let (mut frames, mut repeats) = (Frames::default(), position.with_stamp);
        let (mut seen_alive, mut was_held_up) = (0, false);
        loop {
            self.follower.iter().for_each(Follower::renew);
            let Some(data) = gather(&stream)? else { return self.send_rest(held, position, &self.path).map(|_| false) };
            let now = host::now();
            // A file's first record is read from the file, for the exact time by which the file is known.
            let is_in_step = !was_held_up && (data.is_empty() || position.records > 0) && held.is_current();
            if !is_in_step || now > seen_alive + TRUSTED_FOR {
                match self.is_running()? {
                    true if is_in_step => seen_alive = now,
                    true => return Ok(true),
                    false => match self.send_rest(held, position, &self.path)? {
                        // The stream is all that is left.
                        Reading::Deleted if !data.is_empty() => {}
                        _ => return Ok(false),
                    },
                }
            }
            let mut chunks = Vec::new();
            frames.push(&data, |_, record| match repeats {
                0 => {
                    position.records += 1;
                    self.add(record, &mut chunks);
                }
                _ => repeats -= 1,
            });
            if !logs::send(&chunks) {
                return Ok(false);
            }
            was_held_up = host::now() > now + LONGEST_DELIVERY;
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

/// What the stream has next, which is empty if it stays idle. None at its end.
fn gather(stream: &Pipe) -> Result<Option<Vec<u8>>> {
    let has_more = |ms| wait(&[(stream, Interest::Read)], Some(ms)).is_some();
    if !has_more(IDLE_MS) {
        return Ok(Some(Vec::new()));
    }
    let Some(mut data) = stream.read()? else { return Ok(None) };
    let deadline = host::now() + LONGEST_GATHERING;
    while data.len() < 4 * BLOCK_BYTES && host::now() < deadline && has_more(PAUSE_MS) {
        let Some(more) = stream.read()? else { break };
        data.extend(more);
    }
    Ok(Some(data))
}
