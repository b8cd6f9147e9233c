//! Calls a provider as often as one request for logs takes.

use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use davit_model::{LogChunk, LogRequest, Result, Timestamp};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::filter::LogFilter;
use super::instance::Instance;
use super::options::Options;
use super::replay::Replay;
use crate::time;

const FASTEST_POLL: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_secs(3);
/// The pauses between polls, which grow while a log stays quiet.
const POLLS: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(FASTEST_POLL).with_max_delay(SLOWEST_POLL).without_max_times();
/// How many polls in a row may fail before a follower is told.
const MAX_FAILED_POLLS: u32 = 10;

type Output = mpsc::Sender<Result<Bytes>>;

/// One instance of a container.
pub(super) trait Source: Clone {
    /// As `Backend::logs`.
    fn read(
        &self,
        request: &LogRequest,
        sink: mpsc::Sender<Vec<LogChunk>>,
    ) -> impl Future<Output = Result<Option<String>>> + Send;
    fn is_running(&self) -> bool;
}

pub(super) struct Reader<S> {
    source: S,
    finished: Option<Timestamp>,
    request: LogRequest,
    follow: bool,
    provider_follows: bool,
    provider_has_times: bool,
    replay: Replay,
    filter: LogFilter,
}

impl<S: Source> Reader<S> {
    pub(super) fn new(
        source: S,
        has: impl Fn(&str) -> bool,
        container: &str,
        instance: &Instance,
        mut options: Options,
    ) -> Self {
        let follow = options.follow && instance.running;
        let (provider_follows, provider_has_times) = (has("logs.follow"), has("logs.timestamps"));
        let polling = follow && !provider_follows;
        // Polls must all start from the same line, which a provider's tail would not.
        let tail = options.tail.take_if(|_| has("logs.tail") && !polling);
        let since = options.since.take_if(|_| has("logs.since"));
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
        Self {
            source,
            finished: instance.finished,
            request,
            follow,
            provider_follows,
            provider_has_times,
            replay: Replay::default(),
            filter: LogFilter::new(&options),
        }
    }

    pub(super) async fn run(mut self, output: &Output) -> Result<()> {
        let is_polling = self.follow && !self.provider_follows;
        let mut pauses = POLLS.build();
        // The first read is not repeated, so that its failure is the answer to the request.
        let mut retries_left = 0;
        loop {
            self.request.follow = self.follow && self.provider_follows && !self.filter.is_seeking_tail();
            // Asked before the read, so that the last read sees all that the container wrote.
            let last = !self.follow || self.request.follow || !self.source.is_running();
            let cursor = match self.read(output).await {
                Ok((cursor, fresh)) => {
                    if fresh {
                        pauses = POLLS.build();
                    }
                    retries_left = MAX_FAILED_POLLS;
                    cursor
                }
                Err(error) if is_polling && !error.is_permanent() && retries_left > 0 => {
                    retries_left -= 1;
                    let retry_after = Duration::from_millis(error.retry_after_ms.unwrap_or(0).into());
                    sleep(retry_after.max(SLOWEST_POLL)).await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            if !self.filter.release_tail() {
                self.replay = Replay::default();
                continue;
            }
            self.flush(output).await;
            if last || self.filter.is_full() {
                return Ok(());
            }
            if !self.provider_follows {
                if cursor.is_some() {
                    self.request.cursor = cursor;
                    self.replay = Replay::default();
                }
                sleep(pauses.next().unwrap_or(SLOWEST_POLL)).await;
            }
        }
    }

    /// One call to the provider. Gives its cursor, and whether anything was new.
    async fn read(&mut self, output: &Output) -> Result<(Option<String>, bool)> {
        let (source, request) = (self.source.clone(), self.request.clone());
        let (sink, mut batches) = mpsc::channel(2);
        let mut call = pin!(source.read(&request, sink));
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
                    if self.filter.is_full() {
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
        let latest = self.finished.unwrap_or_else(time::now);
        let mut fresh = false;
        for mut chunk in batch {
            let time = chunk.time.unwrap_or(latest);
            // Times that were not promised may differ from one reading to the next.
            chunk.time.take_if(|_| !(self.provider_has_times && self.request.timestamps));
            let unseen = self.replay.unseen(&chunk);
            fresh |= !unseen.is_empty();
            self.filter.push(time, unseen);
        }
        fresh
    }

    async fn flush(&mut self, output: &Output) {
        let data = self.filter.take();
        if !data.is_empty() {
            let _ = output.send(Ok(data.into())).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::Arc;

    use davit_model::{Error, ErrorKind, WorkloadId};
    use parking_lot::Mutex;

    use super::*;
    use crate::route::Query;

    /// What a call must ask for, the text that it sends, and what it returns.
    type Call = (&'static str, &'static str, Result<Option<&'static str>, ErrorKind>);

    /// The container ends just before the last call.
    #[derive(Clone)]
    struct Script(Arc<Mutex<VecDeque<Call>>>);

    impl Source for Script {
        async fn read(&self, request: &LogRequest, sink: mpsc::Sender<Vec<LogChunk>>) -> Result<Option<String>> {
            let (expected, text, result) = self.0.lock().pop_front().unwrap();
            let asked =
                [request.follow.then(|| "follow".into()), request.tail.map(|_| "tail".into()), request.cursor.clone()];
            assert_eq!(asked.into_iter().flatten().collect::<Vec<String>>().join(" "), expected);
            sink.send(vec![LogChunk { time: None, data: text.into() }]).await.unwrap();
            result.map(|cursor| cursor.map(Into::into)).map_err(|kind| Error::new(kind, "failed"))
        }

        fn is_running(&self) -> bool {
            self.0.lock().len() > 1
        }
    }

    async fn shown(features: &str, query: &str, calls: &[Call]) -> String {
        let script = Script(Arc::new(Mutex::new(calls.iter().copied().collect())));
        let workload =
            WorkloadId { uid: "u".into(), attempt: 0, namespace: "n".into(), name: "p".into(), handle: None };
        let instance = Instance { workload, number: 0, superseded: false, running: true, finished: None };
        let options = Options::parse(&Query::parse(query), 0).unwrap();
        let (output, mut pieces) = mpsc::channel(100);
        let result =
            Reader::new(script.clone(), |name| features.contains(name), "c", &instance, options).run(&output).await;
        assert!(script.0.lock().is_empty());
        let text: Vec<u8> = std::iter::from_fn(|| pieces.try_recv().ok()).flat_map(Result::unwrap).collect();
        String::from_utf8(text).unwrap() + &result.err().map(|error| error.message).unwrap_or_default()
    }

    #[tokio::test]
    async fn a_provider_that_cannot_follow_is_polled_until_the_container_has_ended() {
        let calls = [("", "a\nb\n", Ok(None)), ("", "a\nb\nc", Ok(None)), ("", "a\nb\ncd\n", Ok(None))];
        assert_eq!(shown("logs.tail", "follow=true&tailLines=1", &calls).await, "b\ncd\n");
    }

    #[tokio::test]
    async fn a_poll_that_breaks_is_repeated_from_its_cursor_and_shows_nothing_twice() {
        let calls =
            [("", "a\n", Ok(Some("2"))), ("2", "b\n", Err(ErrorKind::Unavailable)), ("2", "b\nc\n", Ok(Some("6")))];
        assert_eq!(shown("", "follow=true", &calls).await, "a\nb\nc\n");
    }

    #[tokio::test]
    async fn a_provider_that_follows_is_asked_twice_only_for_a_tail_that_it_lacks() {
        let query = "follow=true&tailLines=1";
        assert_eq!(shown("logs.follow logs.tail", query, &[("follow tail", "b\nc\n", Ok(None))]).await, "b\nc\n");
        let calls = [("", "a\nb\n", Ok(None)), ("follow", "a\nb\nc\n", Ok(None))];
        assert_eq!(shown("logs.follow", query, &calls).await, "b\nc\n");
    }

    #[tokio::test]
    async fn a_first_failure_is_not_retried() {
        assert_eq!(shown("", "follow=true", &[("", "", Err(ErrorKind::Unavailable))]).await, "failed");
    }
}
