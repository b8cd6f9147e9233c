//! Copies the tasks' logs to standard output: as they are for one task, and line by line, numbered, for several.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use tokio::io::{AsyncWriteExt, Stdout};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::bookmark::Bookmark;
use crate::messages::{explain, say};

/// Within a node's default limit on streams. Other tasks' logs wait their turn.
const MOST_STREAMS: usize = 100;
/// A longer line is broken, so that one task cannot hold up the others or fill memory.
const LONGEST_LINE: u64 = 1 << 20;
/// How long a task's end may be reported after its log has ended.
const STATUS_LAG: Duration = Duration::from_secs(5);
const TRIES_AFTER_END: u32 = 5;

pub struct Logs {
    shared: Arc<Shared>,
    readers: JoinSet<()>,
    ends: HashMap<u32, CancellationToken>,
}

struct Shared {
    pods: Api<Pod>,
    numbered: bool,
    streams: Semaphore,
    output: Mutex<Stdout>,
}

impl Logs {
    pub fn new(pods: Api<Pod>, numbered: bool) -> Self {
        let shared =
            Shared { pods, numbered, streams: Semaphore::new(MOST_STREAMS), output: Mutex::new(tokio::io::stdout()) };
        Self { shared: Arc::new(shared), readers: JoinSet::new(), ends: HashMap::new() }
    }

    pub fn start(&mut self, index: u32, pod: String) {
        self.ends.entry(index).or_insert_with(|| {
            let ended = CancellationToken::new();
            let reader =
                Reader { shared: self.shared.clone(), index, pod, ended: ended.clone(), shown: Bookmark::default() };
            self.readers.spawn(reader.run());
            ended
        });
    }

    pub fn task_ended(&self, index: u32) {
        if let Some(ended) = self.ends.get(&index) {
            ended.cancel();
        }
    }

    pub async fn finish(&mut self) {
        while self.readers.join_next().await.is_some() {}
    }
}

struct Reader {
    shared: Arc<Shared>,
    index: u32,
    pod: String,
    ended: CancellationToken,
    /// What of the log is out, and so to be skipped when it is opened again.
    shown: Bookmark,
}

impl Reader {
    /// A stream can break while its task runs on, as when the node restarts.
    async fn run(mut self) {
        let shared = self.shared.clone();
        let _permit = shared.streams.acquire().await;
        let mut tries_left = TRIES_AFTER_END;
        loop {
            let had_ended = self.ended.is_cancelled();
            match self.copy().await {
                Ok(()) if had_ended => return,
                Ok(()) if timeout(STATUS_LAG, self.ended.cancelled()).await.is_ok() && !self.has_more().await => return,
                Ok(()) => {}
                Err(why) if tries_left == 0 => {
                    return say(format!("cannot read the log of task {}: {why}", self.index));
                }
                Err(_) => {
                    tries_left -= u32::from(self.ended.is_cancelled());
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// The API server turns a broken stream into a clean end, and the task may have ended just after that.
    async fn has_more(&self) -> bool {
        let last_line = LogParams { tail_lines: Some(1), ..LogParams::default() };
        let Ok(stream) = self.shared.pods.log_stream(&self.pod, &last_line).await else { return false };
        let mut line = Vec::new();
        pin!(stream).take(LONGEST_LINE).read_to_end(&mut line).await.is_ok() && !self.shown.ends_like(&line)
    }

    async fn copy(&mut self) -> Result<(), String> {
        let (shared, follow) = (self.shared.clone(), LogParams { follow: true, ..LogParams::default() });
        let pod = self.pod.clone();
        let broken = |error: std::io::Error| error.to_string();
        if self.shown.offset > 0 {
            let so_far = shared.pods.log_stream(&pod, &LogParams::default()).await.map_err(|error| explain(&error))?;
            if !self.shown.find_in(pin!(so_far)).await.map_err(broken)? {
                say(format!(
                    "the log of task {} was rotated while it could not be read; lines may be missing",
                    self.index
                ));
            }
        }
        let mut stream = pin!(shared.pods.log_stream(&pod, &follow).await.map_err(|error| explain(&error))?);
        futures::io::copy(stream.as_mut().take(self.shown.offset), &mut futures::io::sink()).await.map_err(broken)?;
        loop {
            let mut piece = Vec::new();
            if shared.numbered {
                stream.as_mut().take(LONGEST_LINE).read_until(b'\n', &mut piece).await.map_err(broken)?;
            } else {
                piece.extend(stream.fill_buf().await.map_err(broken)?);
                stream.consume_unpin(piece.len());
            }
            if piece.is_empty() {
                return Ok(());
            }
            self.shown.advance(&piece);
            if shared.numbered {
                let (prefix, line) = (format!("[{}] ", self.index), piece.strip_suffix(b"\n").unwrap_or(&piece));
                piece = [prefix.as_bytes(), line, b"\n"].concat();
            }
            // A reader that has left, such as `head`, is no reason to stop the tasks.
            let mut output = shared.output.lock().await;
            if output.write_all(&piece).await.is_ok() {
                let _ = output.flush().await;
            }
        }
    }
}
