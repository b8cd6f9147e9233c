//! Writing to the API server, as seldom as can be.
//!
//! Every status is written on condition of the pod's resource version. That keeps other writers' conditions, and means
//! that a write from a stale view, or from an owner that has been replaced, cannot land.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodStatus;

use super::facts::is_no_later;
use super::{Action, Known, Machine, WriteError};
use crate::PodExt;
use crate::time::{Retry, after_millis};
use crate::track::{HookStep, ImageStep};

/// How long a status waits for work under way, so that a pod that starts at once costs one write.
const HOLD_MS: u32 = 1000;

#[derive(Debug, Default)]
pub(super) struct Writes {
    pub sending: Option<Arc<PodStatus>>,
    removing: bool,
    removed: bool,
    retry: Retry,
    held_since: Option<Timestamp>,
    /// The refusal for which an event has been sent.
    pub announced: Option<String>,
}

impl Writes {
    pub fn is_busy(&self) -> bool {
        self.sending.is_some() || self.removing
    }

    /// A conflict waits for exactly this.
    pub fn pod_changed(&mut self) {
        self.retry.at = None;
    }
}

impl Machine {
    pub(super) fn publish(&mut self) {
        // Before the first observation, what was published is the best that is known.
        let uninformed = self.known == Known::Unasked && self.terminal.is_none();
        if self.gone || uninformed || self.writes.is_busy() || !self.clock.allows(self.writes.retry) {
            return;
        }
        if self.pod.is_terminal() {
            if self.is_deleting() && self.is_cleaned_up() && !self.writes.removed {
                self.writes.removing = true;
                self.actions.push(Action::Remove);
            }
            return;
        }
        let working = self.calls.in_flight.is_some()
            || self
                .tracks
                .iter()
                .any(|track| track.image_step == ImageStep::Fetching || track.post_start == HookStep::Running);
        if working {
            let since = *self.writes.held_since.get_or_insert(self.clock.now);
            if !self.clock.reached(after_millis(since, HOLD_MS)) {
                return;
            }
        }
        self.writes.held_since = None;
        let status = self.status(self.clock.now);
        if status != *self.pod.pod_status() {
            let status = self.writes.sending.insert(Arc::new(status)).clone();
            let version = self.pod.metadata.resource_version.clone().unwrap_or_default();
            self.actions.push(Action::Publish { status, version });
        }
    }

    pub(super) fn is_published(&self) -> bool {
        !self.writes.is_busy() && self.status(self.clock.now) == *self.pod.pod_status()
    }

    pub(super) fn published(&mut self, result: Result<String, WriteError>) {
        let Some(status) = self.writes.sending.take() else { return };
        match result {
            Ok(version) => {
                self.writes.retry = Retry::default();
                // The watch may already have brought this version, or a later one.
                if !is_no_later(Some(&version), self.pod.metadata.resource_version.as_ref()) {
                    let pod = Arc::make_mut(&mut self.pod);
                    pod.status = Some(Arc::unwrap_or_clone(status));
                    pod.metadata.resource_version = Some(version);
                } else if self.status(self.clock.now) != *self.pod.pod_status() {
                    // Keeps a server that rewrites what it is sent from being written to without pause.
                    self.writes.retry.again(self.clock.now, 20);
                }
            }
            Err(error) => self.write_failed(error),
        }
    }

    pub(super) fn removed(&mut self, result: Result<(), WriteError>) {
        self.writes.removing = false;
        match result {
            // A finalizer may keep the object, and a conflict means that its name has a new UID.
            Ok(()) | Err(WriteError::Conflict) => self.writes.removed = true,
            Err(error) => self.write_failed(error),
        }
    }

    fn write_failed(&mut self, error: WriteError) {
        self.gone |= error == WriteError::Gone;
        self.writes.retry.fail(self.clock.now, None);
    }
}
