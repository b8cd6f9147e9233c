//! Keeps up with a run: learns from its Jobs and pods how each task stands, tells the user, and has results collected.

use std::collections::{BTreeMap, HashSet};
use std::io::{IsTerminal, stderr};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use serde::Serialize;
use serde_json::json;

use crate::attempt::{Attempt, Outcome, State};
use crate::collect::{CollectError, Collector, Order};
use crate::logs::{Format, Logs};
use crate::messages::{emit, explain, say, show_bar};
use crate::request::Request;
use crate::results::Results;
use crate::round::Round;
use crate::slim_pod::SlimPod;
use crate::submission::Submission;
use crate::summary::{Standing, Summary};
use crate::tasks::{Phase, Progress, Task};
use crate::work::Work;

const TICK: Duration = Duration::from_secs(1);
/// Pods are read this many at a time, and none is kept.
const PAGE: u32 = 200;
const MOST_NOTICES: usize = 1000;

pub struct Follower<'a> {
    submission: &'a Submission,
    request: &'a Request,
    work: Option<&'a Work>,
    rounds: Vec<Round>,
    tasks: Vec<Task>,
    /// How many of the tasks have not ended.
    unfinished: usize,
    /// Whether any task of the last round has started.
    any_ran: bool,
    logs: Option<Logs>,
    collector: Option<Collector>,
    not_collected: BTreeMap<u32, String>,
    /// Many tasks wait for the same reason, which is said once.
    said: HashSet<String>,
    progress: Progress,
}

impl<'a> Follower<'a> {
    pub fn new(
        submission: &'a Submission,
        request: &'a Request,
        work: Option<&'a Work>,
        count: u32,
        rounds: Vec<Round>,
        results: Option<Results>,
    ) -> Self {
        let mut follower = Self {
            submission,
            request,
            work,
            rounds: Vec::new(),
            tasks: vec![Task::default(); count as usize],
            unfinished: count as usize,
            any_ran: false,
            logs: None,
            collector: results.map(|results| Collector::new(submission.api(), results)),
            not_collected: BTreeMap::new(),
            said: HashSet::new(),
            progress: Progress::default(),
        };
        rounds.into_iter().for_each(|round| follower.add(round));
        // Someone who runs the rest again has seen the earlier logs.
        if work.is_none() || follower.is_under_way() {
            follower.show_logs();
        }
        follower
    }

    pub fn rounds(&self) -> &[Round] {
        &self.rounds
    }

    pub fn is_under_way(&self) -> bool {
        self.unfinished > 0 && self.rounds.last().is_some_and(|round| !round.is_over)
    }

    pub fn any_failed(&self) -> bool {
        self.tasks.iter().filter_map(|task| task.outcome.as_ref()).any(|outcome| !outcome.succeeded)
    }

    pub fn still_to_run(&self) -> Vec<u32> {
        let is_left = |task: &Task| task.result().is_none_or(|outcome| !outcome.succeeded);
        (0..).zip(&self.tasks).filter(|(_, task)| is_left(task)).map(|(number, _)| number).collect()
    }

    pub fn summary(&self, standing: Standing) -> Summary {
        Summary::new(&self.tasks, standing, self.not_collected.clone())
    }

    /// Takes on a Job that has just been made.
    pub fn begin(&mut self, round: Round) {
        let (Submission { namespace, name, .. }, job) = (self.submission, &round.job);
        if !self.rounds.is_empty() {
            say(format!("running the {} of {} tasks that have not succeeded", round.tasks.len(), self.tasks.len()));
        }
        say(format!("job {namespace}/{job} is submitted to node {}", self.request.node()));
        self.emit("submitted", json!({"name": name, "namespace": namespace, "job": job, "tasks": round.tasks.len()}));
        self.add(round);
        self.show_logs();
    }

    fn add(&mut self, round: Round) {
        for number in &round.tasks {
            if let Some(task) = self.tasks.get_mut(*number as usize) {
                self.unfinished += usize::from(task.phase == Phase::Ended);
                *task = Task::in_round(self.rounds.len());
                self.not_collected.remove(number);
            }
        }
        self.any_ran = false;
        self.rounds.push(round);
    }

    fn show_logs(&mut self) {
        let format = match self.tasks.len() {
            _ if self.request.json => Format::Json,
            1 => Format::Raw,
            _ => Format::Numbered,
        };
        let Request { no_logs, detach, cancel, .. } = self.request;
        if self.collector.is_none() && !(no_logs | detach | cancel) {
            self.logs = Some(Logs::new(self.submission.api(), format));
        }
    }

    /// Learns what happened while nobody was following.
    pub async fn catch_up(&mut self) -> Result<()> {
        for round in 0..self.rounds.len() {
            self.read_round(round).await?;
        }
        Ok(())
    }

    /// The Job was read before its pods are, so a task that it has counted either has its pod or has lost it.
    async fn read_round(&mut self, round: usize) -> Result<()> {
        let mut page = ListParams::default().labels(&self.rounds[round].pod_selector()).limit(PAGE);
        loop {
            let pods = self.submission.api::<SlimPod>().list(&page).await;
            let pods = pods.map_err(|error| anyhow!("cannot list the run's pods: {}", explain(&error)))?;
            for attempt in pods.iter().filter_map(|pod| Attempt::of(pod, false)) {
                self.observe(round, &attempt);
            }
            page.continue_token = pods.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                break;
            }
        }
        for (number, succeeded) in self.rounds[round].verdicts().collect::<Vec<_>>() {
            self.any_ran |= succeeded && round + 1 == self.rounds.len();
            if self.task(round, number).is_some_and(|task| task.settle(succeeded)) {
                self.on_end(number);
            }
        }
        Ok(())
    }

    fn task(&mut self, round: usize, number: u32) -> Option<&mut Task> {
        self.tasks.get_mut(number as usize).filter(|task| task.round == round)
    }

    pub async fn until_over(&mut self) -> Result<()> {
        let Some(round) = self.rounds.len().checked_sub(1) else { return Ok(()) };
        let selector = watcher::Config::default().labels(&self.rounds[round].pod_selector()).page_size(PAGE);
        let mut events = pin!(watcher(self.submission.api::<SlimPod>(), selector).default_backoff());
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while self.is_under_way() {
            tokio::select! {
                Some(event) = events.next() => match event {
                    Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => self.on_pod(round, &pod, false)?,
                    Ok(watcher::Event::Delete(pod)) => self.on_pod(round, &pod, true)?,
                    Ok(_) => {}
                    Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 403 => {
                        bail!("cannot follow the Job: {}", status.message)
                    }
                    Err(error) => self.say_once(format!("cannot follow the Job just now, and will try again: {error}")),
                },
                Some((number, outcome)) = next_result(&mut self.collector) => self.on_collected(number, outcome),
                _ = ticks.tick() => self.tick(round).await?,
            }
        }
        Ok(())
    }

    fn on_pod(&mut self, round: usize, pod: &SlimPod, is_gone: bool) -> Result<()> {
        let Some(attempt) = Attempt::of(pod, is_gone) else { return Ok(()) };
        // The tasks are alike, so what stops the first from starting will stop them all.
        if let Some(why) = attempt.obstacle().filter(|_| !self.any_ran && self.work.is_some()) {
            bail!("the command cannot start: {why}");
        }
        self.observe(round, &attempt);
        Ok(())
    }

    fn observe(&mut self, round: usize, attempt: &Attempt) {
        let Round { tasks, retries, record, .. } = &self.rounds[round];
        let (Some(&number), retries, has_outputs) = (tasks.get(attempt.index), *retries, record.has_outputs) else {
            return;
        };
        let Some(task) = self.task(round, number) else { return };
        let (is_news, has_ended) = (task.observe(attempt, retries), task.phase == Phase::Ended);
        self.any_ran |= attempt.has_log() && round + 1 == self.rounds.len();
        if let Some(logs) = self.logs.as_mut().filter(|_| !has_outputs) {
            if attempt.has_log() {
                logs.start(number, &attempt.pod);
            }
            if matches!(attempt.state, State::Ended(_)) {
                logs.pod_ended(&attempt.pod);
            }
        }
        match &attempt.state {
            State::Waiting(Some(why)) | State::Stuck(why) => self.say_once(format!("waiting: {why}")),
            State::Ended(_) if is_news && has_ended => self.on_end(number),
            State::Ended(outcome) if is_news && !self.rounds[round].is_over => {
                if attempt.is_disrupted {
                    say(format!("task {number} was interrupted, and runs again without using a retry ({outcome})"));
                } else if !attempt.is_deleted {
                    say(format!("task {number} {outcome}; retry {} of {retries} follows", attempt.failures + 1));
                }
            }
            _ => {}
        }
    }

    fn on_end(&mut self, number: u32) {
        self.unfinished -= 1;
        if self.collector.is_some() { self.collect(number) } else { self.announce(number) }
    }

    fn collect(&mut self, number: u32) {
        let task = &self.tasks[number as usize];
        let (Some(collector), Some(outcome)) = (&mut self.collector, task.outcome.clone()) else { return };
        let Round { job, record, .. } = &self.rounds[task.round];
        let boundary = record.has_outputs.then(|| record.boundary());
        collector.start(Order { task: number, job: job.clone(), pod: task.pod.clone(), outcome, boundary });
        self.not_collected.entry(number).or_insert_with(|| "interrupted".into());
    }

    fn on_collected(&mut self, number: u32, outcome: Result<Outcome, CollectError>) {
        self.tasks[number as usize].outcome = Some(match outcome {
            Ok(outcome) => outcome,
            Err(CollectError::Lost(why)) => Outcome::lost(why),
            Err(error) => {
                self.say_once(format!("a result is not collected: {error}"));
                self.not_collected.insert(number, error.to_string());
                return;
            }
        });
        self.not_collected.remove(&number);
        self.announce(number);
    }

    fn announce(&self, number: u32) {
        let Some(outcome) = &self.tasks[number as usize].outcome else { return };
        if !outcome.succeeded {
            let command = self.work.and_then(|work| work.command(number));
            let place = command.map(|command| format!(" (line {})", command.line)).unwrap_or_default();
            say(format!("task {number}{place} {outcome}"));
        }
        let Outcome { succeeded, exit_code, reason } = outcome;
        self.emit("task", json!({"task": number, "succeeded": succeeded, "exitCode": exit_code, "reason": reason}));
    }

    /// Shows progress, and looks for what no pod would tell. The watch reports a cluster that cannot be reached.
    async fn tick(&mut self, round: usize) -> Result<()> {
        if self.show_progress() {
            return Ok(());
        }
        let (submission, known) = (self.submission, &self.rounds[round]);
        let Ok(job) = submission.api::<Job>().get_opt(&known.job).await else { return Ok(()) };
        let job = job.filter(|job| job.metadata.uid.as_ref() == Some(&known.uid));
        let now = Round::of(job.context("someone else deleted the Job")?)?;
        if now.is_over {
            // A pod that went while the watch was down would otherwise be awaited for ever.
            self.rounds[round] = now;
            self.rounds[round].is_over = self.read_round(round).await.is_ok();
        } else if !now.has_active_pods {
            let about_job = ListParams::default().fields(&format!("involvedObject.uid={},type=Warning", now.uid));
            let events = submission.api::<Event>().list(&about_job).await;
            if let Some(message) = events.ok().and_then(|events| events.items.into_iter().next()?.message) {
                self.say_once(format!("waiting: {message}"));
            }
        }
        Ok(())
    }

    /// True if there was any.
    fn show_progress(&mut self) -> bool {
        let progress = Progress::of(&self.tasks);
        let is_news = progress != self.progress;
        // A lone task's log is not split into lines, so a bar would overwrite it.
        if self.tasks.len() > 1 && stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
        {
            show_bar(&progress.bar());
        } else if is_news {
            say(&progress);
        }
        if is_news {
            self.emit("progress", &progress);
        }
        self.progress = progress;
        is_news
    }

    /// Waits for the logs and results of the tasks that have ended.
    pub async fn finish(&mut self) {
        if let Some(logs) = &mut self.logs {
            logs.finish().await;
        }
        self.await_results().await;
        // The node may have come back since these were given up.
        self.not_collected.keys().copied().collect::<Vec<_>>().into_iter().for_each(|number| self.collect(number));
        self.await_results().await;
    }

    async fn await_results(&mut self) {
        while let Some((number, outcome)) = next_result(&mut self.collector).await {
            self.on_collected(number, outcome);
        }
    }

    /// Gives up the unfinished tasks. With `suspend`, it stops them and takes in those that finish first.
    pub async fn stop(&mut self, suspend: bool) -> Result<()> {
        self.logs = None;
        let mut stopped = Ok(());
        if suspend && self.is_under_way() {
            let round = self.rounds.len() - 1;
            stopped = async {
                self.rounds[round] = self.submission.stop(&self.rounds[round]).await?;
                self.read_round(round).await
            }
            .await;
        }
        self.await_results().await;
        stopped
    }

    fn emit(&self, event: &str, fields: impl Serialize) {
        if self.request.json {
            let mut line = json!(fields);
            line["event"] = event.into();
            emit(&line);
        }
    }

    fn say_once(&mut self, message: String) {
        // A queue may give each task a reason of its own.
        if self.said.len() == MOST_NOTICES {
            self.said.clear();
        }
        if self.said.insert(message.clone()) {
            say(message);
        }
    }
}

async fn next_result(collector: &mut Option<Collector>) -> Option<(u32, Result<Outcome, CollectError>)> {
    collector.as_mut()?.next().await
}
