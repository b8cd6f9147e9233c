//! A workload that waits in its backend's queue: at first, or again after a disruption.

use davit_model::{ContainerState, Report, RestartPolicy, Role, Termination, Waiting, WorkloadState};

use super::progress::{CreateProblem, Disruption, Observed};
use super::state::Machine;
use crate::container::{TrackedContainer, unknown_end};
use crate::protocol::Event;
use crate::spec::PodExt;
use crate::time::{api_time, from_nanos};
use crate::waiting::WaitingReason;

/// The report's reason as users see it, and its message.
pub(super) fn explanation(report: &Report) -> Waiting {
    Waiting { reason: report.disruption().unwrap_or(&report.reason).into(), message: report.message.clone() }
}

impl Machine {
    pub(super) fn is_queued(&self) -> bool {
        self.observed == Observed::Present(WorkloadState::Pending)
            && (self.node.provider.queues() || self.disruption == Some(Disruption::Requeued))
    }

    /// What the backend says of a pod that waits in its queue.
    pub(crate) fn queue_reason(&self) -> Option<&Waiting> {
        match &self.problem {
            Some(CreateProblem::Backend(why)) if self.is_queued() && self.terminal.is_none() => Some(why),
            _ => None,
        }
    }

    /// Takes in a requeue. It must come before the report's containers, and `before` is what was observed until now.
    pub(super) fn notice_requeue(&mut self, report: &Report, before: Observed) {
        if self.disruption == Some(Disruption::Final) || self.ending_by.is_some() {
            return;
        }
        let is_requeued = report.state == WorkloadState::Pending && report.disruption().is_some();
        // A new owner has observed nothing, and knows of an earlier requeue by the containers that have ended.
        let is_news = self.disruption.is_none() && before != Observed::NotYet || self.any_container_runs();
        self.disruption = is_requeued.then_some(Disruption::Requeued);
        if is_requeued && is_news {
            let why = explanation(report);
            self.interrupt_containers(report, &why);
            self.pod_event(Event::warning(&why.reason, why.message));
        }
        if self.is_queued() {
            // The queue's reason may have changed, and the report's containers may give their own.
            for container in self.containers.iter_mut().filter(|it| it.role != Role::Ephemeral) {
                container.blocked = None;
            }
        }
    }

    /// An exit code of 0 is passed over: a container that left cleanly when it was told to has not done its work.
    fn interrupt_containers(&mut self, report: &Report, why: &Waiting) {
        let unknown = Termination { reason: why.reason.clone(), message: why.message.clone(), ..unknown_end() };
        for index in 0..self.containers.len() {
            let container = &mut self.containers[index];
            let reported = report.containers.iter().find(|reported| reported.name == container.name);
            let ended = reported.and_then(|reported| match &reported.state {
                ContainerState::Terminated(ended) => Some(ended),
                _ => reported.previous.as_ref(),
            });
            if container.is_running() {
                container.end(ended.filter(|ended| ended.exit_code != 0).unwrap_or(&unknown), self.timers.now);
                self.limit_message(index);
            }
        }
    }

    /// Follows the report's containers. Those that have ended show as waiting for as long as the pod is queued.
    pub(super) fn wait_in_queue(&mut self, report: &Report) {
        let (policy, why) = (self.pod.restart_policy(), explanation(report));
        let has_run = self.containers.iter().any(TrackedContainer::has_run);
        if self.disruption == Some(Disruption::Requeued) && policy == RestartPolicy::Never && has_run {
            // It must not run twice, so it fails and its workload is stopped.
            (self.disruption, self.cause) = (Some(Disruption::Final), Some(why));
        } else if self.is_queued() {
            for container in self.containers.iter_mut().filter(|it| it.blocked.is_none() && it.restarts(policy)) {
                container.block(WaitingReason::parse(&why.reason), why.message.clone());
            }
        }
    }

    /// Starts the pod's deadline when it first leaves the queue, which may have been while no owner was looking.
    pub(super) fn notice_dequeue(&mut self, report: &Report) {
        let starts = report.containers.iter().filter_map(|container| match &container.state {
            ContainerState::Waiting(_) => None,
            ContainerState::Running(since) => *since,
            ContainerState::Terminated(ended) => ended.started,
        });
        if self.node.provider.queues() && self.record.dequeued.is_none() && report.state == WorkloadState::Active {
            // The backend's clock may be off, but the pod left the queue between its admission and now.
            let now = self.timers.now;
            let since = api_time(starts.min().map_or(now.wall, from_nanos).max(self.start_time).min(now.wall)).0;
            (self.record.dequeued, self.started_at) = (Some(since), now.locate(since));
        }
    }
}
