//! All that is known of one container. It only moves forwards: an instance that ended never runs again.

use davit_model::{ContainerReport, ContainerState, Image, RestartPolicy, Role, Termination, Waiting};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, ContainerStateTerminated, ContainerStatus};

use crate::machine::ProbeKind;
use crate::time::{after_seconds, api_time, from_nanos};

/// A run this long resets the crash back-off.
const STABLE_AFTER_SECONDS: u32 = 600;

/// The newest instance.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Run {
    NotStarted,
    Running(Timestamp),
    Ended(Box<ContainerStateTerminated>),
}

/// Where the next instance stands with its image.
#[derive(Debug, Default, Clone, PartialEq)]
pub(crate) enum ImageStep {
    #[default]
    Unchecked,
    Fetching,
    Missing,
    Ready(Box<Image>),
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HookStep {
    #[default]
    Done,
    Due,
    Running,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Stopping {
    pub kill_at: Timestamp,
    pub pre_stop: HookStep,
    pub signalled: bool,
    /// When to send the kill again, should the instance outlive it.
    pub killed_until: Option<Timestamp>,
}

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Prober {
    pub next: Option<Timestamp>,
    pub in_flight: bool,
    /// The latest result, and how many times in a row it has come.
    pub streak: (bool, u32),
}

#[derive(Debug, Clone)]
pub(crate) struct Track {
    pub name: String,
    pub role: Role,
    /// The newest instance's restart count.
    pub count: u32,
    pub run: Run,
    /// How the instance before the newest ended.
    pub last: Option<Box<ContainerStateTerminated>>,
    pub id: String,
    pub image: String,
    pub image_id: String,
    /// The newest instance belongs to an earlier attempt, so an init container has to run again.
    pub outdated: bool,
    /// Stopped for a changed image, and so restarted whatever the policy.
    pub replacing: bool,
    /// Why the next instance has not started.
    pub blocked: Option<Waiting>,
    pub retry_at: Option<Timestamp>,
    /// When the end of the newest instance was first seen.
    pub noticed: Timestamp,
    pub crashes: u32,
    pub image_step: ImageStep,
    pub pull_failures: u32,
    pub pull_at: Option<Timestamp>,
    pub post_start: HookStep,
    pub stopping: Option<Stopping>,
    pub wants_log_tail: bool,
    pub probers: [Prober; 3],
    pub started: bool,
    pub ready: bool,
}

/// What a report changed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Change {
    pub began: bool,
    pub ended: bool,
}

impl Track {
    /// Picks up from the published status, so that a restart of the host changes nothing that users see.
    pub fn new(role: Role, container: &Container, published: Option<&ContainerStatus>, now: Timestamp) -> Self {
        let mut track = Self {
            name: container.name.clone(),
            role,
            count: 0,
            run: Run::NotStarted,
            last: None,
            id: String::new(),
            image: String::new(),
            image_id: String::new(),
            outdated: false,
            replacing: false,
            blocked: None,
            retry_at: None,
            noticed: now,
            crashes: 0,
            image_step: ImageStep::Unchecked,
            pull_failures: 0,
            pull_at: None,
            post_start: HookStep::Done,
            stopping: None,
            wants_log_tail: false,
            probers: Default::default(),
            started: false,
            ready: false,
        };
        if let Some(published) = published {
            track.resume(published, now);
        }
        track
    }

    fn resume(&mut self, published: &ContainerStatus, now: Timestamp) {
        let state = published.state.clone().unwrap_or_default();
        self.count = published.restart_count.unsigned_abs();
        self.crashes = self.count;
        self.last = published.last_state.as_ref().and_then(|last| last.terminated.clone()).map(Box::new);
        self.run = match (state.running, state.terminated) {
            (Some(running), _) => Run::Running(running.started_at.map_or(now, |time| time.0)),
            (None, Some(terminated)) => Run::Ended(Box::new(terminated)),
            (None, None) => self.last.take().map_or(Run::NotStarted, Run::Ended),
        };
        self.blocked = state.waiting.and_then(|waiting| {
            let reason =
                waiting.reason.filter(|reason| reason != "ContainerCreating" && reason != "PodInitializing")?;
            Some(Waiting { reason, message: waiting.message.unwrap_or_default() })
        });
        if self.has_run() {
            self.id = published.container_id.clone().unwrap_or_default();
            self.image.clone_from(&published.image);
            self.image_id.clone_from(&published.image_id);
        }
        self.started = self.is_running() && published.started.unwrap_or(true);
        self.ready = self.is_running() && published.ready;
    }

    pub fn is_running(&self) -> bool {
        matches!(self.run, Run::Running(_))
    }

    pub fn has_run(&self) -> bool {
        self.run != Run::NotStarted
    }

    pub fn ended(&self) -> Option<&ContainerStateTerminated> {
        match &self.run {
            Run::Ended(ended) => Some(ended),
            _ => None,
        }
    }

    pub fn succeeded(&self) -> bool {
        self.ended().is_some_and(|ended| ended.exit_code == 0)
    }

    pub fn next_instance(&self) -> u32 {
        self.count.saturating_add(self.has_run().into())
    }

    pub fn prober(&mut self, kind: ProbeKind) -> &mut Prober {
        &mut self.probers[kind as usize]
    }

    /// Whether another instance is to follow the one that ended.
    pub fn restarts(&self, policy: RestartPolicy) -> bool {
        let Some(ended) = self.ended() else { return false };
        let failed = ended.exit_code != 0;
        match self.role {
            Role::Ephemeral => false,
            Role::Sidecar => true,
            Role::Init => policy != RestartPolicy::Never && (failed || self.outdated),
            Role::App => {
                self.replacing || policy == RestartPolicy::Always || policy == RestartPolicy::OnFailure && failed
            }
        }
    }

    /// Whether the containers after this one may start.
    pub fn has_initialised(&self) -> bool {
        match self.role {
            Role::Init => self.succeeded() && !self.outdated,
            Role::Sidecar => self.started,
            Role::App | Role::Ephemeral => true,
        }
    }

    pub fn block(&mut self, reason: &str, message: String) {
        self.blocked = Some(Waiting { reason: reason.into(), message });
    }

    pub fn is_blocked_by(&self, reason: &str) -> bool {
        self.blocked.as_ref().is_some_and(|blocked| blocked.reason == reason)
    }

    /// `count` is the restart count of the instance that the report is about.
    pub fn absorb(&mut self, report: &ContainerReport, count: u32, now: Timestamp) -> Change {
        let since = match &report.state {
            ContainerState::Waiting(_) => return Change::default(),
            ContainerState::Running(since) => *since,
            ContainerState::Terminated(ended) => ended.started,
        };
        let began = count >= self.next_instance();
        if began {
            self.begin(count, since.map_or(now, from_nanos), now);
            if let Some(previous) = &report.previous {
                let id = self.last.as_ref().and_then(|last| last.container_id.clone());
                self.last = Some(Box::new(terminated(previous, id, now)));
            }
        }
        if count != self.count || !self.is_running() {
            return Change::default();
        }
        for (known, reported) in
            [(&mut self.id, &report.id), (&mut self.image, &report.image), (&mut self.image_id, &report.image_id)]
        {
            if !reported.is_empty() {
                known.clone_from(reported);
            }
        }
        if let ContainerState::Terminated(ended) = &report.state {
            self.end(ended, now);
        }
        Change { began, ended: !self.is_running() }
    }

    pub fn begin(&mut self, count: u32, since: Timestamp, now: Timestamp) {
        // An instance that is superseded unseen ended somehow, and nobody knows how.
        self.lose(now);
        if let Run::Ended(ended) = std::mem::replace(&mut self.run, Run::Running(since)) {
            self.last = Some(ended);
            self.crashes = if self.replacing { 0 } else { self.crashes.saturating_add(1) };
        }
        self.count = count;
        self.id.clear();
        self.image.clear();
        (self.outdated, self.replacing, self.wants_log_tail) = (false, false, false);
        (self.blocked, self.retry_at) = (None, None);
        self.image_step = ImageStep::Unchecked;
        self.probers = Default::default();
    }

    pub fn end(&mut self, ended: &Termination, now: Timestamp) {
        let mut status = terminated(ended, Some(self.id.clone()).filter(|id| !id.is_empty()), now);
        if let Run::Running(since) = self.run {
            status.started_at.get_or_insert(api_time(since));
            if status.finished_at.as_ref().is_some_and(|at| at.0 > after_seconds(since, STABLE_AFTER_SECONDS)) {
                self.crashes = 0;
            }
        }
        self.run = Run::Ended(Box::new(status));
        self.noticed = now;
        (self.started, self.ready) = (false, false);
        (self.post_start, self.stopping) = (HookStep::Done, None);
    }

    /// A lost instance counts as run and failed, so that a `Never` pod does not run twice.
    pub fn lose(&mut self, now: Timestamp) {
        if self.is_running() {
            self.end(&unknown_end(), now);
        }
    }
}

pub(crate) fn unknown_end() -> Termination {
    Termination {
        exit_code: 137,
        reason: "ContainerStatusUnknown".into(),
        message: "The container could not be located when the pod was terminated".into(),
        started: None,
        finished: None,
    }
}

fn terminated(ended: &Termination, container_id: Option<String>, now: Timestamp) -> ContainerStateTerminated {
    let by_code = if ended.exit_code == 0 { "Completed" } else { "Error" };
    ContainerStateTerminated {
        container_id,
        exit_code: ended.exit_code,
        reason: Some(if ended.reason.is_empty() { by_code } else { &ended.reason }.to_owned()),
        message: Some(ended.message.clone()).filter(|message| !message.is_empty()),
        started_at: ended.started.map(from_nanos).map(api_time),
        finished_at: Some(api_time(ended.finished.map_or(now, from_nanos))),
        signal: None,
    }
}
