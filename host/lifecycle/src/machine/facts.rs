//! Taking in what the API server and the backend say.

use std::sync::Arc;

use davit_model::{ContainerReport, ContainerState, Report, Role, Waiting, WorkloadState};
use k8s_openapi::api::core::v1::Pod;

use super::{Known, Machine, NodeFacts, Phase, spec_at};
use crate::record::{Record, Stage};
use crate::time::{Retry, after_millis, after_seconds};
use crate::track::{HookStep, ImageStep, Run, Track, unknown_end};
use crate::{PodExt, supports};

/// The kubelet's limits on termination messages, for one container and for a pod.
const MESSAGE_BYTES: usize = 4096;
const POD_MESSAGE_BYTES: usize = 12 * 1024;

/// How long a create that cannot be repeated is given to turn up before its pod counts as lost.
const LATE_CREATE_SECONDS: u32 = 10;

/// Whether `version` is known to be no later than `other`.
pub(super) fn is_no_later(version: Option<&String>, other: Option<&String>) -> bool {
    let number = |version: Option<&String>| version?.parse::<u128>().ok();
    version == other || number(version).zip(number(other)).is_some_and(|(version, other)| version <= other)
}

impl Machine {
    pub(super) fn pod_changed(&mut self, pod: Arc<Pod>) {
        if is_no_later(pod.metadata.resource_version.as_ref(), self.pod.metadata.resource_version.as_ref()) {
            return;
        }
        let before = std::mem::replace(&mut self.pod, pod.clone());
        self.writes.pod_changed();
        self.terminal = Phase::of(&pod).or(self.terminal);
        if let Some(stored) = Record::read(pod.pod_status()) {
            let foreign_intent = matches!(stored.stage, Stage::Intended(term) if term != self.node.term);
            let is_news = Record::read(before.pod_status()).as_ref() != Some(&stored);
            self.calls.superseded |= is_news && (foreign_intent || stored.attempt > self.record.attempt);
        }
        if (&pod.metadata.labels, &pod.metadata.annotations) != (&before.metadata.labels, &before.metadata.annotations)
        {
            self.calls.files_stale = true;
        }
        for (index, (role, container)) in pod.all_containers().enumerate() {
            if index >= self.tracks.len() {
                self.tracks.push(Track::new(role, &container, None, self.clock.now));
                self.calls.spec_stale = true;
            } else if container.image != spec_at(&before, index).image {
                self.image_edited(index);
            }
        }
    }

    /// A new provider does not wait out the back-off that the old one earned.
    pub(super) fn node_changed(&mut self, node: Arc<NodeFacts>) {
        if node.provider.digest != self.node.provider.digest {
            let calls = &mut self.calls;
            (calls.observe_retry, calls.change_retry, calls.update_retry) = Default::default();
            self.tracks.iter_mut().for_each(|track| track.retry_at = None);
        }
        self.node = node;
    }

    fn image_edited(&mut self, index: usize) {
        let track = &mut self.tracks[index];
        (track.image_step, track.pull_failures, track.pull_at) = (ImageStep::Unchecked, 0, None);
        (track.retry_at, track.crashes) = (None, 0);
        self.calls.spec_stale = true;
        if !supports(&self.node.provider, "image-edits") {
            let provider = &self.node.provider.description.name;
            let message = format!("provider {provider} cannot change a container's image; re-create the pod");
            self.container_event(index, true, "FieldIgnored", message);
        }
    }

    pub(super) fn sources_changed(&mut self) {
        self.calls.files_stale = true;
        self.calls.update_retry = Retry::default();
        if self.problem.as_ref().is_some_and(|problem| problem.reason.is_empty()) {
            self.calls.change_retry.at = None;
        }
        for track in self.tracks.iter_mut().filter(|track| track.is_blocked_by("CreateContainerConfigError")) {
            track.retry_at = None;
        }
    }

    /// A create whose reply was lost can land late, after the machine has concluded that nothing is there.
    pub(super) fn listed(&mut self) {
        if !matches!(self.known, Known::Present(_)) || self.calls.deleted {
            self.touched = true;
            (self.calls.stale, self.calls.deleted) = (true, false);
        }
    }

    pub(super) fn observed_absent(&mut self) {
        self.known = Known::Absent;
        let lost = match self.record.stage {
            Stage::Planned => false,
            Stage::Intended(term) => {
                !self.node.provider.profile.deduplicates && (self.calls.create_sent || term != self.node.term)
            }
            Stage::Created => true,
        };
        if !lost || self.spent || self.terminal.is_some() {
            return;
        }
        if self.record.stage != Stage::Created {
            let settled = after_seconds(*self.calls.missing_since.get_or_insert(self.clock.now), LATE_CREATE_SECONDS);
            if self.clock.now < settled {
                self.calls.unsure = true;
                self.calls.observe_retry.again(self.clock.now, 2000);
                return;
            }
        }
        if self.ending_by.is_none() && self.tracks.iter().any(|track| track.ended().is_none()) {
            self.pod_event(true, "WorkloadLost", "The backend no longer has this pod's workload".into());
        }
        self.spend();
        if !self.supervised() {
            // The backend may have run these unseen.
            let now = self.clock.now;
            for track in self.tracks.iter_mut().filter(|track| track.role == Role::App && !track.has_run()) {
                track.end(&unknown_end(), now);
            }
        }
    }

    pub(super) fn observed(&mut self, report: &Report) {
        let now = self.clock.now;
        self.known = Known::Present(report.state);
        self.calls.recheck_at = report.recheck_ms.map(|delay| after_millis(now, delay.max(20)));
        if report.handle.is_some() {
            self.record.handle.clone_from(&report.handle);
        }
        if self.terminal.is_some() {
            return;
        }
        self.refusal = None;
        if !report.ips.is_empty() {
            self.ips.clone_from(&report.ips);
        }
        // A repeated create completes a half-made workload, but would rerun one that had begun and then vanished.
        let has_begun =
            report.containers.iter().any(|container| !matches!(container.state, ContainerState::Waiting(_)));
        let deduplicates = self.node.provider.profile.deduplicates;
        let unconfirmed = self.calls.in_doubt || !self.calls.create_sent;
        if unconfirmed && (has_begun || !deduplicates) {
            self.record.stage = Stage::Created;
        }
        for index in 0..self.tracks.len() {
            match report.containers.iter().find(|container| container.name == self.tracks[index].name) {
                Some(container) => self.observed_container(index, container),
                None if self.supervised() => self.container_missing(index),
                None => {}
            }
        }
        let explanation = Waiting { reason: report.reason.clone(), message: report.message.clone() };
        let explanation = Some(explanation).filter(|why| !why.reason.is_empty() || !why.message.is_empty());
        if self.record.stage != Stage::Created {
            return;
        }
        if report.state == WorkloadState::Stopped {
            if !self.spent && self.ending_by.is_none() {
                self.cause = explanation;
            }
            self.spend();
        } else if !self.spent {
            self.problem = explanation;
        }
    }

    fn observed_container(&mut self, index: usize, report: &ContainerReport) {
        let (pod, now, host_probes, supervised) =
            (self.pod.clone(), self.clock.now, self.host_probes(), self.supervised());
        let spec = spec_at(&pod, index);
        let track = &mut self.tracks[index];
        let count = report.instance.saturating_add(self.record.restarts.get(&track.name).copied().unwrap_or(0));
        let mut change = track.absorb(report, count, now);
        if let ContainerState::Waiting(waiting) = &report.state {
            if !supervised {
                change.ended = waits_in_backend(track, report, waiting, count, now);
            } else if count > track.count {
                // The next instance was made and not started, so the one before is over.
                track.lose(now);
            }
        }
        if change.began && track.image.is_empty() {
            track.image = spec.image.clone().unwrap_or_default();
        }
        if track.is_running() && !host_probes {
            (track.started, track.ready) = (report.started || report.ready, report.ready);
        } else if track.is_running() && change.began {
            let hooked = spec.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some());
            track.post_start = if hooked { HookStep::Due } else { HookStep::Done };
        }
        if change.ended {
            let falls_back = spec.termination_message_policy.as_deref() == Some("FallbackToLogsOnError");
            let silent = track.ended().is_some_and(|ended| ended.exit_code != 0 && ended.message.is_none());
            track.wants_log_tail = falls_back && silent && self.node.provider.capabilities.logs;
            self.limit_message(index);
        }
        if change.began && !supervised {
            self.announce_start(index);
        }
    }

    /// Someone removed the container, or it belongs to an earlier attempt.
    fn container_missing(&mut self, index: usize) {
        let app_runs = self.apps().any(Track::is_running);
        let track = &mut self.tracks[index];
        track.lose(self.clock.now);
        track.outdated |= self.record.attempt > 0 && track.has_run() && !app_runs;
    }

    pub(super) fn limit_message(&mut self, index: usize) {
        let limit = MESSAGE_BYTES.min(POD_MESSAGE_BYTES / self.tracks.len());
        if let Run::Ended(ended) = &mut self.tracks[index].run
            && let Some(message) = &mut ended.message
        {
            message.truncate(message.floor_char_boundary(limit));
        }
    }

    pub(super) fn announce_start(&mut self, index: usize) {
        let name = self.tracks[index].name.clone();
        self.container_event(index, false, "Created", format!("Created container: {name}"));
        self.container_event(index, false, "Started", format!("Started container {name}"));
    }

    /// Nothing of the present attempt runs, or will.
    pub(super) fn spend(&mut self) {
        self.spent = true;
        for track in &mut self.tracks {
            track.lose(self.clock.now);
        }
    }

    pub(super) fn deadline(&self) -> Option<jiff::Timestamp> {
        self.pod.pod_spec().active_deadline_seconds.map(|seconds| after_seconds(self.start_time, seconds))
    }
}

/// A container of a pod run whole is waiting: to start, or between restarts. Returns whether an instance ended.
fn waits_in_backend(
    track: &mut Track,
    report: &ContainerReport,
    waiting: &Waiting,
    count: u32,
    now: jiff::Timestamp,
) -> bool {
    let mut ended = false;
    if let Some(previous) = &report.previous {
        let state = ContainerState::Terminated(previous.clone());
        ended = track.absorb(&ContainerReport { state, previous: None, ..report.clone() }, count, now).ended;
    }
    track.blocked = Some(waiting.clone()).filter(|waiting| !waiting.reason.is_empty() || !waiting.message.is_empty());
    ended
}
