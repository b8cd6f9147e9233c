//! What follows from the provider's answer to each call.

use davit_model::{Error, ErrorKind, Outcome, Signal, Termination, Waiting};

use super::{Call, Failure, Known, Machine, Reply};
use crate::record::Stage;
use crate::time::{Retry, after_seconds};
use crate::track::{ImageStep, Run};
use crate::{PodExt, Refusal};

/// How long a container that could not be made waits before the next try, unless its sources change first.
const CONTAINER_RETRY_SECONDS: u32 = 10;

impl Machine {
    pub(super) fn replied(&mut self, reply: Result<Reply, Failure>) {
        let Some(call) = self.calls.in_flight.take() else { return };
        match reply {
            Ok(Reply::Observed(report)) => {
                (self.calls.unsure, self.calls.observe_retry) = (false, Retry::default());
                match report {
                    Some(report) => self.observed(&report),
                    None => self.observed_absent(),
                }
            }
            Ok(Reply::Changed(outcome)) => self.changed(&call, outcome),
            Ok(Reply::Text(tail)) => self.log_tail_came(&call, tail),
            Ok(Reply::Done) if call == Call::Prepare => self.calls.prepared = true,
            Ok(Reply::Done) => self.calls.update_retry = Retry::default(),
            Err(failure) => self.failed(&call, failure),
        }
    }

    fn changed(&mut self, call: &Call, outcome: Outcome) {
        let now = self.clock.now;
        self.calls.change_retry = Retry::default();
        if outcome.handle.is_some() {
            self.record.handle = outcome.handle;
        }
        let done = outcome.again_ms.is_none();
        match call {
            Call::Create if done => {
                self.record.stage = Stage::Created;
                self.problem = None;
                self.tracks.iter_mut().for_each(|track| track.blocked = None);
            }
            Call::Start { container, .. } => {
                if let Some(index) = self.track_named(container) {
                    self.announce_start(index);
                    // Holds only if the report does not show the instance, and then keeps the host from spinning.
                    self.tracks[index].retry_at = Some(after_seconds(now, 1));
                }
            }
            Call::Signal { container, signal, .. } => self.signalled(container, *signal),
            Call::Stop { .. } => self.calls.stopped = done,
            Call::Delete if done => {
                (self.calls.deleted, self.calls.unsure, self.known) = (true, false, Known::Absent);
                return;
            }
            _ => {}
        }
        if let Some(delay) = outcome.again_ms {
            self.calls.change_retry.again(now, delay);
        }
        match outcome.report {
            Some(report) => self.observed(&report),
            None if done => self.calls.unsure = !matches!(call, Call::Signal { .. }) && self.terminal.is_none(),
            None => {}
        }
        // Without an event stream, nothing else would tell how a signal was taken.
        self.calls.stale |=
            matches!(call, Call::Signal { signal: Signal::Kill, .. }) && !self.node.provider.capabilities.watch;
    }

    fn log_tail_came(&mut self, call: &Call, tail: String) {
        let Call::LogTail { container, .. } = call else { return };
        let Some(index) = self.track_named(container) else { return };
        if let Run::Ended(ended) = &mut self.tracks[index].run {
            ended.message = Some(tail).filter(|tail| !tail.is_empty());
        }
        self.limit_message(index);
    }

    fn failed(&mut self, call: &Call, failure: Failure) {
        let now = self.clock.now;
        let (message, delay) = match &failure {
            Failure::Backend(error) => (error.message.clone(), error.retry_after_ms),
            Failure::Mount(message) | Failure::Config { message, .. } => (message.clone(), None),
        };
        match call {
            Call::Observe => {
                self.calls.stale = true;
                self.calls.observe_retry.fail(now, delay);
                if self.calls.observe_retry.failures == 3 {
                    self.pod_event(true, "FailedSync", format!("error determining status: {message}"));
                }
            }
            Call::Prepare | Call::Create => self.create_failed(failure),
            Call::Start { container, instance, .. } => self.start_failed(container, *instance, failure),
            Call::LogTail { .. } => {}
            Call::UpdateFiles | Call::UpdateSpec => self.update_failed(call, failure),
            Call::Signal { .. } | Call::Stop { .. } | Call::Delete => {
                self.calls.change_retry.fail(now, delay);
                self.calls.stale |= *call != Call::Delete;
                self.pod_event(true, "FailedKillPod", format!("error killing pod: {message}"));
            }
        }
    }

    fn create_failed(&mut self, failure: Failure) {
        let now = self.clock.now;
        let unknown = matches!(&failure, Failure::Backend(error) if error.kind == ErrorKind::UnknownOutcome);
        self.calls.unsure |= unknown;
        self.calls.in_doubt |= unknown;
        self.calls.prepared = false;
        if !unknown && !self.node.provider.profile.deduplicates && self.record.handle.is_none() {
            // Nothing was started, so a later owner need not count the pod as lost.
            (self.record.stage, self.calls.create_sent) = (Stage::Planned, false);
        }
        let mut delay = None;
        match failure {
            Failure::Backend(error) if error.is_permanent() && self.record.attempt == 0 => {
                let reason = if error.reason.is_empty() { "RefusedByProvider" } else { &error.reason };
                self.refusal = Some(Refusal::lasting(reason, error.message.clone()));
                return;
            }
            Failure::Backend(error) => {
                delay = error.retry_after_ms;
                self.pod_event(
                    true,
                    "FailedCreatePodSandBox",
                    format!("Failed to create pod sandbox: {}", error.message),
                );
                self.problem = Some(Waiting { reason: reason_for(&error), message: error.message });
            }
            Failure::Mount(message) => {
                self.pod_event(true, "FailedMount", message);
                self.problem = Some(Waiting { reason: String::new(), message: String::new() });
            }
            Failure::Config { container, message } => {
                self.misconfigured(&container, message);
                self.problem = Some(Waiting { reason: String::new(), message: String::new() });
            }
        }
        self.calls.change_retry.fail(now, delay);
    }

    fn start_failed(&mut self, container: &str, instance: u32, failure: Failure) {
        let now = self.clock.now;
        let Some(index) = self.track_named(container) else { return };
        let error = match failure {
            Failure::Backend(error) => error,
            Failure::Mount(message) | Failure::Config { message, .. } => return self.misconfigured(container, message),
        };
        self.calls.unsure = true;
        let start_error = error.reason == "StartError";
        if start_error {
            self.container_event(index, false, "Created", format!("Created container: {container}"));
        }
        self.container_event(index, true, "Failed", format!("Error: {}", error.message));
        let policy = self.pod.restart_policy();
        let track = &mut self.tracks[index];
        if start_error {
            // The provider's own account of the instance, if it has one, comes with the next observation.
            let image = std::mem::replace(&mut track.image_step, ImageStep::Unchecked);
            track.begin(instance, jiff::Timestamp::UNIX_EPOCH, now);
            if let ImageStep::Ready(image) = image {
                track.image_id = image.id;
            }
            let crashes = track.crashes;
            let (reason, message) = (error.reason, error.message.clone());
            track.end(&Termination { exit_code: 128, reason, message, started: None, finished: None }, now);
            track.crashes = crashes;
            if track.restarts(policy) {
                track.block("RunContainerError", error.message);
            }
        } else {
            let brief = matches!(error.kind, ErrorKind::UnknownOutcome | ErrorKind::Unavailable);
            let seconds =
                error.retry_after_ms.map_or(if brief { 2 } else { CONTAINER_RETRY_SECONDS }, |ms| ms.div_ceil(1000));
            track.retry_at = Some(after_seconds(now, seconds.clamp(1, 300)));
            track.image_step = ImageStep::Unchecked;
            track.block(if error.reason.is_empty() { "CreateContainerError" } else { &error.reason }, error.message);
        }
    }

    fn misconfigured(&mut self, container: &str, message: String) {
        let Some(index) = self.track_named(container) else { return };
        self.container_event(index, true, "Failed", format!("Error: {message}"));
        let track = &mut self.tracks[index];
        track.block("CreateContainerConfigError", message);
        track.image_step = ImageStep::Unchecked;
        track.retry_at = Some(after_seconds(self.clock.now, CONTAINER_RETRY_SECONDS));
    }

    fn update_failed(&mut self, call: &Call, failure: Failure) {
        let (reason, message, delay, again) = match failure {
            Failure::Backend(error) => {
                ("FailedSync", error.message.clone(), error.retry_after_ms, !error.is_permanent())
            }
            Failure::Mount(message) => ("FailedMount", message, None, true),
            Failure::Config { container, message } => {
                self.calls.update_retry.fail(self.clock.now, None);
                self.calls.spec_stale = true;
                return self.misconfigured(&container, message);
            }
        };
        self.pod_event(true, reason, message);
        self.calls.update_retry.fail(self.clock.now, delay);
        *if *call == Call::UpdateSpec { &mut self.calls.spec_stale } else { &mut self.calls.files_stale } |= again;
    }
}

fn reason_for(error: &Error) -> String {
    match error.kind {
        _ if !error.reason.is_empty() => &error.reason,
        ErrorKind::Invalid | ErrorKind::Unsupported => "RefusedByProvider",
        ErrorKind::NoCapacity => "BackendFull",
        ErrorKind::Throttled => "BackendThrottled",
        ErrorKind::Denied => "BackendDenied",
        ErrorKind::Unavailable | ErrorKind::UnknownOutcome => "BackendUnavailable",
    }
    .to_owned()
}
