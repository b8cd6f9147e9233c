//! All that is known of one container. It only moves forwards: an instance that ended never runs again.

use std::time::Duration;

use davit_model::{ContainerReport, ContainerState, Image, RestartPolicy, Role, Termination};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, ContainerStateTerminated, ContainerStatus, ContainerUser, LinuxContainerUser,
};

use crate::protocol::ProbeKind;
use crate::time::{Monotonic, Now, api_time, from_nanos};
use crate::waiting::{Blocker, WaitingReason};

/// A run this long resets the crash back-off.
const STABLE_AFTER: Duration = Duration::from_secs(600);

/// The state of a container's newest instance. Each restart makes a new instance.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum InstanceState {
    NotStarted,
    Running(Timestamp),
    Ended(Box<ContainerStateTerminated>),
}

/// How far the next instance has got with its image.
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
    /// To be run at this time.
    Due(Monotonic),
    Running,
}

/// The last signal that an instance was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SignalSent {
    None,
    Terminate,
    /// The kill is repeated at this time, should the instance outlive it.
    Kill {
        repeat_at: Monotonic,
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Stopping {
    pub kill_at: Monotonic,
    pub pre_stop: HookStep,
    pub sent: SignalSent,
}

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Prober {
    pub next: Option<Monotonic>,
    pub in_flight: bool,
    last_passed: bool,
    results_in_a_row: u32,
}

impl Prober {
    /// Returns how many times in a row this result has come.
    pub fn count(&mut self, passed: bool) -> u32 {
        self.results_in_a_row = if passed == self.last_passed { self.results_in_a_row.saturating_add(1) } else { 1 };
        self.last_passed = passed;
        self.results_in_a_row
    }
}

#[derive(Debug, Clone)]
pub(crate) struct TrackedContainer {
    pub name: String,
    pub role: Role,
    /// The newest instance's restart count.
    pub restart_count: u32,
    pub state: InstanceState,
    /// When the newest instance started or, if it has ended, when it did.
    pub state_since: Monotonic,
    /// When the end of the newest instance was first seen.
    pub end_seen_at: Monotonic,
    /// How the instance before the newest ended.
    pub last: Option<Box<ContainerStateTerminated>>,
    pub id: String,
    pub image: String,
    pub image_id: String,
    /// The newest instance belongs to an earlier attempt, so an init container has to run again.
    pub outdated: bool,
    /// Stopped for a changed image, and so restarted whatever the policy.
    pub replacing: bool,
    pub blocked: Option<Blocker>,
    pub retry_at: Option<Monotonic>,
    pub crashes: u32,
    pub image_step: ImageStep,
    pub pull_failures: u32,
    /// When the pull under way began, or after a failure when the next may.
    pub pull_at: Option<Monotonic>,
    pub post_start: HookStep,
    pub stopping: Option<Stopping>,
    pub wants_log_tail: bool,
    /// Who the newest instance runs as.
    pub user: Option<Box<ContainerUser>>,
    pub wants_user: bool,
    probers: [Prober; 3],
    pub started: bool,
    pub ready: bool,
}

/// What a report changed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Change {
    pub began: bool,
    pub ended: bool,
}

impl TrackedContainer {
    /// Picks up from the published status, so that a restart of the host changes nothing that users see.
    pub fn new(role: Role, container: &Container, published: Option<&ContainerStatus>, now: Now) -> Self {
        let mut tracked = Self {
            name: container.name.clone(),
            role,
            restart_count: 0,
            state: InstanceState::NotStarted,
            last: None,
            id: String::new(),
            image: String::new(),
            image_id: String::new(),
            outdated: false,
            replacing: false,
            blocked: None,
            retry_at: None,
            state_since: now.monotonic,
            end_seen_at: now.monotonic,
            crashes: 0,
            image_step: ImageStep::Unchecked,
            pull_failures: 0,
            pull_at: None,
            post_start: HookStep::Done,
            stopping: None,
            wants_log_tail: false,
            user: None,
            wants_user: false,
            probers: Default::default(),
            started: false,
            ready: false,
        };
        if let Some(published) = published {
            tracked.resume(published, now);
        }
        tracked
    }

    fn resume(&mut self, published: &ContainerStatus, now: Now) {
        let state = published.state.clone().unwrap_or_default();
        self.restart_count = published.restart_count.unsigned_abs();
        self.crashes = self.restart_count;
        self.last = published.last_state.as_ref().and_then(|last| last.terminated.clone()).map(Box::new);
        self.state = match (state.running, state.terminated) {
            (Some(running), _) => InstanceState::Running(running.started_at.map_or(now.wall, |time| time.0)),
            (None, Some(terminated)) => InstanceState::Ended(Box::new(terminated)),
            (None, None) => self.last.take().map_or(InstanceState::NotStarted, InstanceState::Ended),
        };
        self.date_state(now);
        self.blocked = state.waiting.and_then(|waiting| {
            let reason =
                waiting.reason.filter(|reason| reason != "ContainerCreating" && reason != "PodInitializing")?;
            Some(Blocker { reason: WaitingReason::parse(&reason), message: waiting.message.unwrap_or_default() })
        });
        if self.has_run() {
            self.id = published.container_id.clone().unwrap_or_default();
            self.image.clone_from(&published.image);
            self.image_id.clone_from(&published.image_id);
            self.user = published.user.clone().map(Box::new);
        }
        self.started = self.is_running() && published.started.unwrap_or(true);
        self.ready = self.is_running() && published.ready;
    }

    /// Places the state's date on the monotonic clock at once, before the wall clock can be set.
    fn date_state(&mut self, now: Now) {
        let date = match &self.state {
            InstanceState::NotStarted => None,
            InstanceState::Running(since) => Some(*since),
            InstanceState::Ended(ended) => ended.finished_at.as_ref().map(|time| time.0),
        };
        self.state_since = date.map_or(now.monotonic, |date| now.locate(date));
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, InstanceState::Running(_))
    }

    pub fn has_run(&self) -> bool {
        self.state != InstanceState::NotStarted
    }

    pub fn ended(&self) -> Option<&ContainerStateTerminated> {
        match &self.state {
            InstanceState::Ended(ended) => Some(ended),
            _ => None,
        }
    }

    pub fn succeeded(&self) -> bool {
        self.ended().is_some_and(|ended| ended.exit_code == 0)
    }

    pub fn next_instance(&self) -> u32 {
        self.restart_count.saturating_add(self.has_run().into())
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

    pub fn runs_as(&mut self, user: &davit_model::ContainerUser) {
        let groups = Some(user.groups.iter().copied().map(i64::from).collect()).filter(|_| !user.groups.is_empty());
        let linux = LinuxContainerUser { uid: user.uid.into(), gid: user.gid.into(), supplemental_groups: groups };
        // The API server would refuse the whole status over a larger ID.
        let is_valid = [&user.uid, &user.gid].into_iter().chain(&user.groups).all(|id| i32::try_from(*id).is_ok());
        self.user = is_valid.then(|| Box::new(ContainerUser { linux: Some(linux) }));
    }

    pub fn block(&mut self, reason: WaitingReason, message: String) {
        self.blocked = Some(Blocker { reason, message });
    }

    pub fn is_blocked_by(&self, reason: &WaitingReason) -> bool {
        self.blocked.as_ref().is_some_and(|blocked| blocked.reason == *reason)
    }

    /// `count` is the restart count of the instance that the report is about.
    pub fn apply_report(&mut self, report: &ContainerReport, count: u32, now: Now) -> Change {
        let since = match &report.state {
            ContainerState::Waiting(_) => return Change::default(),
            ContainerState::Running(since) => *since,
            ContainerState::Terminated(ended) => ended.started,
        };
        let began = count >= self.next_instance();
        if began {
            self.begin(count, since.map_or(now.wall, from_nanos), now);
            if let Some(previous) = &report.previous {
                let id = self.last.as_ref().and_then(|last| last.container_id.clone());
                self.last = Some(Box::new(terminated(previous, id, now)));
            }
        }
        if count != self.restart_count || !self.is_running() {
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

    pub fn begin(&mut self, count: u32, since: Timestamp, now: Now) {
        // An instance that is superseded unseen ended somehow, and nobody knows how.
        self.lose(now);
        if let InstanceState::Ended(ended) = std::mem::replace(&mut self.state, InstanceState::Running(since)) {
            self.last = Some(ended);
            self.crashes = if self.replacing { 0 } else { self.crashes.saturating_add(1) };
        }
        self.date_state(now);
        self.restart_count = count;
        self.id.clear();
        self.image.clear();
        self.user = None;
        self.outdated = false;
        self.replacing = false;
        self.wants_log_tail = false;
        self.blocked = None;
        self.retry_at = None;
        self.image_step = ImageStep::Unchecked;
        self.probers = Default::default();
    }

    pub fn end(&mut self, ended: &Termination, now: Now) {
        let mut status = terminated(ended, Some(self.id.clone()).filter(|id| !id.is_empty()), now);
        if let InstanceState::Running(since) = self.state {
            status.started_at.get_or_insert(api_time(since));
        }
        let running_since = self.is_running().then_some(self.state_since);
        self.state = InstanceState::Ended(Box::new(status));
        self.date_state(now);
        if running_since.is_some_and(|since| self.state_since.since(since) > STABLE_AFTER) {
            self.crashes = 0;
        }
        self.end_seen_at = now.monotonic;
        self.started = false;
        self.ready = false;
        self.post_start = HookStep::Done;
        self.stopping = None;
    }

    /// For a container whose pod ended before it could start. With no start, it has no finish either.
    pub fn abandon(&mut self, now: Now) {
        self.end(&unknown_end(), now);
        if let InstanceState::Ended(ended) = &mut self.state {
            ended.finished_at = None;
        }
    }

    /// A lost instance counts as run and failed, so that a `Never` pod does not run twice.
    pub fn lose(&mut self, now: Now) {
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

fn terminated(ended: &Termination, container_id: Option<String>, now: Now) -> ContainerStateTerminated {
    let by_code = if ended.exit_code == 0 { "Completed" } else { "Error" };
    ContainerStateTerminated {
        container_id,
        exit_code: ended.exit_code,
        reason: Some(if ended.reason.is_empty() { by_code } else { &ended.reason }.to_owned()),
        message: Some(ended.message.clone()).filter(|message| !message.is_empty()),
        started_at: ended.started.map(from_nanos).map(api_time),
        finished_at: Some(api_time(ended.finished.map_or(now.wall, from_nanos))),
        signal: None,
    }
}
