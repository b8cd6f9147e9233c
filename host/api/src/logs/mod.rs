//! `/containerLogs`. The provider does what its `logs.*` features say, and the rest is done here.

mod instance;
mod options;
mod replay;
mod shape;

use std::time::Duration;

use bytes::Bytes;
use davit_model::{LogChunk, LogRequest, ProviderInfo};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::node::{self, Node};
use crate::reply::{self, Failure, Reply};
use crate::route::{PodPath, Query};
use crate::time;
use instance::Instance;
use options::Options;
use replay::Replay;
use shape::Shaper;

/// How long a follower's headers wait, so that an early failure can still be an HTTP error.
const HOLD_HEADERS: Duration = Duration::from_secs(1);
const FASTEST_POLL: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_secs(3);
/// How many polls in a row may fail before a follower is told.
const FAILED_POLLS: u32 = 10;

type Output = mpsc::Sender<davit_model::Result<Bytes>>;

pub(crate) async fn serve(node: &Node, path: PodPath<'_>, container: &str, query: &Query) -> Reply {
    let options = Options::parse(query, time::now())?;
    let entry = node.find(path).ok_or_else(|| Failure::not_found(format!("pod {:?} does not exist", path.name)))?;
    let instance = instance::choose(&entry, container, options.previous)?;
    let provider = node.require("logs", |has| has.logs)?;

    let patience = if options.follow { HOLD_HEADERS } else { Duration::MAX };
    let (output, mut pieces) = mpsc::channel(2);
    let reader = Reader::new(node.clone(), &provider, container, instance, options);
    node.spawn(async move {
        tokio::select! {
            () = output.closed() => {}
            result = reader.run(&output) => {
                if let Err(error) = result {
                    let _ = output.send(Err(error)).await;
                }
            }
        }
    });

    let first = timeout(patience, pieces.recv()).await.ok().flatten().transpose()?;
    // The API server turns a broken body into a clean end, so a late failure has to be told in words.
    let told = |error: davit_model::Error| format!("\nfailed to read the log: {}\n", error.message).into();
    let rest = stream::poll_fn(move |context| pieces.poll_recv(context)).map(move |piece| piece.unwrap_or_else(told));
    let body = StreamBody::new(stream::iter(first).chain(rest).map(|data| Ok(Frame::data(data))));
    Ok(reply::typed(reply::TEXT, body.boxed_unsync()))
}

struct Reader {
    node: Node,
    instance: Instance,
    request: LogRequest,
    follow: bool,
    provider_follows: bool,
    provider_has_times: bool,
    replay: Replay,
    shaper: Shaper,
}

impl Reader {
    fn new(node: Node, provider: &ProviderInfo, container: &str, instance: Instance, mut options: Options) -> Self {
        let follow = options.follow && instance.running;
        let (provider_follows, provider_has_times) =
            (provider.declares("logs.follow"), provider.declares("logs.timestamps"));
        let polling = follow && !provider_follows;
        // Polls must all start from the same line, which a provider's tail would not.
        let tail = options.tail.take_if(|_| provider.declares("logs.tail") && !polling);
        let since = options.since.take_if(|_| provider.declares("logs.since"));
        let request = LogRequest {
            container: container.into(),
            instance: instance.number,
            previous: instance.superseded,
            timestamps: options.timestamps || options.since.is_some() || (polling && provider_has_times),
            follow: false,
            tail: tail.map(|lines| lines.try_into().unwrap_or(u32::MAX)),
            since,
            cursor: None,
        };
        let (replay, shaper) = (Replay::default(), Shaper::new(&options));
        Self { node, instance, request, follow, provider_follows, provider_has_times, replay, shaper }
    }

    async fn run(mut self, output: &Output) -> davit_model::Result<()> {
        let (mut pause, mut failures) = (FASTEST_POLL, FAILED_POLLS);
        loop {
            self.request.follow = self.follow && self.provider_follows && !self.shaper.is_seeking_tail();
            // Asked before the read, so that the last read sees all that the container wrote.
            let last = !self.follow || self.request.follow || !self.still_running();
            let cursor = match self.read(output).await {
                Ok((cursor, fresh)) => {
                    (pause, failures) = (if fresh { FASTEST_POLL } else { (pause * 2).min(SLOWEST_POLL) }, 0);
                    cursor
                }
                Err(error)
                    if self.follow && !self.provider_follows && !error.is_permanent() && failures < FAILED_POLLS =>
                {
                    failures += 1;
                    sleep(Duration::from_millis(error.retry_after_ms.unwrap_or(0).into()).max(SLOWEST_POLL)).await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            if !self.shaper.release_tail() {
                self.replay = Replay::default();
                continue;
            }
            self.flush(output).await;
            if last || self.shaper.is_full() {
                return Ok(());
            }
            if !self.provider_follows {
                if cursor.is_some() {
                    (self.request.cursor, self.replay) = (cursor, Replay::default());
                }
                sleep(pause).await;
            }
        }
    }

    fn still_running(&self) -> bool {
        self.node.pods.by_uid(&self.instance.workload.uid).is_some_and(|entry| {
            entry.workload.as_ref().is_some_and(|id| id.attempt == self.instance.workload.attempt)
                && node::running_instance(&entry, &self.request.container) == Some(self.instance.number)
        })
    }

    /// One call to the provider. Gives its cursor, and whether anything was new.
    async fn read(&mut self, output: &Output) -> davit_model::Result<(Option<String>, bool)> {
        let (backend, id, request) = (self.node.backend.clone(), self.instance.workload.clone(), self.request.clone());
        let (sink, mut batches) = mpsc::channel(2);
        let mut call = backend.logs(&id, &request, sink);
        let (mut result, mut fresh) = (None, false);
        self.replay.rewind();
        loop {
            tokio::select! {
                ended = &mut call, if result.is_none() => {
                    result = Some(ended);
                    batches.close();
                }
                Some(batch) = batches.recv() => {
                    fresh |= self.take_in(batch);
                    self.flush(output).await;
                    if self.shaper.is_full() {
                        return Ok((None, fresh));
                    }
                }
                else => break,
            }
        }
        let cursor = result.transpose()?.flatten();
        self.replay.settle();
        Ok((cursor, fresh))
    }

    fn take_in(&mut self, batch: Vec<LogChunk>) -> bool {
        // The best that is known of a line with no time.
        let latest = self.instance.finished.unwrap_or_else(time::now);
        let mut fresh = false;
        for mut chunk in batch {
            let time = chunk.time.unwrap_or(latest);
            // Times that were not promised may differ from one reading to the next.
            chunk.time.take_if(|_| !(self.provider_has_times && self.request.timestamps));
            let unseen = self.replay.unseen(&chunk);
            fresh |= !unseen.is_empty();
            self.shaper.push(time, unseen);
        }
        fresh
    }

    async fn flush(&mut self, output: &Output) {
        let data = self.shaper.take();
        if !data.is_empty() {
            let _ = output.send(Ok(data.into())).await;
        }
    }
}
