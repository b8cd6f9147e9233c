//! Writing to the API server, as seldom as can be.
//!
//! Every status is written on condition of the pod's resource version. That keeps other writers' conditions, and means
//! that a write from a stale view, or from an owner that has been replaced, cannot land.

use std::sync::Arc;

use super::news::is_no_later;
use super::progress::{Observed, PodObject, Write};
use super::state::Machine;
use crate::backoff::Retry;
use crate::container::{HookStep, ImageStep};
use crate::protocol::{Action, Call, WriteError};
use crate::spec::PodExt;

/// How long a status waits for work under way, so that a pod that starts at once costs one write.
const DELAY_MS: u32 = 1000;
/// It waits longer for an instance's user, which a later owner would not ask for again.
const USER_DELAY_MS: u32 = 5000;

impl Machine {
    pub(super) fn publish(&mut self) {
        // Before the first observation, what was published is the best that is known.
        let uninformed = self.observed == Observed::NotYet && self.terminal.is_none();
        if self.is_gone() || uninformed || self.writes.in_flight.is_some() || !self.timers.is_due(self.writes.retry.at)
        {
            return;
        }
        if self.pod.is_terminal() {
            return self.remove_if_cleaned_up();
        }
        if self.has_work_under_way() {
            let since = *self.writes.delayed_since.get_or_insert(self.timers.now.monotonic);
            let awaits_user = matches!(self.calls.in_flight, Some(Call::User { .. }));
            if !self.timers.reached(since.plus_millis(if awaits_user { USER_DELAY_MS } else { DELAY_MS })) {
                return;
            }
        }
        self.writes.delayed_since = None;
        let status = self.status(self.timers.now.wall);
        if status != *self.pod.pod_status() {
            let status = Arc::new(status);
            let version = self.pod.metadata.resource_version.clone().unwrap_or_default();
            self.writes.in_flight = Some(Write::Status(status.clone()));
            self.actions.push(Action::Publish { status, version });
        }
    }

    fn remove_if_cleaned_up(&mut self) {
        if self.is_deleting() && !self.progress.may_be_in_backend() && self.pod_object == PodObject::Present {
            self.writes.in_flight = Some(Write::Removal);
            self.actions.push(Action::Remove);
        }
    }

    fn has_work_under_way(&self) -> bool {
        let mut containers = self.containers.iter();
        self.calls.in_flight.is_some()
            || self.resize.as_ref().is_some_and(|resize| resize.awaits_verdict)
            || containers.any(|it| it.image_step == ImageStep::Fetching || it.post_start == HookStep::Running)
    }

    pub(super) fn is_published(&self) -> bool {
        self.writes.in_flight.is_none() && self.status(self.timers.now.wall) == *self.pod.pod_status()
    }

    pub(super) fn published(&mut self, result: Result<String, WriteError>) {
        let Some(Write::Status(status)) = self.writes.in_flight.take() else { return };
        let version = match result {
            Ok(version) => version,
            Err(error) => return self.write_failed(error),
        };
        self.writes.retry = Retry::default();
        // The watch may already have brought this version, or a later one.
        if !is_no_later(Some(&version), self.pod.metadata.resource_version.as_ref()) {
            let pod = Arc::make_mut(&mut self.pod);
            pod.status = Some(Arc::unwrap_or_clone(status));
            pod.metadata.resource_version = Some(version);
        } else if !self.is_published() {
            // Keeps a server that rewrites what it is sent from being written to without pause.
            self.writes.retry.again(self.now(), 20);
        }
    }

    pub(super) fn removed(&mut self, result: Result<(), WriteError>) {
        self.writes.in_flight = None;
        match result {
            _ if self.is_gone() => {}
            // A conflict means that the pod's name has a new UID.
            Ok(()) | Err(WriteError::Conflict) => self.pod_object = PodObject::RemovalAccepted,
            Err(error) => self.write_failed(error),
        }
    }

    fn write_failed(&mut self, error: WriteError) {
        if error == WriteError::Gone {
            self.pod_object = PodObject::Gone;
        }
        self.writes.retry.fail(self.now(), None);
    }
}
