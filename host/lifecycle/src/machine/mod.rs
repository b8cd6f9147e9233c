//! One pod, from its arrival to its removal.
//!
//! Inputs only record what happened. `poll` then works out, from the state alone, what should happen next. That is why
//! a machine rebuilt from a published status and one report carries on where another stopped.
//!
//! `state` and `progress` hold the data. `news`, `reports`, `queueing` and `replies` take inputs in. `plan` chooses the
//! next call, with the help of `starting`, `stopping`, `probes`, `resizing`, `evicting` and `ending`, and `publish`
//! writes the status.

mod ending;
mod evicting;
mod news;
mod plan;
mod probes;
mod progress;
mod publish;
mod queueing;
mod replies;
mod reports;
mod resizing;
mod starting;
mod state;
mod stopping;
mod summary;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use progress::{Admission, CreateRequest, Freshness, PodObject, Progress};
pub(crate) use progress::{CreateProblem, Disruption, Observed, TerminalPhase};
pub use state::Machine;
use state::{Calls, Updates, Writes};
pub use summary::{DormantMachine, PodSummary};

use crate::admission::{Verdict, adopt};
use crate::container::TrackedContainer;
use crate::lease::Authority;
use crate::protocol::{Action, Arrival, Input, NodeFacts};
use crate::record::{Record, Stage};
use crate::resize::Resize;
use crate::spec::PodExt;
use crate::time::{Now, Timers};

impl Machine {
    pub fn new(pod: Arc<Pod>, node: Arc<NodeFacts>, arrival: Arrival, verdict: Verdict, now: Now) -> Self {
        let (admission, announcements) = news::read_verdict(verdict);
        let terminal = TerminalPhase::of(&pod);
        let record = Record::of(&pod);
        let progress = match admission {
            Admission::Forbidden(_) => Progress::NotSubmitted,
            _ if record == Record::default() && arrival == Arrival::New => Progress::NotSubmitted,
            _ if record.stage == Stage::Created => Progress::Created,
            _ => Progress::creating(CreateRequest::NotSent),
        };
        // An earlier owner may have made the workload, and the pod may have been edited since.
        let inherited = progress != Progress::NotSubmitted;

        let status = pod.pod_status();
        let start_time = status.start_time.as_ref().map_or(now.wall, |time| time.0);
        let mut containers: Vec<_> = pod
            .all_containers()
            .map(|(role, spec)| TrackedContainer::new(role, &spec, pod.container_status(&spec.name), now))
            .collect();
        containers.shrink_to_fit();
        Self {
            ips: status.pod_ips.iter().flatten().map(|address| address.ip.clone()).collect(),
            // A restart must not make a pod unready for the moment that its agent takes to call again.
            tunnel_is_up: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
            resize: admission.refusal().is_none().then(|| Resize::resume(&pod)).flatten().map(Box::new),
            pod,
            node,
            pod_object: PodObject::Present,
            admission,
            start_time,
            started_at: now.locate(record.dequeued.unwrap_or(start_time)),
            record,
            progress,
            observed: if inherited { Observed::NotYet } else { Observed::Absent },
            containers,
            problem: None,
            cause: None,
            disruption: None,
            ending_by: None,
            is_hurried: false,
            terminal,
            calls: Calls {
                freshness: if inherited { Freshness::Unreliable } else { Freshness::Current },
                ..Calls::default()
            },
            updates: Updates { files: inherited, spec: inherited, ..Updates::default() },
            writes: Writes::default(),
            timers: Timers::at(now),
            actions: if terminal.is_none() { announcements } else { Vec::new() },
        }
    }

    pub(crate) fn handle(&mut self, input: Input, now: Now) {
        self.timers.now = now;
        match input {
            Input::Pod(pod) => self.pod_changed(pod),
            Input::PodGone => self.pod_object = PodObject::Gone,
            Input::Node(node) => self.node_changed(node),
            Input::Verdict(verdict) => self.judged_again(verdict),
            Input::ResizeJudged(verdict) => self.resize_judged(verdict),
            Input::Changed => self.workload_changed(),
            Input::Listed => self.listed(),
            Input::SourcesChanged => self.sources_changed(),
            Input::Tunnel(is_up) => self.tunnel_changed(is_up),
            Input::Evict(eviction) => self.evict(eviction),
            Input::Replied(reply) => self.replied(reply),
            Input::Image { container, image, pulled, result } => {
                self.image_answered(&container, &image, pulled, result);
            }
            Input::Probed { container, instance, kind, result } => self.probed(&container, instance, kind, result),
            Input::Hooked { container, instance, kind, result } => self.hooked(&container, instance, kind, result),
            Input::Published(result) => self.published(result),
            Input::Removed(result) => self.removed(result),
        }
    }

    /// What to do now. Call it after every batch of inputs, and at `wake_at`.
    pub(crate) fn poll(&mut self, now: Now, authority: Authority) -> Vec<Action> {
        self.timers = Timers::at(now);
        if self.pod_object == PodObject::Superseded && !self.is_changing_something() {
            self.start_over(now);
        }
        if self.pod_object != PodObject::Superseded {
            self.plan(authority);
            if authority == Authority::Full {
                self.publish();
            }
        }
        std::mem::take(&mut self.actions)
    }

    /// Forgets all but the pod, as a new owner would.
    fn start_over(&mut self, now: Now) {
        match adopt(&self.pod).or_else(|| self.admission.permit().cloned()) {
            Some(permit) => {
                let verdict = Verdict::Adopted { permit, objection: None };
                let tunnel_is_up = self.tunnel_is_up;
                *self = Self::new(self.pod.clone(), self.node.clone(), Arrival::Found, verdict, now);
                self.tunnel_is_up = tunnel_is_up;
            }
            None => self.pod_object = PodObject::Present,
        }
    }
}
