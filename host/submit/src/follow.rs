//! Stays with a Job until every task has ended and its log is out.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};

use crate::logs::Logs;
use crate::messages::say;
use crate::submission::Submission;
use crate::tasks::{TaskState, Tasks, index_of};

const TICK: Duration = Duration::from_secs(1);

pub async fn until_done(submission: &Submission, count: u32) -> Result<u8> {
    let mut follower = Follower {
        submission,
        count,
        tasks: Tasks::new(count),
        logs: Logs::new(submission.api(), count > 1),
        said: HashSet::new(),
        progress: String::new(),
    };
    let status = follower.follow().await;
    if status.is_ok() {
        follower.logs.finish().await;
        say(follower.tasks.progress());
    }
    status
}

struct Follower<'a> {
    submission: &'a Submission,
    count: u32,
    tasks: Tasks,
    logs: Logs,
    /// Many tasks wait for the same reason, which is said once.
    said: HashSet<String>,
    progress: String,
}

impl Follower<'_> {
    async fn follow(&mut self) -> Result<u8> {
        let selector = watcher::Config::default().labels(&self.submission.pod_selector());
        let mut events = pin!(watcher(self.submission.api::<Pod>(), selector).default_backoff());
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(event) = events.next() => match event {
                    Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => self.on_pod(&pod, false)?,
                    Ok(watcher::Event::Delete(pod)) => self.on_pod(&pod, true)?,
                    Ok(_) => {}
                    Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 403 => {
                        bail!("cannot follow the Job: {}", status.message)
                    }
                    Err(error) => self.say_once(format!("cannot follow the Job just now, and will try again: {error}")),
                },
                _ = ticks.tick() => self.tick().await?,
            }
            if let Some(status) = self.tasks.status() {
                return Ok(status);
            }
        }
    }

    fn on_pod(&mut self, pod: &Pod, is_gone: bool) -> Result<()> {
        let Some(index) = index_of(pod) else { return Ok(()) };
        let state = match TaskState::of(pod) {
            state if is_gone && !state.has_ended() => TaskState::Lost("its pod was deleted".into()),
            state => state,
        };
        if !self.tasks.set(index, &state) {
            return Ok(());
        }
        // The tasks are alike, so what stops the first from starting will stop them all.
        let was_refused = pod.status.as_ref().is_some_and(|status| status.reason.is_some());
        match &state {
            TaskState::Stuck(why) if !self.tasks.any_ran() => bail!("the command cannot start: {why}"),
            TaskState::Lost(why) if was_refused && !self.tasks.any_ran() => {
                bail!("the command cannot start: {why}")
            }
            _ => {}
        }
        if state.has_log() {
            self.logs.start(index, pod.name_any());
        }
        self.report(index, &state);
        Ok(())
    }

    fn report(&mut self, index: u32, state: &TaskState) {
        if state.has_ended() {
            self.logs.task_ended(index);
        }
        if let Some(message) = state.announcement(index) {
            self.say_once(message);
        }
    }

    /// Shows progress, and looks for what no pod would tell. The watch reports a cluster that cannot be reached.
    async fn tick(&mut self) -> Result<()> {
        let progress = self.tasks.progress();
        if progress != self.progress {
            say(&progress);
            self.progress = progress;
            return Ok(());
        }
        let submission = self.submission;
        let Ok(job) = submission.api::<Job>().get_opt(&submission.name).await else { return Ok(()) };
        let Some(job) = job else { bail!("someone else deleted the Job") };
        let status = job.status.unwrap_or_default();
        let mut true_conditions = status.conditions.iter().flatten().filter(|condition| condition.status == "True");
        if true_conditions.any(|condition| matches!(condition.type_.as_str(), "Complete" | "Failed")) {
            return self.account_for_missing_pods().await;
        }
        if status.active.unwrap_or(0) == 0 {
            let about_job =
                ListParams::default().fields(&format!("involvedObject.name={},type=Warning", submission.name));
            let events = submission.api::<Event>().list(&about_job).await;
            if let Some(message) = events.ok().and_then(|events| events.items.into_iter().next()?.message) {
                self.say_once(format!("waiting: {message}"));
            }
        }
        Ok(())
    }

    /// The Job is over. A pod that went while the watch was down would otherwise be awaited for ever.
    async fn account_for_missing_pods(&mut self) -> Result<()> {
        let selector = ListParams::default().labels(&self.submission.pod_selector());
        let Ok(pods) = self.submission.api::<Pod>().list(&selector).await else { return Ok(()) };
        for pod in &pods {
            self.on_pod(pod, false)?;
        }
        let lost = TaskState::Lost("its pod went before its result was seen".into());
        for index in 0..self.count {
            if self.tasks.set(index, &lost) {
                self.report(index, &lost);
            }
        }
        Ok(())
    }

    fn say_once(&mut self, message: String) {
        if self.said.insert(message.clone()) {
            say(message);
        }
    }
}
