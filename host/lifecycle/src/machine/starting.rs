//! Starting supervised containers: their order, back-off and images.

use std::time::Duration;

use davit_model::{Error, Image, PullPolicy, Role};

use super::state::{Machine, spec_at};
use crate::backoff::{go_duration, kubelet_backoff};
use crate::container::{HookStep, ImageStep, TrackedContainer};
use crate::image::ImageName;
use crate::protocol::{Action, Call, Event};
use crate::spec::{PodExt, pull_policy};
use crate::time::Monotonic;
use crate::waiting::{Blocker, WaitingReason};

/// How long a failure stays in the status before its back-off replaces it, as it does between a kubelet's syncs.
const SHOW_EXIT_SECONDS: u32 = 1;
const SHOW_ERROR_SECONDS: u32 = 3;
/// How often to look whether a missing image has been loaded by other means.
const IMAGE_RECHECK_SECONDS: u32 = 12;

/// What one container needs next.
enum Step {
    /// Nothing for now, so the next container may go ahead.
    Idle,
    /// It is waiting for its image or its hook, and the containers after it wait too.
    Busy,
    Start(Call),
}

impl Machine {
    pub(super) fn start_containers(&mut self) -> Option<Call> {
        // Once an app container has run in this attempt, initialisation is history.
        let initialised = self.apps().any(|app| app.has_run() && !app.outdated);
        let mut waiting_for_init = false;
        for index in 0..self.containers.len() {
            let role = self.containers[index].role;
            if role == Role::Init && initialised || waiting_for_init && role != Role::Ephemeral {
                continue;
            }
            match self.next_step(index) {
                Step::Start(call) => return Some(call),
                Step::Busy => return None,
                Step::Idle => waiting_for_init |= !initialised && !self.containers[index].has_initialised(),
            }
        }
        None
    }

    fn next_step(&mut self, index: usize) -> Step {
        let container = &self.containers[index];
        let awaits_hook = container.post_start != HookStep::Done && container.stopping.is_none();
        if awaits_hook || container.image_step == ImageStep::Fetching {
            return Step::Busy;
        }
        let wants_to_start =
            !container.has_run() || container.restarts(self.pod.restart_policy()) && self.has_backed_off(index);
        let container = &self.containers[index];
        if !wants_to_start || !self.timers.is_due(container.retry_at) {
            return Step::Idle;
        }
        match &container.image_step {
            ImageStep::Ready(image) => Step::Start(Call::Start {
                container: container.name.clone(),
                instance: container.next_instance(),
                image_user: image.user.clone(),
            }),
            _ => self.get_image(index),
        }
    }

    /// Whether the container has waited long enough since it ended. While it has not, its status says so.
    pub(super) fn has_backed_off(&mut self, index: usize) -> bool {
        let container = &self.containers[index];
        let did_not_crash = container.replacing || container.outdated && self.is_supervised();
        let delay = if did_not_crash { Duration::ZERO } else { kubelet_backoff(container.crashes) };
        if self.timers.reached(container.state_since.plus(delay)) {
            return true;
        }
        let shown_for = if container.blocked.is_some() { SHOW_ERROR_SECONDS } else { SHOW_EXIT_SECONDS };
        if !container.is_blocked_by(&WaitingReason::CrashLoopBackOff)
            && self.timers.reached(container.end_seen_at.plus_seconds(shown_for))
        {
            let (name, pod) = (container.name.clone(), self.pod.label());
            let message = format!("back-off {} restarting failed container={name} pod={pod}", go_duration(delay));
            self.containers[index].block(WaitingReason::CrashLoopBackOff, message);
            let message = format!("Back-off restarting failed container {name} in pod {pod}");
            self.container_event(index, Event::warning("BackOff", message));
        }
        false
    }

    fn get_image(&mut self, index: usize) -> Step {
        let pod = self.pod.clone();
        let spec = spec_at(&pod, index);
        let (name, image) = (spec.name.clone(), spec.image.clone().unwrap_or_default());
        let recheck_at = self.timers.in_seconds(IMAGE_RECHECK_SECONDS);
        if let Err(why) = ImageName::parse(&image) {
            let message =
                format!("Failed to apply default image tag {image:?}: couldn't parse image name {image:?}: {why}");
            self.container_event(index, Event::warning("InspectFailed", &message));
            return self.lack_image(index, WaitingReason::InvalidImageName, message, recheck_at);
        }
        let container = &self.containers[index];
        let backing_off_until = container.pull_at.filter(|at| *at > self.now());
        let action = match (pull_policy(&spec), backing_off_until) {
            (PullPolicy::IfNotPresent | PullPolicy::Never, _) if container.image_step == ImageStep::Unchecked => {
                Action::FindImage { container: name, image }
            }
            (PullPolicy::Never, _) => {
                let message = format!("Container image {image:?} is not present with pull policy of Never");
                self.container_event(index, Event::warning("ErrImageNeverPull", &message));
                return self.lack_image(index, WaitingReason::ErrImageNeverPull, message, recheck_at);
            }
            (_, Some(until)) => {
                let notice = format!("Back-off pulling image {image:?}");
                let message = pull_back_off_message(container, &notice);
                self.container_event(index, Event::normal("BackOff", notice));
                return self.lack_image(index, WaitingReason::ImagePullBackOff, message, until.min(recheck_at));
            }
            (_, None) => {
                self.container_event(index, Event::normal("Pulling", format!("Pulling image {image:?}")));
                self.containers[index].pull_at = Some(self.now());
                Action::PullImage { container: name, image }
            }
        };
        self.containers[index].image_step = ImageStep::Fetching;
        self.actions.push(action);
        Step::Busy
    }

    fn lack_image(&mut self, index: usize, reason: WaitingReason, message: String, retry_at: Monotonic) -> Step {
        self.container_event(index, Event::warning("Failed", format!("Error: {}", reason.as_str())));
        let container = &mut self.containers[index];
        container.block(reason, message);
        container.image_step = ImageStep::Unchecked;
        container.retry_at = Some(retry_at);
        self.timers.wake_at(retry_at);
        Step::Idle
    }

    pub(super) fn image_answered(
        &mut self,
        name: &str,
        image: &str,
        pulled: bool,
        result: Result<Option<Image>, Error>,
    ) {
        let is_awaited = |index: &usize| {
            self.containers[*index].image_step == ImageStep::Fetching
                && spec_at(&self.pod, *index).image.as_deref() == Some(image)
        };
        let Some(index) = self.index_of(name).filter(is_awaited) else { return };
        let (now, retry_at) = (self.now(), self.timers.in_seconds(SHOW_ERROR_SECONDS));
        let container = &mut self.containers[index];
        match result {
            Ok(None) => container.image_step = ImageStep::Missing,
            Ok(Some(found)) => {
                let message = match container.pull_at.take().filter(|_| pulled) {
                    Some(began) => pulled_message(image, now.since(began), found.size),
                    None => format!("Container image {image:?} already present on machine"),
                };
                container.image_step = ImageStep::Ready(Box::new(found));
                container.pull_failures = 0;
                self.container_event(index, Event::normal("Pulled", message));
            }
            Err(error) if pulled => {
                container.pull_failures = container.pull_failures.saturating_add(1);
                container.pull_at = Some(now.plus(kubelet_backoff(container.pull_failures)));
                let message = format!("Failed to pull image {image:?}: {}", error.message);
                self.container_event(index, Event::warning("Failed", message));
                self.lack_image(index, WaitingReason::ErrImagePull, error.message, retry_at);
            }
            Err(error) => {
                let message = format!("Failed to inspect image {image:?}: {}", error.message);
                self.container_event(index, Event::warning("InspectFailed", &message));
                self.lack_image(index, WaitingReason::ImageInspectError, message, retry_at);
            }
        }
    }
}

fn pulled_message(image: &str, took: Duration, size: u64) -> String {
    let took = format!("{:.3}s", took.as_secs_f64());
    format!("Successfully pulled image {image:?} in {took} ({took} including waiting). Image size: {size} bytes.")
}

/// Carries the last pull's error along for as long as the back-off lasts.
fn pull_back_off_message(container: &TrackedContainer, notice: &str) -> String {
    match &container.blocked {
        Some(Blocker { reason: WaitingReason::ErrImagePull, message }) => format!("{notice}: ErrImagePull: {message}"),
        Some(Blocker { reason: WaitingReason::ImagePullBackOff, message }) => message.clone(),
        _ => notice.to_owned(),
    }
}
