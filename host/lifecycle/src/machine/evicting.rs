//! Taking an eviction in, and knowing when it may be carried out.

use super::state::Machine;
use crate::pressure::{EVICTED, Eviction};
use crate::protocol::Event;
use crate::record::Record;
use crate::spec::PodExt;

/// How long an eviction waits to be stored. The machine's disk matters more than the pod's last status.
const STORE_WITHIN_SECONDS: u32 = 5;

impl Machine {
    /// Whether the pod runs or is about to, and has not been evicted already.
    pub(super) fn can_be_evicted(&self) -> bool {
        self.is_active() && self.progress.may_be_in_backend() && self.record.eviction.is_none() && !self.is_hurried
    }

    pub(super) fn is_being_evicted(&self) -> bool {
        let is_evicted = self.record.eviction.is_some() || self.was_evicted();
        (is_evicted || self.is_hurried && !self.progress.has_stopped()) && self.progress.may_be_in_backend()
    }

    pub(super) fn evict(&mut self, eviction: Eviction) {
        if !self.can_be_evicted() {
            return;
        }
        // To fail a pod whose sidecars are all that is left would have its Job repeat finished work.
        if self.has_run_its_course() {
            self.is_hurried = true;
        } else {
            self.pod_event(Event::warning(EVICTED, eviction.message.clone()));
            self.record.eviction = Some(Box::new(eviction));
            self.writes.eviction_due = Some(self.timers.in_seconds(STORE_WITHIN_SECONDS));
        }
    }

    /// The eviction's message, once it is time to kill the pod.
    pub(super) fn due_eviction(&mut self) -> Option<String> {
        let eviction = self.record.eviction.as_ref().filter(|_| self.terminal.is_none())?;
        let is_stored = Record::read(self.pod.pod_status()).is_some_and(|stored| stored.eviction.is_some());
        (is_stored || self.timers.is_due(self.writes.eviction_due)).then(|| eviction.message.clone())
    }

    /// Whether the stored status says that the host evicted the pod, and not a backend that runs pods whole.
    pub(super) fn was_evicted(&self) -> bool {
        self.is_supervised() && self.pod.pod_status().reason.as_deref() == Some(EVICTED)
    }
}
