//! What follows from the provider's answer to each call.

use davit_model::{ContainerUser, Error, ErrorKind, Outcome, Signal, Termination, Waiting};
use jiff::Timestamp;

use super::progress::{Admission, CreateProblem, CreateRequest, Freshness, Observed, Progress};
use super::state::Machine;
use crate::admission::{Refusal, RefusalReason};
use crate::backoff::Retry;
use crate::container::{ImageStep, InstanceState};
use crate::protocol::{Call, Event, Failure, Reply, START_ERROR, TunnelAddress};
use crate::record::Stage;
use crate::spec::PodExt;
use crate::waiting::WaitingReason;

/// How long a container that could not be made waits before the next try, unless its sources change first.
const CONTAINER_RETRY_SECONDS: u32 = 10;
/// The same, where the backend was only out of reach.
const BRIEF_RETRY_SECONDS: u32 = 2;
/// This many failed observations in a row are worth an event.
const FAILURES_WORTH_TELLING: u32 = 3;

impl Machine {
    pub(super) fn replied(&mut self, reply: Result<Reply, Failure>) {
        let Some(call) = self.calls.in_flight.take() else { return };
        match reply {
            Ok(Reply::Observed(report)) => {
                self.calls.observe_retry = Retry::default();
                match report {
                    Some(report) => self.observed_present(&report),
                    None => self.observed_absent(),
                }
            }
            Ok(Reply::Changed(outcome)) => self.changed(&call, outcome),
            Ok(Reply::Text(tail)) => self.log_tail_came(&call, tail),
            Ok(Reply::Resized(outcome)) => self.resize_answered(&call, Ok(outcome)),
            Ok(Reply::User(user)) => self.user_came(&call, user),
            Ok(Reply::Addressed(address)) => self.addressed(address),
            Ok(Reply::Done) if call == Call::Prepare => self.prepared(),
            Ok(Reply::Done) => self.updates.retry = Retry::default(),
            Err(failure) => self.failed(&call, failure),
        }
    }

    fn addressed(&mut self, address: TunnelAddress) {
        self.record.tunnel = Some(address);
        if self.progress.create_request() == CreateRequest::Sent {
            self.progress = Progress::creating(CreateRequest::NotSent);
        }
    }

    /// All that the create needs is at hand, so the intent to send it can be stored.
    fn prepared(&mut self) {
        if self.record.stage == Stage::Planned && !self.is_deleting() {
            self.record.stage = Stage::Intended(self.node.owner_id);
        }
    }

    fn changed(&mut self, call: &Call, outcome: Outcome) {
        self.calls.change_retry = Retry::default();
        if outcome.handle.is_some() {
            self.record.handle = outcome.handle;
        }
        let done = outcome.again_ms.is_none();
        match call {
            Call::Create if done => {
                self.mark_created();
                self.problem = None;
                for container in &mut self.containers {
                    container.blocked = None;
                }
            }
            Call::Start { container, .. } => {
                if let Some(index) = self.index_of(container) {
                    self.announce_start(index);
                    // A report of the new instance clears this. Without one, it keeps the host from spinning.
                    self.containers[index].retry_at = Some(self.timers.in_seconds(1));
                }
            }
            Call::Signal { container, signal, .. } => self.signalled(container, *signal),
            Call::Stop { .. } if done => self.progress = Progress::Stopped,
            Call::Delete if done => {
                self.progress = Progress::Deleted;
                self.observed = Observed::Absent;
                self.calls.freshness = Freshness::Current;
                return;
            }
            _ => {}
        }
        if let Some(delay) = outcome.again_ms {
            self.calls.change_retry.again(self.now(), delay);
        }
        let is_signal = matches!(call, Call::Signal { .. });
        match outcome.report {
            Some(report) => self.observed_present(&report),
            None if done && !is_signal && self.terminal.is_none() => self.needs_observation(Freshness::Unreliable),
            None => {}
        }
        // Without an event stream, nothing else would tell how a kill was taken.
        if matches!(call, Call::Signal { signal: Signal::Kill, .. }) && !self.node.provider.capabilities.watch {
            self.needs_observation(Freshness::Stale);
        }
    }

    fn log_tail_came(&mut self, call: &Call, tail: String) {
        let Call::LogTail { container, .. } = call else { return };
        let Some(index) = self.index_of(container) else { return };
        if let InstanceState::Ended(ended) = &mut self.containers[index].state {
            ended.message = Some(tail).filter(|tail| !tail.is_empty());
        }
        self.limit_message(index);
    }

    fn user_came(&mut self, call: &Call, user: Option<ContainerUser>) {
        let Call::User { container, .. } = call else { return };
        if let Some((index, user)) = self.index_of(container).zip(user) {
            self.containers[index].runs_as(&user);
        }
    }

    fn failed(&mut self, call: &Call, failure: Failure) {
        match call {
            Call::Observe => {
                self.needs_observation(self.calls.observing_because);
                self.calls.observe_retry.fail(self.now(), failure.retry_after_ms());
                if self.calls.observe_retry.failures == FAILURES_WORTH_TELLING {
                    self.report_fault("FailedSync", format!("error determining status: {}", failure.message()));
                }
            }
            Call::Prepare | Call::Create => self.create_failed(failure),
            Call::Start { container, instance, .. } => self.start_failed(container, *instance, failure),
            Call::LogTail { .. } | Call::User { .. } => {}
            Call::Resize { .. } => self.resize_answered(call, Err(failure)),
            Call::UpdateFiles | Call::UpdateSpec => self.update_failed(call, failure),
            Call::Signal { .. } | Call::Stop { .. } | Call::Delete => {
                self.calls.change_retry.fail(self.now(), failure.retry_after_ms());
                if *call != Call::Delete {
                    self.needs_observation(Freshness::Stale);
                }
                self.report_fault("FailedKillPod", format!("error killing pod: {}", failure.message()));
            }
        }
    }

    fn create_failed(&mut self, failure: Failure) {
        if matches!(&failure, Failure::Backend(error) if error.kind == ErrorKind::UnknownOutcome) {
            self.progress = Progress::creating(CreateRequest::InDoubt);
            self.needs_observation(Freshness::Unreliable);
        } else if !self.backend_deduplicates() && self.record.handle.is_none() {
            // Nothing was started, so a later owner need not count the pod as lost.
            self.record.stage = Stage::Planned;
            if self.progress != Progress::NotSubmitted {
                self.progress = Progress::creating(CreateRequest::NotSent);
            }
        }
        // A pod that has run before is never refused: its next attempt waits for things to be mended.
        if let Some(refusal) = refusal_for(&failure).filter(|_| self.record.attempt == 0)
            && let Some(permit) = self.admission.permit()
        {
            self.admission = Admission::Refused(permit.clone(), refusal);
            return;
        }
        self.calls.change_retry.fail(self.now(), failure.retry_after_ms());
        self.problem = Some(CreateProblem::MissingInput);
        match failure {
            Failure::Backend(error) => {
                self.report_fault("FailedCreatePodSandBox", format!("Failed to create pod sandbox: {}", error.message));
                let waiting = Waiting { reason: waiting_reason_for(&error), message: error.message };
                self.problem = Some(CreateProblem::Backend(waiting));
            }
            Failure::Config { container, message } => self.misconfigured(&container, message),
            Failure::NetworkNotReady(why) => {
                self.pod_event(Event::warning("NetworkNotReady", format!("network is not ready: {why}")));
            }
            other => self.pod_event(Event::warning("FailedMount", other.message())),
        }
    }

    fn start_failed(&mut self, name: &str, instance: u32, failure: Failure) {
        let Some(index) = self.index_of(name) else { return };
        match failure {
            Failure::Backend(error) => self.container_not_made(index, error),
            Failure::ProcessDidNotStart(message) => self.process_did_not_start(index, instance, message),
            other => return self.misconfigured(name, other.message().to_owned()),
        }
        self.needs_observation(Freshness::Unreliable);
    }

    fn container_not_made(&mut self, index: usize, error: Error) {
        self.container_event(index, Event::warning("Failed", format!("Error: {}", error.message)));
        let delay = match (error.retry_after_ms, error.kind) {
            (Some(requested), _) => requested.div_ceil(1000).clamp(1, 300),
            (None, ErrorKind::UnknownOutcome | ErrorKind::Unavailable) => BRIEF_RETRY_SECONDS,
            (None, _) => CONTAINER_RETRY_SECONDS,
        };
        let reason = if error.reason.is_empty() {
            WaitingReason::CreateContainerError
        } else {
            WaitingReason::parse(&error.reason)
        };
        let container = &mut self.containers[index];
        container.retry_at = Some(self.timers.in_seconds(delay));
        container.image_step = ImageStep::Unchecked;
        container.block(reason, error.message);
    }

    /// Records a failed run. The provider's own account of it, if it has one, comes with the next observation.
    fn process_did_not_start(&mut self, index: usize, instance: u32, message: String) {
        let name = &self.containers[index].name;
        self.container_event(index, Event::normal("Created", format!("Created container: {name}")));
        self.container_event(index, Event::warning("Failed", format!("Error: {message}")));

        let now = self.timers.now;
        let container = &mut self.containers[index];
        let image = std::mem::take(&mut container.image_step);
        // A kubelet dates such a start at the epoch. That must not pass for a long run, which would reset the back-off.
        container.begin(instance, Timestamp::UNIX_EPOCH, now);
        let crashes = container.crashes;
        let reason = START_ERROR.to_owned();
        container
            .end(&Termination { exit_code: 128, reason, message: message.clone(), started: None, finished: None }, now);
        container.crashes = crashes;
        if let ImageStep::Ready(image) = image {
            container.image_id = image.id;
        }
        if container.restarts(self.pod.restart_policy()) {
            container.block(WaitingReason::RunContainerError, message);
        }
    }

    fn misconfigured(&mut self, name: &str, message: String) {
        let Some(index) = self.index_of(name) else { return };
        self.container_event(index, Event::warning("Failed", format!("Error: {message}")));
        let container = &mut self.containers[index];
        container.block(WaitingReason::CreateContainerConfigError, message);
        container.image_step = ImageStep::Unchecked;
        container.retry_at = Some(self.timers.in_seconds(CONTAINER_RETRY_SECONDS));
    }

    fn update_failed(&mut self, call: &Call, failure: Failure) {
        self.updates.retry.fail(self.now(), failure.retry_after_ms());
        if refusal_for(&failure).is_none() {
            self.updates.spec |= *call == Call::UpdateSpec;
            self.updates.files |= *call == Call::UpdateFiles;
        }
        match failure {
            Failure::Backend(error) => self.report_fault("FailedSync", error.message),
            Failure::Config { container, message } => self.misconfigured(&container, message),
            other => self.pod_event(Event::warning("FailedMount", other.message())),
        }
    }
}

/// None if the same request could succeed later.
fn refusal_for(failure: &Failure) -> Option<Refusal> {
    match failure {
        Failure::Backend(error) if error.is_permanent() => {
            let reason = Some(error.reason.clone()).filter(|reason| !reason.is_empty());
            Some(Refusal::new(RefusalReason::ByProvider(reason), &error.message))
        }
        Failure::Unsupported(message) => Some(Refusal::new(RefusalReason::UnsupportedByProvider, message)),
        Failure::TooLarge(message) => Some(Refusal::new(RefusalReason::PodTooLarge, message)),
        _ => None,
    }
}

fn waiting_reason_for(error: &Error) -> String {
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
