//! Taking in what the backend says of the workload.

use davit_model::{ContainerReport, ContainerState, Report, Role, Waiting, WorkloadState};

use super::progress::{Admission, CreateProblem, CreateRequest, Disruption, Freshness, Observed, Progress};
use super::queueing::explanation;
use super::state::{Machine, spec_at};
use crate::container::{HookStep, InstanceState, TrackedContainer, unknown_end};
use crate::protocol::Event;
use crate::record::Stage;
use crate::spec::PodExt;
use crate::time::Now;
use crate::waiting::{Blocker, WaitingReason};

/// The kubelet's limits on termination messages, for one container and for a pod.
const MESSAGE_BYTES: usize = 4096;
const POD_MESSAGE_BYTES: usize = 12 * 1024;

/// How long a create that cannot be repeated is given to turn up before its pod counts as lost.
const LATE_CREATE_SECONDS: u32 = 10;
const LATE_CREATE_POLL_MS: u32 = 2000;

impl Machine {
    pub(super) fn observed_absent(&mut self) {
        self.observed = Observed::Absent;
        if !self.should_exist() || self.progress.has_ended() || self.terminal.is_some() {
            return;
        }
        let now = self.timers.now;
        if let Progress::Creating { missing_since, .. } = &mut self.progress
            && now.monotonic < missing_since.get_or_insert(now.monotonic).plus_seconds(LATE_CREATE_SECONDS)
        {
            self.needs_observation(Freshness::Unreliable);
            self.calls.observe_retry.again(now.monotonic, LATE_CREATE_POLL_MS);
            return;
        }
        if self.ending_by.is_none() && self.containers.iter().any(|container| container.ended().is_none()) {
            self.report_fault("WorkloadLost", "The backend no longer has this pod's workload".into());
        }
        self.end_attempt();
        if !self.is_supervised() {
            // The backend may have run these unseen.
            for container in self.containers.iter_mut().filter(|it| it.role == Role::App && !it.has_run()) {
                container.end(&unknown_end(), now);
            }
        }
    }

    /// Whether the workload was made, or may have been by a create that must not be repeated.
    fn should_exist(&self) -> bool {
        match self.record.stage {
            Stage::Planned => false,
            Stage::Intended(owner) => {
                let sent = owner != self.node.owner_id || self.progress.create_request() != CreateRequest::NotSent;
                sent && !self.backend_deduplicates()
            }
            Stage::Created => true,
        }
    }

    pub(super) fn observed_present(&mut self, report: &Report) {
        let before = std::mem::replace(&mut self.observed, Observed::Present(report.state));
        self.calls.recheck_at = report.recheck_ms.map(|delay| self.now().plus_millis(delay.max(20)));
        if report.handle.is_some() {
            self.record.handle.clone_from(&report.handle);
        }
        // A forbidden pod has no permit, so no report can bring it in.
        let Some(permit) = self.admission.permit().filter(|_| self.terminal.is_none()) else { return };
        if self.admission.refusal().is_some() {
            self.admission = Admission::Admitted(permit.clone());
        }
        if !report.ips.is_empty() {
            self.ips.clone_from(&report.ips);
        }
        if self.settles_create(report) {
            self.mark_created();
        }
        self.notice_requeue(report, before);
        for index in 0..self.containers.len() {
            match report.containers.iter().find(|reported| reported.name == self.containers[index].name) {
                Some(reported) => self.observed_container(index, reported),
                None if self.is_supervised() => self.container_missing(index),
                None => {}
            }
        }
        if self.record.stage != Stage::Created || self.progress.has_ended() {
            return;
        }
        let explanation = Some(explanation(report)).filter(says_something);
        if report.state == WorkloadState::Stopped {
            if self.ending_by.is_none() {
                self.cause = explanation;
                self.disruption = report.disruption().map(|_| Disruption::Final);
            }
            self.end_attempt();
        } else {
            self.problem = explanation.map(CreateProblem::Backend);
            self.notice_dequeue(report);
            self.wait_in_queue(report);
        }
    }

    /// Whether the report must stand in for a create's reply that never came. Repeating the create would complete a
    /// half-made workload, but would run again one that had begun and then vanished.
    fn settles_create(&self, report: &Report) -> bool {
        let has_begun = report.containers.iter().any(|it| !matches!(it.state, ContainerState::Waiting(_)));
        let reply_is_missing = self.progress.create_request() != CreateRequest::Sent;
        reply_is_missing && (has_begun || !self.backend_deduplicates())
    }

    pub(super) fn mark_created(&mut self) {
        self.record.stage = Stage::Created;
        if !self.progress.has_ended() {
            self.progress = Progress::Created;
        }
    }

    fn observed_container(&mut self, index: usize, report: &ContainerReport) {
        let (pod, now) = (self.pod.clone(), self.timers.now);
        let (host_runs_probes, supervised) = (self.host_runs_probes(), self.is_supervised());
        let spec = spec_at(&pod, index);
        let container = &mut self.containers[index];
        let earlier_restarts = self.record.restarts.get(&container.name).copied().unwrap_or(0);
        let count = report.instance.saturating_add(earlier_restarts);
        let mut change = container.apply_report(report, count, now);
        if let ContainerState::Waiting(waiting) = &report.state {
            if !supervised {
                change.ended = waits_in_backend(container, report, waiting, count, now);
            } else if count > container.restart_count {
                // The next instance was made and not started, so the one before is over.
                container.lose(now);
            }
        }
        // The API server takes no user for a Windows pod.
        let is_linux = pod.pod_spec().os.as_ref().is_none_or(|os| os.name == "linux");
        container.wants_user |= change.began && is_linux && self.node.provider.capabilities.users;
        if change.began && container.image.is_empty() {
            container.image = spec.image.clone().unwrap_or_default();
        }
        if container.is_running() && !host_runs_probes {
            container.started = report.started || report.ready;
            container.ready = report.ready;
        } else if container.is_running() && change.began {
            let has_hook = spec.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some());
            container.post_start = if has_hook { HookStep::Due(now.monotonic) } else { HookStep::Done };
        }
        if change.ended {
            let falls_back = spec.termination_message_policy.as_deref() == Some("FallbackToLogsOnError");
            let silent = container.ended().is_some_and(|ended| ended.exit_code != 0 && ended.message.is_none());
            container.wants_log_tail = falls_back && silent && self.node.provider.capabilities.logs;
            self.limit_message(index);
        }
        if change.began && !supervised {
            self.announce_start(index);
        }
    }

    /// Someone removed the container, or it belongs to an earlier attempt.
    fn container_missing(&mut self, index: usize) {
        let app_runs = self.apps().any(TrackedContainer::is_running);
        let container = &mut self.containers[index];
        container.lose(self.timers.now);
        container.outdated |= self.record.attempt > 0 && container.has_run() && !app_runs;
    }

    pub(super) fn limit_message(&mut self, index: usize) {
        let limit = MESSAGE_BYTES.min(POD_MESSAGE_BYTES / self.containers.len());
        if let InstanceState::Ended(ended) = &mut self.containers[index].state
            && let Some(message) = &mut ended.message
        {
            message.truncate(message.floor_char_boundary(limit));
        }
    }

    pub(super) fn announce_start(&mut self, index: usize) {
        let name = self.containers[index].name.clone();
        self.container_event(index, Event::normal("Created", format!("Created container: {name}")));
        self.container_event(index, Event::normal("Started", format!("Started container {name}")));
    }

    /// Nothing of the present attempt runs, or will.
    pub(super) fn end_attempt(&mut self) {
        if matches!(self.progress, Progress::Creating { .. } | Progress::Created) {
            self.progress = Progress::Ended { at: self.now() };
        }
        for container in &mut self.containers {
            container.lose(self.timers.now);
        }
    }
}

fn says_something(waiting: &Waiting) -> bool {
    !waiting.reason.is_empty() || !waiting.message.is_empty()
}

/// A container of a pod run whole is waiting: to start, or between restarts. Returns whether an instance ended.
fn waits_in_backend(
    container: &mut TrackedContainer,
    report: &ContainerReport,
    waiting: &Waiting,
    count: u32,
    now: Now,
) -> bool {
    let mut ended = false;
    if let Some(previous) = &report.previous {
        let state = ContainerState::Terminated(previous.clone());
        ended = container.apply_report(&ContainerReport { state, previous: None, ..report.clone() }, count, now).ended;
    }
    container.blocked = says_something(waiting)
        .then(|| Blocker { reason: WaitingReason::parse(&waiting.reason), message: waiting.message.clone() });
    ended
}
