//! An instance's output, on its way to the log on the shared file system and to those who are attached.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use davit_slurm_protocol::frames::Frame;
use davit_slurm_protocol::log;
use parking_lot::Mutex;

use super::pod::Pod;
use crate::container::streams::PIECE;
use crate::{failure, files};

/// Until it is flushed, a network file system may keep output from the login node.
const BETWEEN_FLUSHES: Duration = Duration::from_secs(1);
/// How many pieces may wait for someone who is attached, before they are cut off.
const ATTACH_BACKLOG: usize = 256;
const LAST_WORDS_BYTES: u64 = 1024;

pub struct Output {
    pod: Arc<Pod>,
    container: String,
    instance: u32,
    log: Mutex<LogFile>,
    attached: Mutex<Option<Vec<SyncSender<Frame>>>>,
    collectors: Mutex<Vec<JoinHandle<()>>>,
}

struct LogFile {
    file: File,
    number: u32,
    bytes: u64,
    flush_is_due: bool,
}

impl Output {
    /// Removes the logs of all instances but the one before.
    pub fn create(pod: &Arc<Pod>, container: &str, instance: u32) -> Result<Arc<Self>> {
        let dir = pod.folder.logs(container);
        files::make_private_dir(&dir)?;
        let previous = format!("{}.", instance.wrapping_sub(1));
        for name in files::names(&dir)?.into_iter().filter(|name| !name.starts_with(&previous)) {
            let _ = fs::remove_file(dir.join(name));
        }
        let file =
            files::create(&pod.folder.log_file(container, instance, 0), &[], 0o600).context("cannot make the log")?;
        let log = Mutex::new(LogFile { file, number: 0, bytes: 0, flush_is_due: false });
        let (pod, container, attached) = (pod.clone(), container.into(), Mutex::new(Some(Vec::new())));
        Ok(Arc::new(Self { pod, container, instance, log, attached, collectors: Mutex::default() }))
    }

    /// Takes in one of the instance's streams, a line at a time so that the two do not mix within lines.
    pub fn collect(self: &Arc<Self>, mut stream: File, frame: fn(Vec<u8>) -> Frame) {
        let output = self.clone();
        self.collectors.lock().push(thread::spawn(move || {
            let (mut piece, mut line) = (vec![0; PIECE], Vec::new());
            while let Ok(length @ 1..) = stream.read(&mut piece) {
                for attached in output.attached.lock().iter_mut() {
                    attached.retain(|caller| caller.try_send(frame(piece[..length].to_vec())).is_ok());
                }
                let (time, mut records) = (files::now(), Vec::new());
                for part in piece[..length].split_inclusive(|byte| *byte == b'\n') {
                    line.extend_from_slice(part);
                    if line.ends_with(b"\n") || line.len() >= log::LONGEST_TEXT {
                        log::write(&mut records, time, &std::mem::take(&mut line));
                    }
                }
                output.append(&records);
            }
            if !line.is_empty() {
                let mut records = Vec::new();
                log::write(&mut records, files::now(), &line);
                output.append(&records);
            }
        }));
    }

    /// Output that cannot be stored is dropped, since a full quota must not stall the container.
    fn append(self: &Arc<Self>, records: &[u8]) {
        if let Err(error) = self.write(records) {
            let cause = failure::describe(&error).message;
            self.pod.warn(&self.container, "LogWriteFailed", &format!("Output is being dropped: {cause}"));
        }
    }

    fn write(self: &Arc<Self>, records: &[u8]) -> Result<()> {
        let mut log = self.log.lock();
        let path = |number| self.pod.folder.log_file(&self.container, self.instance, number);
        if log.bytes >= self.pod.spec().runtime.log_bytes {
            log.file.sync_data()?;
            let _ = log.number.checked_sub(1).map(|oldest| fs::remove_file(path(oldest)));
            (log.file, log.number, log.bytes) = (files::create(&path(log.number + 1), &[], 0o600)?, log.number + 1, 0);
        }
        // A write that fails must not leave half a record.
        log.file.write_all_at(records, log.bytes).inspect_err(|_| drop(log.file.set_len(log.bytes)))?;
        log.bytes += records.len() as u64;
        if !std::mem::replace(&mut log.flush_is_due, true) {
            let output = self.clone();
            thread::spawn(move || {
                thread::sleep(BETWEEN_FLUSHES);
                output.flush();
            });
        }
        Ok(())
    }

    fn flush(&self) {
        let mut log = self.log.lock();
        log.flush_is_due = false;
        let _ = log.file.sync_data();
    }

    /// The output from now on, until the instance ends.
    pub fn attach(&self) -> mpsc::Receiver<Frame> {
        let (sender, frames) = mpsc::sync_channel(ATTACH_BACKLOG);
        self.attached.lock().iter_mut().for_each(|attached| attached.push(sender.clone()));
        frames
    }

    /// Stores the rest. A task's stray process may keep a stream open, so this does not wait for long.
    pub fn finish(&self) {
        let (collectors, began) = (std::mem::take(&mut *self.collectors.lock()), Instant::now());
        while !collectors.iter().all(JoinHandle::is_finished) && began.elapsed() < Duration::from_secs(10) {
            thread::sleep(Duration::from_millis(2));
        }
        *self.attached.lock() = None;
        self.flush();
    }

    /// The end of the log, on one line.
    pub fn last_words(&self) -> String {
        let tail = files::tail(&self.pod.folder.log_file(&self.container, self.instance, 0), LAST_WORDS_BYTES);
        let texts = tail.as_bytes().split_inclusive(|byte| *byte == b'\n').filter_map(log::read);
        texts.map(|(_, text)| String::from_utf8_lossy(text).trim().to_owned()).collect::<Vec<_>>().join(" ")
    }
}
