//! One container's life: its image, its starts, its hooks, its end and the back-off before the next start.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use davit_slurm_protocol::spec::{Action, Container, PullPolicy, RestartPolicy, Role};
use davit_slurm_protocol::status::{Ending, Termination};
use rustix::process::Signal;

use super::instance::{Doom, Instance};
use super::network::Network;
use super::pod::{Pod, State};
use super::{probes, stage, tasks};
use crate::images::{self, Found};
use crate::{failure, files};

/// As a kubelet has them.
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
const HEALTHY_RUN: Duration = Duration::from_secs(600);
const SHORTEST_GRACE: Duration = Duration::from_secs(2);

/// Gives a container its keeper, unless the pod is ending.
pub fn start(pod: &Arc<Pod>, network: &Arc<Network>, name: &str) {
    let Some(container) = pod.spec().containers.iter().find(|container| container.name == name).cloned() else {
        return;
    };
    if !pod.change(|state| state.deadline.is_none() && state.kept.insert(name.into())) {
        return;
    }
    let mut keeper = Keeper { pod: pod.clone(), network: network.clone(), container };
    thread::spawn(move || {
        keeper.keep();
        keeper.mark_tried();
        keeper.pod.change(|state| state.kept.remove(&keeper.container.name));
    });
}

fn back_off(earlier_failures: u32) -> Duration {
    LONGEST_BACK_OFF.min(FIRST_BACK_OFF * (1 << earlier_failures.min(8)))
}

struct Keeper {
    pod: Arc<Pod>,
    network: Arc<Network>,
    container: Container,
}

impl Keeper {
    fn keep(&mut self) {
        let name = self.container.name.clone();
        // After a requeue, init containers run again, since their emptyDir volumes are gone.
        let earlier = self.pod.read(|state| state.container(&name).and_then(|status| status.ended.clone()));
        if self.container.role != Role::Init && earlier.is_some_and(|ended| !self.restarts_after(&ended)) {
            return;
        }
        let (mut crashes, mut last_ran) = (0, Instant::now());
        while let Some(image) = self.wait_until_startable(last_ran) {
            let began = Instant::now();
            let ended = self.run(image);
            let is_edited = self.pod.read(|state| self.is_edited(state));
            if self.pod.read(|state| state.deadline.is_some()) || !(is_edited || self.restarts_after(&ended)) {
                return;
            }
            if ended.started.is_some() {
                last_ran = Instant::now();
            } else if self.gives_up(last_ran, &ended.reason, &ended.message) {
                return;
            }
            crashes = if is_edited || began.elapsed() > HEALTHY_RUN { 1 } else { crashes + 1 };
            if crashes > 1 {
                let (delay, title) = (back_off(crashes - 2), &self.pod.spec().title);
                let shown = match (delay.as_secs() / 60, delay.as_secs() % 60) {
                    (0, seconds) => format!("{seconds}s"),
                    (minutes, seconds) => format!("{minutes}m{seconds}s"),
                };
                self.pod.warn(&name, "BackOff", &format!("Back-off restarting failed container {name} in pod {title}"));
                self.block(
                    "CrashLoopBackOff",
                    format!("back-off {shown} restarting failed container={name} pod={title}"),
                );
                self.pause(delay);
            }
        }
    }

    fn restarts_after(&self, ended: &Termination) -> bool {
        match (self.container.role, self.pod.spec().restart_policy) {
            (Role::Sidecar, _) | (Role::App, RestartPolicy::Always) => true,
            (Role::Ephemeral, _) | (_, RestartPolicy::Never) => false,
            (Role::Init | Role::App, _) => ended.exit_code != 0,
        }
    }

    fn is_edited(&self, state: &State) -> bool {
        state
            .spec
            .containers
            .iter()
            .any(|it| it.name == self.container.name && it.image.name != self.container.image.name)
    }

    fn is_interrupted(&self, state: &State) -> bool {
        state.deadline.is_some() || self.is_edited(state)
    }

    fn pause(&self, delay: Duration) {
        self.pod.wait(Some(Instant::now() + delay), |state| self.is_interrupted(state));
    }

    fn mark_tried(&self) {
        self.pod.change(|state| state.tried.insert(self.container.name.clone()));
    }

    fn block(&self, reason: &str, message: String) {
        self.pod.change_container(&self.container.name, |status| status.waiting = Some((reason.into(), message)));
        self.mark_tried();
    }

    /// A pod that cannot start must not use up the account's hours.
    fn gives_up(&self, since: Instant, reason: &str, message: &str) -> bool {
        let limit = self.pod.spec().runtime.start_seconds;
        let is_over = limit > 0 && since.elapsed().as_secs() >= limit.into();
        if is_over && self.container.role != Role::Ephemeral {
            let name = &self.container.name;
            self.pod.fail(reason, &format!("Container {name} could not start, so the job was ended: {message}"));
        }
        is_over
    }

    /// Gives the image once the container can start, or none if the pod ends first.
    fn wait_until_startable(&mut self, since: Instant) -> Option<Found> {
        let name = self.container.name.clone();
        let mut failures = 0;
        while self.pod.read(|state| state.deadline.is_none()) {
            let spec = self.pod.spec();
            self.container = spec.containers.iter().find(|container| container.name == name)?.clone();
            let (reason, message) = match self.prepare() {
                Ok(Some(image)) => return Some(image),
                Ok(None) => continue,
                Err(error) => self.announce(&error),
            };
            if self.gives_up(since, &reason, &message) {
                return None;
            }
            let limit = Duration::from_secs(spec.runtime.start_seconds.into());
            let mut delay = back_off(failures);
            if reason == "ErrImagePull" {
                self.pause(SHORTEST_GRACE);
                let notice = format!("Back-off pulling image {:?}", self.container.image.name);
                self.pod.event(&name, "BackOff", &notice);
                self.pod.warn(&name, "Failed", "Error: ImagePullBackOff");
                self.block("ImagePullBackOff", format!("{notice}: ErrImagePull: {message}"));
                delay -= SHORTEST_GRACE;
            }
            self.pause(if limit.is_zero() { delay } else { delay.min(limit.saturating_sub(since.elapsed())) });
            failures += 1;
        }
        None
    }

    /// Shows why the container waits, with a kubelet's events. Returns the reason and the message.
    fn announce(&self, error: &anyhow::Error) -> (String, String) {
        let (name, failure) = (&self.container.name, failure::describe(error));
        let reason = if failure.reason.is_empty() { "CreateContainerError".into() } else { failure.reason };
        let message = failure.message;
        match reason.as_str() {
            "FailedMount" => self.pod.warn("", &reason, &message),
            "InvalidImageName" => self.pod.warn(name, "InspectFailed", &message),
            "ErrImageNeverPull" => self.pod.warn(name, &reason, &message),
            "ErrImagePull" => self.pod.warn(
                name,
                "Failed",
                &format!("Failed to pull image {:?}: {message}", self.container.image.name),
            ),
            _ => self.pod.warn(name, "Failed", &format!("Error: {message}")),
        }
        if reason.contains("Image") {
            self.pod.warn(name, "Failed", &format!("Error: {reason}"));
        }
        if reason != "FailedMount" {
            self.block(&reason, message.clone());
        }
        (reason, message)
    }

    /// None if it was interrupted.
    fn prepare(&self) -> Result<Option<Found>> {
        let spec = self.pod.spec();
        stage::check_host_paths(&spec, &self.container)?;
        let Some(image) = self.image()? else { return Ok(None) };
        let security = &self.container.security;
        let of_image = image.config.as_ref().and_then(|config| config.user.split(':').next()).unwrap_or_default();
        let objection = match (security.user, of_image.parse::<u32>()) {
            _ if !security.non_root || !spec.runtime.user_namespaces => return Ok(Some(image)),
            (Some(1..), _) | (None, Ok(1..)) => return Ok(Some(image)),
            (Some(0), _) => "container's runAsUser breaks non-root policy".into(),
            (None, Err(_)) if !of_image.is_empty() => {
                format!(
                    "container has runAsNonRoot and image has non-numeric user ({of_image}), cannot verify user is non-root"
                )
            }
            (None, _) => "container has runAsNonRoot and image will run as root".into(),
        };
        let message = format!("{objection} (pod: {:?}, container: {})", spec.title, self.container.name);
        Err(failure::waiting("CreateContainerConfigError", message))
    }

    fn image(&self) -> Result<Option<Found>> {
        let (spec, name, image) = (self.pod.spec(), &self.container.name, self.container.image.clone());
        let may_pull =
            !spec.runtime.images.pull_on_login && !images::is_path(&image) && image.policy != PullPolicy::Never;
        match images::find(&spec.runtime, &image)? {
            Some(found) if !(may_pull && image.policy == PullPolicy::Always) => {
                self.pod.event(name, "Pulled", &format!("Container image {:?} already present on machine", image.name));
                return Ok(Some(found));
            }
            None if !may_pull => {
                let message = format!("Container image {:?} is not present with pull policy of Never", image.name);
                return Err(failure::waiting("ErrImageNeverPull", message));
            }
            _ => self.pod.event(name, "Pulling", &format!("Pulling image {:?}", image.name)),
        }
        let (began, outcome) = (Instant::now(), Arc::new(OnceLock::new()));
        let (pod, slot) = (self.pod.clone(), outcome.clone());
        thread::spawn(move || {
            let pulled = images::pull(&spec.runtime, &image).map_err(|error| failure::describe(&error).message);
            pod.change(|_| slot.set(pulled).is_ok())
        });
        self.pod.wait(None, |state| outcome.get().is_some() || self.is_interrupted(state));
        let found = outcome.get().cloned().transpose().map_err(|message| failure::waiting("ErrImagePull", message))?;
        let message = format!("Successfully pulled image {:?} in {:.1?}", self.container.image.name, began.elapsed());
        Ok(found.inspect(|_| self.pod.event(name, "Pulled", &message)))
    }

    /// Runs one instance to its end.
    fn run(&self, image: Found) -> Termination {
        let (pod, name) = (&self.pod, &self.container.name);
        let earlier = pod.read(|state| state.container(name).cloned()).unwrap_or_default();
        let number = earlier.instance + u32::from(earlier.has_run());
        let show = |running, ended: Option<Termination>| {
            let is_settled = ended.is_some() && pod.read(|state| state.status.ending.is_none());
            pod.change_container(name, |status| {
                status.is_settled = is_settled;
                (status.instance, status.previous, status.waiting) = (number, earlier.ended.clone(), None);
                (status.image, status.image_id) = (self.container.image.name.clone(), image.id.clone());
                (status.running, status.ended, status.started, status.ready) = (running, ended, false, false);
            });
        };
        let mut ended = match Instance::start(pod, &self.network, &self.container, &image, number) {
            Ok(instance) => {
                pod.change(|state| state.instances.insert(name.clone(), instance.clone()));
                if self.post_start(&instance) {
                    show(Some(instance.started), None);
                    probes::start(pod, &self.container, &instance);
                    self.mark_tried();
                }
                self.wait_for_end(&instance);
                pod.change(|state| state.instances.remove(name));
                instance.finish()
            }
            Err(error) => {
                let message = failure::describe(&error).message;
                pod.warn(name, "Failed", &format!("Error: {message}"));
                Termination {
                    exit_code: 128,
                    reason: "StartError".into(),
                    message,
                    started: None,
                    finished: Some(files::now()),
                }
            }
        };
        if ended.exit_code == 0 && tasks::were_signalled(&pod.folder, name) {
            pod.end(Ending::Signalled, None);
        }
        // Otherwise a container that leaves politely would count as done, and not run again after a requeue.
        if pod.notice_signal() && ended.exit_code == 0 && pod.spec().restart_policy != RestartPolicy::Never {
            (ended.exit_code, ended.message) = (143, "The job was interrupted, and the container exited with 0".into());
        }
        show(None, Some(ended.clone()));
        self.mark_tried();
        ended
    }

    fn must_stop(&self, state: &State) -> bool {
        let its_turn = self.container.role != Role::Sidecar || state.dismissed.contains(&self.container.name);
        state.deadline.is_some() && its_turn
    }

    /// Runs a hook beside this thread, and gives the place where its success will show.
    fn begin_hook(&self, instance: &Arc<Instance>, action: &Action, kind: &'static str) -> Arc<OnceLock<bool>> {
        let outcome = Arc::new(OnceLock::new());
        let (pod, instance, action, name) =
            (self.pod.clone(), instance.clone(), action.clone(), self.container.name.clone());
        let slot = outcome.clone();
        thread::spawn(move || {
            let passed = matches!(instance.check(&action, None), Some(Ok(())));
            if !passed {
                pod.warn(&name, &format!("Failed{kind}Hook"), &format!("{kind}Hook failed"));
            }
            pod.change(|_| slot.set(passed))
        });
        outcome
    }

    /// Returns whether the container may be shown as running.
    fn post_start(&self, instance: &Arc<Instance>) -> bool {
        let Some(action) = &self.container.post_start else { return true };
        let passed = self.begin_hook(instance, action, "PostStart");
        self.pod.wait(None, |state| passed.get().is_some() || instance.has_ended() || self.must_stop(state));
        if passed.get() == Some(&false) {
            let _ = instance.doom.set(Doom { message: "FailedPostStartHook".into(), grace_seconds: None });
        }
        passed.get() == Some(&true)
    }

    fn wait_for_end(&self, instance: &Arc<Instance>) {
        let (pod, name) = (&self.pod, &self.container.name);
        pod.wait(None, |state| {
            instance.has_ended() || instance.doom.get().is_some() || self.must_stop(state) || self.is_edited(state)
        });
        if instance.has_ended() {
            return;
        }
        let edit =
            Doom { message: format!("Container {name} definition changed, will be restarted"), grace_seconds: None };
        let doom = (!pod.read(|state| self.must_stop(state))).then(|| instance.doom.get_or_init(|| edit));
        let own_deadline = doom.map(|doom| {
            pod.event(name, "Killing", &doom.message);
            Instant::now() + Duration::from_secs(doom.grace_seconds.unwrap_or(pod.spec().grace_seconds).into())
        });
        let deadline = |state: &State| own_deadline.into_iter().chain(state.deadline).min();
        if let Some(action) = &self.container.pre_stop {
            let passed = self.begin_hook(instance, action, "PreStop");
            pod.wait_until(deadline, |_| passed.get().is_some() || instance.has_ended());
        }
        instance.ask_to_stop();
        let earliest = Instant::now() + SHORTEST_GRACE;
        if !pod.wait_until(|state| deadline(state).max(Some(earliest)), |_| instance.has_ended()) {
            instance.signal(Signal::KILL);
            pod.wait(None, |_| instance.has_ended());
        }
    }
}
