//! Copies the tasks' logs to standard output: as they are for one task, numbered for several, or as JSON.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::bookmark::Bookmark;
use crate::messages::{explain, print, say};

/// Within a node's default limit on streams. Other tasks' logs wait their turn.
const MOST_STREAMS: usize = 100;
/// A longer line is broken, so that one task cannot hold up the others or fill memory.
const LONGEST_LINE: u64 = 1 << 20;
/// How long a task's end may be reported after its log has ended.
const STATUS_LAG: Duration = Duration::from_secs(5);
const TRIES_AFTER_END: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Raw,
    Numbered,
    Json,
}

pub struct Logs {
    shared: Arc<Shared>,
    readers: JoinSet<()>,
    /// Each pod whose log was started, and until it has ended the means to say so.
    ends: HashMap<String, Option<CancellationToken>>,
}

struct Shared {
    pods: Api<Pod>,
    format: Format,
    streams: Semaphore,
}

impl Logs {
    pub fn new(pods: Api<Pod>, format: Format) -> Self {
        let shared = Shared { pods, format, streams: Semaphore::new(MOST_STREAMS) };
        Self { shared: Arc::new(shared), readers: JoinSet::new(), ends: HashMap::new() }
    }

    pub fn start(&mut self, index: u32, pod: &str) {
        while self.readers.try_join_next().is_some() {}
        self.ends.entry(pod.into()).or_insert_with(|| {
            let (shared, ended) = (self.shared.clone(), CancellationToken::new());
            let reader = Reader {
                shared: shared.clone(),
                index,
                pod: pod.into(),
                ended: ended.clone(),
                shown: Bookmark::default(),
            };
            self.readers.spawn(async move {
                let _permit = shared.streams.acquire().await;
                // Boxed, so that the thousands that may wait their turn stay small.
                Box::pin(reader.run()).await;
            });
            Some(ended)
        });
    }

    pub fn pod_ended(&mut self, pod: &str) {
        if let Some(ended) = self.ends.get_mut(pod).and_then(Option::take) {
            ended.cancel();
        }
    }

    /// Takes every pod to have ended, and waits until its log is out.
    pub async fn finish(&mut self) {
        self.ends.values_mut().filter_map(Option::take).for_each(|ended| ended.cancel());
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
            if shared.format != Format::Raw {
                stream.as_mut().take(LONGEST_LINE).read_until(b'\n', &mut piece).await.map_err(broken)?;
            } else {
                piece.extend(stream.fill_buf().await.map_err(broken)?);
                stream.consume_unpin(piece.len());
            }
            if piece.is_empty() {
                return Ok(());
            }
            self.shown.advance(&piece);
            let line = piece.strip_suffix(b"\n").unwrap_or(&piece);
            let piece = match shared.format {
                Format::Raw => piece,
                Format::Numbered => [format!("[{}] ", self.index).as_bytes(), line, b"\n"].concat(),
                Format::Json => {
                    let event = json!({"event": "log", "task": self.index, "text": String::from_utf8_lossy(line)});
                    format!("{event}\n").into()
                }
            };
            let _ = spawn_blocking(move || print(&piece)).await;
        }
    }
}
