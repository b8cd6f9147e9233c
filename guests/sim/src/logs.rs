//! Scripted logs. Line `n` is written `n` intervals after the start, so any part of the log can be computed.

use std::collections::BTreeMap;
use std::ops::Range;

use davit_sdk::*;
use serde::Deserialize;

use crate::Sim;
use crate::pod::Pod;
use crate::script::{ContainerScript, Millis};

/// How often a follower looks for a signal that ended its container, and how long that news is kept.
const LOOK_MS: u32 = 250;
const NEWS_LIFETIME_MS: u32 = 5_000;

impl Logs for Sim {
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        let pod = Pod::require(&id)?;
        let missing = || Error::invalid(format!("that instance of container {} has no log", request.container));
        let run = pod.run(&request.container).ok_or_else(missing)?;
        let (start, mut end) = match run.instance.checked_sub(request.instance) {
            Some(0) => (run.start, run.end()),
            Some(1) => run.previous.ok_or_else(missing)?,
            _ => return Err(missing()),
        };
        let log = Log::new(script(&id, &request.container)?, &request.container, start);

        let since = request.since.map(|time| time.saturating_sub(pod.timestamp(0)).div_ceil(time::MILLISECOND));
        let mut next = log.first_wanted(pod.now().min(end), request.tail, since);
        loop {
            let now = pod.now();
            let written = log.written_by(now.min(end));
            if !log.send(&pod, next..written) || !request.follow || end <= now || Pod::find(&id).is_none() {
                return Ok(None);
            }
            next = next.max(written);
            let pause = (end - now).min(log.time_of(written).checked_sub(now).filter(|ms| *ms > 0).unwrap_or(end));
            host::sleep(pause.min(LOOK_MS.into()) as u32);
            end = end.min(announced_end(&id, &request).unwrap_or(end));
        }
    }
}

/// A follower holds the handle as it was when its call began, so it hears of a signal through the cache.
pub fn announce_ends(id: &WorkloadId, pod: &Pod) {
    for run in &pod.runs {
        host::cache_set(&end_key(id, &run.name, run.instance), &run.end().to_le_bytes(), NEWS_LIFETIME_MS);
    }
}

fn announced_end(id: &WorkloadId, request: &LogRequest) -> Option<Millis> {
    let bytes = host::cache_get(&end_key(id, &request.container, request.instance))?;
    Some(Millis::from_le_bytes(bytes.try_into().ok()?))
}

fn end_key(id: &WorkloadId, container: &str, instance: u32) -> String {
    format!("end/{}/{container}/{instance}", id.uid)
}

/// The log's text is too large for the handle, so it is read from the pod.
fn script(id: &WorkloadId, container: &str) -> Result<ContainerScript> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Manifest {
        metadata: Metadata,
        spec: Spec,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Metadata {
        annotations: BTreeMap<String, String>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Spec {
        containers: Vec<Named>,
    }
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }

    let pod: Manifest = host::pod(&id.uid).unwrap_or_default();
    let is_app = pod.spec.containers.iter().any(|app| app.name == container);
    ContainerScript::read(&pairs(pod.metadata.annotations), container, is_app)
}

struct Log {
    lines: Vec<String>,
    start: Millis,
    interval: Millis,
    /// How many lines it would reach if the container never ended.
    length: u64,
}

impl Log {
    fn new(script: ContainerScript, container: &str, start: Millis) -> Self {
        let text = script.logs.unwrap_or_else(|| format!("simulated container {container} started"));
        let lines: Vec<_> = text.lines().map(|line| format!("{line}\n")).collect();
        let repeats = script.log_repeat && !lines.is_empty();
        let interval = if repeats && script.log_interval == 0 { 1_000 } else { script.log_interval };
        Self { length: if repeats { u64::MAX } else { lines.len() as u64 }, lines, start, interval }
    }

    fn time_of(&self, line: u64) -> Millis {
        self.start.saturating_add(line.saturating_mul(self.interval))
    }

    fn written_by(&self, time: Millis) -> u64 {
        let Some(elapsed) = time.checked_sub(self.start) else { return 0 };
        elapsed.checked_div(self.interval).map_or(self.length, |ticks| self.length.min(ticks.saturating_add(1)))
    }

    fn first_wanted(&self, now: Millis, tail: Option<u32>, since: Option<Millis>) -> u64 {
        let before_tail = tail.map_or(0, |tail| self.written_by(now).saturating_sub(tail.into()));
        let before_since = since.and_then(|since| since.checked_sub(1)).map_or(0, |time| self.written_by(time));
        before_tail.max(before_since)
    }

    fn chunk(&self, pod: &Pod, line: u64) -> LogChunk {
        let text = &self.lines[(line % self.lines.len() as u64) as usize];
        LogChunk { time: Some(pod.timestamp(self.time_of(line))), data: text.clone().into_bytes() }
    }

    /// False if the reader has gone.
    fn send(&self, pod: &Pod, lines: Range<u64>) -> bool {
        const BATCH: u64 = 64;
        lines.clone().step_by(BATCH as usize).all(|first| {
            let batch: Vec<_> = (first..lines.end.min(first + BATCH)).map(|line| self.chunk(pod, line)).collect();
            davit_sdk::logs::send(&batch)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(log_interval: Millis, log_repeat: bool) -> Log {
        let script = ContainerScript { logs: Some("a\r\nb\nc".into()), log_interval, log_repeat, ..Default::default() };
        Log::new(script, "main", 100)
    }

    #[test]
    fn lines_appear_one_interval_apart() {
        assert_eq!(log(10, false).lines, ["a\n", "b\n", "c\n"]);
        assert_eq!([99, 100, 119, 500].map(|time| log(10, false).written_by(time)), [0, 1, 2, 3]);
        assert_eq!(log(0, false).written_by(100), 3);
        assert_eq!(log(10, true).written_by(500), 41);
    }

    #[test]
    fn tail_and_since_choose_the_first_line() {
        let log = log(10, true);
        assert_eq!(log.first_wanted(500, Some(2), None), 39);
        assert_eq!(log.first_wanted(500, Some(99), Some(120)), 2);
        assert_eq!(log.first_wanted(500, None, Some(121)), 3);
        assert_eq!(log.first_wanted(500, None, Some(0)), 0);
    }
}
