//! Fetches each ended task's log, takes its files out of it, and stores both.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};

use crate::archive::{self, UnpackError};
use crate::attempt::Outcome;
use crate::bookmark::FAILURE;
use crate::messages::{explain, say};
use crate::results::{Draft, Results};

/// A Slurm site has about six SSH sessions for everything.
const AT_ONCE: usize = 3;
/// How long the node may fail to give any log, as while Davit restarts.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(60);
const LONGEST_LINE: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum CollectError {
    /// Only running the task again would give the result.
    #[error("{0}")]
    Lost(String),
    /// This and the next leave the result in the cluster, to be fetched later.
    #[error("cannot read the log: {0}")]
    Unreachable(String),
    #[error("cannot write to --results: {0}")]
    Disk(#[from] io::Error),
}

#[derive(Clone)]
pub struct Order {
    pub task: u32,
    pub job: String,
    pub pod: Option<String>,
    pub outcome: Outcome,
    /// The line around the files, if the task sends any.
    pub boundary: Option<String>,
}

pub struct Collector {
    shared: Arc<Shared>,
    fetches: JoinSet<(u32, Result<Outcome, CollectError>)>,
}

struct Shared {
    pods: Api<Pod>,
    results: Results,
    turns: Semaphore,
    failing_since: Mutex<Option<Instant>>,
}

impl Collector {
    pub fn new(pods: Api<Pod>, results: Results) -> Self {
        let shared = Shared { pods, results, turns: Semaphore::new(AT_ONCE), failing_since: Mutex::new(None) };
        Self { shared: Arc::new(shared), fetches: JoinSet::new() }
    }

    pub fn start(&mut self, order: Order) {
        let shared = self.shared.clone();
        self.fetches.spawn(async move {
            let _turn = shared.turns.acquire().await;
            // Boxed, so that the thousands that may wait their turn stay small.
            (order.task, Box::pin(shared.collect(&order)).await)
        });
    }

    /// A task and its stored outcome, or None if none is being collected.
    pub async fn next(&mut self) -> Option<(u32, Result<Outcome, CollectError>)> {
        loop {
            if let Ok(done) = self.fetches.join_next().await? {
                return Some(done);
            }
        }
    }
}

/// One reading of a log.
struct Reading {
    draft: Draft,
    length: u64,
    /// How often the boundary came: twice if the files are all there.
    boundaries: u32,
    is_garbled: bool,
}

impl Shared {
    async fn collect(self: &Arc<Self>, order: &Order) -> Result<Outcome, CollectError> {
        if let Some(outcome) = self.results.stored(order.task, &order.job) {
            return Ok(outcome);
        }
        let mut last_length = None;
        loop {
            match self.read(order).await {
                // A broken stream looks like a clean end, so a log with no closing line must be the same twice.
                Ok(reading)
                    if reading.boundaries < 2 && last_length.replace(reading.length) != Some(reading.length) => {}
                Ok(reading) => {
                    *self.failing_since.lock() = None;
                    let (shared, order) = (self.clone(), order.clone());
                    return spawn_blocking(move || shared.store(reading, order)).await.map_err(io::Error::other)?;
                }
                Err(CollectError::Unreachable(_)) if self.is_patient() => sleep(PAUSE).await,
                Err(error) => return Err(error),
            }
        }
    }

    fn is_patient(&self) -> bool {
        self.failing_since.lock().get_or_insert_with(Instant::now).elapsed() < PATIENCE
    }

    async fn read(&self, order: &Order) -> Result<Reading, CollectError> {
        let draft = self.results.draft()?;
        let mut raw = tokio::fs::File::create(draft.scratch("raw")).await?;
        let had_log = match order.pod.as_deref().filter(|_| order.outcome.exit_code.is_some()) {
            Some(pod) => self.download(pod, &mut raw).await?,
            None => false,
        };
        if !had_log && order.outcome.succeeded {
            return Err(CollectError::Lost("its pod went before its result was collected".into()));
        }
        let boundary = order.boundary.clone();
        spawn_blocking(move || separate(draft, boundary.as_deref())).await.map_err(io::Error::other)?
    }

    /// False if there is no log any more.
    async fn download(&self, pod: &str, file: &mut tokio::fs::File) -> Result<bool, CollectError> {
        let silent = |_| CollectError::Unreachable("the node does not answer".into());
        let stream = match timeout(SILENCE, self.pods.log_stream(pod, &LogParams::default())).await.map_err(silent)? {
            Ok(stream) => stream,
            // A node that is starting may also answer so, for a pod that it has yet to find.
            Err(kube::Error::Api(status)) if status.code == 404 && matches!(self.pods.get_opt(pod).await, Ok(None)) => {
                return Ok(false);
            }
            Err(error) => return Err(CollectError::Unreachable(explain(&error))),
        };
        let mut stream = pin!(stream);
        loop {
            let piece = timeout(SILENCE, stream.fill_buf()).await.map_err(silent)?;
            let piece = piece.map_err(|error| CollectError::Unreachable(error.to_string()))?;
            let length = piece.len();
            if length == 0 {
                file.flush().await?;
                return Ok(true);
            }
            file.write_all(piece).await?;
            stream.consume_unpin(length);
        }
    }

    fn store(&self, reading: Reading, order: Order) -> Result<Outcome, CollectError> {
        let (draft, files) = (&reading.draft, reading.draft.result().join("files"));
        let unpacked = match reading.boundaries {
            // Stray lines were left out, and the archive's checksum tells whether that was all the harm.
            2 => archive::unpack(&draft.scratch("archive"), &files).map_err(|error| match error {
                UnpackError::Bad(_) if reading.is_garbled => {
                    UnpackError::Bad("other output is mixed with its files; end its background processes".into())
                }
                error => error,
            }),
            _ => Err(UnpackError::Bad("its files are not in its log, which may have outgrown the node's limit".into())),
        };
        match unpacked {
            _ if order.boundary.is_none() => {}
            Ok(0) if order.outcome.succeeded => say(format!("task {} made no file that matches --output", order.task)),
            Ok(_) => {}
            Err(UnpackError::Disk(error)) => return Err(error.into()),
            Err(UnpackError::Bad(why)) if order.outcome.succeeded => return Err(CollectError::Lost(why)),
            // A task that was killed sends no files, and its log is still wanted.
            Err(UnpackError::Bad(_)) if files.exists() => std::fs::remove_dir_all(&files)?,
            Err(UnpackError::Bad(_)) => {}
        }
        self.results.commit(reading.draft, order.task, &order.job, &order.outcome)?;
        Ok(order.outcome)
    }
}

/// Splits what was downloaded into the task's own log and the archive, which is in base64 between two boundaries.
fn separate(draft: Draft, boundary: Option<&str>) -> Result<Reading, CollectError> {
    let mut raw = BufReader::new(File::open(draft.scratch("raw"))?);
    let mut log = BufWriter::new(File::create(draft.result().join("log"))?);
    let mut archive = BufWriter::new(File::create(draft.scratch("archive"))?);
    let mut reading = Reading { draft, length: 0, boundaries: 0, is_garbled: false };
    // The newline before a boundary is the launcher's, so each is held back until the next line is known.
    let (mut line, mut held, mut failure) = (Vec::new(), &b""[..], None);
    while raw.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        reading.length += line.len() as u64;
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        failure = text.strip_prefix(&FAILURE[1..]).map(|why| String::from_utf8_lossy(why).into_owned());
        if reading.boundaries < 2 && boundary.map(str::as_bytes) == Some(text) {
            reading.boundaries += 1;
            held = b"";
        } else if reading.boundaries == 1 {
            match BASE64_STANDARD.decode(text) {
                Ok(bytes) => archive.write_all(&bytes)?,
                Err(_) => {
                    reading.is_garbled = true;
                    log.write_all(&line)?;
                }
            }
        } else {
            log.write_all(held)?;
            log.write_all(text)?;
            held = if text.len() < line.len() { b"\n" } else { b"" };
        }
        line.clear();
    }
    if let Some(why) = failure {
        return Err(CollectError::Unreachable(why));
    }
    log.write_all(held)?;
    log.flush()?;
    log.get_ref().sync_all()?;
    archive.flush()?;
    Ok(reading)
}
