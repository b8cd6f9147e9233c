//! Starting supervised containers: their order, back-off and images.

use davit_model::{Error, Image, PullPolicy, Role};

use super::{Action, Call, Machine, spec_at};
use crate::time::{after_seconds, go_duration, kubelet_backoff_seconds};
use crate::track::{HookStep, ImageStep, Track};
use crate::{ImageName, PodExt, pull_policy};

/// How long a failure stays in the status before its back-off replaces it, as it does between a kubelet's syncs.
const SHOW_EXIT_SECONDS: u32 = 1;
const SHOW_ERROR_SECONDS: u32 = 3;
/// How often to look whether a missing image has been loaded by other means.
const IMAGE_RECHECK_SECONDS: u32 = 12;

enum Progress {
    /// Nothing to do for now, so the next container may go ahead.
    Idle,
    Busy,
    Start(Call),
}

impl Machine {
    pub(super) fn start_containers(&mut self) -> Option<Call> {
        // Once an app container has run in this attempt, initialisation is history.
        let initialised = self.apps().any(|track| track.has_run() && !track.outdated);
        let mut waiting_for_init = false;
        for index in 0..self.tracks.len() {
            let role = self.tracks[index].role;
            if role == Role::Init && initialised || waiting_for_init && role != Role::Ephemeral {
                continue;
            }
            match self.advance(index) {
                Progress::Start(call) => return Some(call),
                Progress::Busy => return None,
                Progress::Idle => waiting_for_init |= !initialised && !self.tracks[index].has_initialised(),
            }
        }
        None
    }

    fn advance(&mut self, index: usize) -> Progress {
        let track = &self.tracks[index];
        if track.post_start != HookStep::Done && track.stopping.is_none() || track.image_step == ImageStep::Fetching {
            return Progress::Busy;
        }
        if track.has_run() && !(track.restarts(self.pod.restart_policy()) && self.has_backed_off(index)) {
            return Progress::Idle;
        }
        if self.tracks[index].retry_at.is_some_and(|at| !self.clock.reached(at)) {
            return Progress::Idle;
        }
        let track = &self.tracks[index];
        match &track.image_step {
            ImageStep::Ready(image) => Progress::Start(Call::Start {
                container: track.name.clone(),
                instance: track.next_instance(),
                image_user: image.user.clone(),
            }),
            _ => self.get_image(index),
        }
    }

    /// Whether the container has waited long enough since it ended. While it has not, its status says so.
    pub(super) fn has_backed_off(&mut self, index: usize) -> bool {
        let track = &self.tracks[index];
        let delay = if track.replacing || track.outdated && self.supervised() {
            0
        } else {
            kubelet_backoff_seconds(track.crashes)
        };
        let finished = track.ended().and_then(|ended| ended.finished_at.as_ref()).map_or(track.noticed, |at| at.0);
        // The backend's clock may be wrong in either direction; a time from before a restart of the host may be right.
        let due = after_seconds(finished.min(track.noticed), delay);
        let shown_for = if track.blocked.is_some() { SHOW_ERROR_SECONDS } else { SHOW_EXIT_SECONDS };
        let shown = after_seconds(track.noticed, shown_for);
        if self.clock.reached(due) {
            return true;
        }
        if !track.is_blocked_by("CrashLoopBackOff") && self.clock.reached(shown) {
            let (name, pod) = (track.name.clone(), self.pod.label());
            let message = format!("back-off {} restarting failed container={name} pod={pod}", go_duration(delay));
            self.tracks[index].block("CrashLoopBackOff", message);
            self.container_event(
                index,
                true,
                "BackOff",
                format!("Back-off restarting failed container {name} in pod {pod}"),
            );
        }
        false
    }

    fn get_image(&mut self, index: usize) -> Progress {
        let (pod, now) = (self.pod.clone(), self.clock.now);
        let spec = spec_at(&pod, index);
        let (container, image) = (spec.name.clone(), spec.image.clone().unwrap_or_default());
        if let Err(why) = ImageName::parse(&image) {
            let message =
                format!("Failed to apply default image tag {image:?}: couldn't parse image name {image:?}: {why}");
            self.container_event(index, true, "InspectFailed", message.clone());
            return self.lack_image(index, "InvalidImageName", message, after_seconds(now, IMAGE_RECHECK_SECONDS));
        }
        let track = &self.tracks[index];
        let recheck = after_seconds(now, IMAGE_RECHECK_SECONDS);
        let action = match pull_policy(&spec) {
            PullPolicy::IfNotPresent | PullPolicy::Never if track.image_step == ImageStep::Unchecked => {
                Action::FindImage { container, image }
            }
            PullPolicy::Never => {
                let message = format!("Container image {image:?} is not present with pull policy of Never");
                self.container_event(index, true, "ErrImageNeverPull", message.clone());
                return self.lack_image(index, "ErrImageNeverPull", message, recheck);
            }
            _ => match track.pull_at.filter(|at| *at > now) {
                Some(at) => {
                    let notice = format!("Back-off pulling image {image:?}");
                    let message = pull_back_off_message(track, &notice);
                    self.container_event(index, false, "BackOff", notice);
                    return self.lack_image(index, "ImagePullBackOff", message, at.min(recheck));
                }
                None => {
                    self.container_event(index, false, "Pulling", format!("Pulling image {image:?}"));
                    self.tracks[index].pull_at = Some(now);
                    Action::PullImage { container, image }
                }
            },
        };
        self.tracks[index].image_step = ImageStep::Fetching;
        self.actions.push(action);
        Progress::Busy
    }

    fn lack_image(&mut self, index: usize, reason: &str, message: String, retry_at: jiff::Timestamp) -> Progress {
        self.container_event(index, true, "Failed", format!("Error: {reason}"));
        let track = &mut self.tracks[index];
        track.block(reason, message);
        (track.image_step, track.retry_at) = (ImageStep::Unchecked, Some(retry_at));
        self.clock.reached(retry_at);
        Progress::Idle
    }

    pub(super) fn image_answered(
        &mut self,
        container: &str,
        image: &str,
        pulled: bool,
        result: Result<Option<Image>, Error>,
    ) {
        let now = self.clock.now;
        let awaited = |index: &usize| {
            self.tracks[*index].image_step == ImageStep::Fetching
                && spec_at(&self.pod, *index).image.as_deref() == Some(image)
        };
        let Some(index) = self.track_named(container).filter(awaited) else { return };
        let track = &mut self.tracks[index];
        match result {
            Ok(None) => track.image_step = ImageStep::Missing,
            Ok(Some(found)) => {
                let message = match track.pull_at.filter(|_| pulled) {
                    Some(began) => {
                        let took = format!("{:.3}s", now.duration_since(began).as_secs_f64());
                        format!(
                            "Successfully pulled image {image:?} in {took} ({took} including waiting). Image size: {} bytes.",
                            found.size
                        )
                    }
                    None => format!("Container image {image:?} already present on machine"),
                };
                (track.image_step, track.pull_failures, track.pull_at) = (ImageStep::Ready(Box::new(found)), 0, None);
                self.container_event(index, false, "Pulled", message);
            }
            Err(error) if pulled => {
                track.pull_failures = track.pull_failures.saturating_add(1);
                track.pull_at = Some(after_seconds(now, kubelet_backoff_seconds(track.pull_failures)));
                self.container_event(
                    index,
                    true,
                    "Failed",
                    format!("Failed to pull image {image:?}: {}", error.message),
                );
                self.lack_image(index, "ErrImagePull", error.message, after_seconds(now, SHOW_ERROR_SECONDS));
            }
            Err(error) => {
                let message = format!("Failed to inspect image {image:?}: {}", error.message);
                self.container_event(index, true, "InspectFailed", message.clone());
                self.lack_image(index, "ImageInspectError", message, after_seconds(now, SHOW_ERROR_SECONDS));
            }
        }
    }
}

/// Carries the last pull's error along for as long as the back-off lasts.
fn pull_back_off_message(track: &Track, notice: &str) -> String {
    match &track.blocked {
        Some(blocked) if blocked.reason == "ErrImagePull" => format!("{notice}: ErrImagePull: {}", blocked.message),
        Some(blocked) if blocked.reason == "ImagePullBackOff" => blocked.message.clone(),
        _ => notice.to_owned(),
    }
}
