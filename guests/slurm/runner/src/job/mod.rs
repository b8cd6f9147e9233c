//! The runner as a Slurm job. It does a kubelet's work for one pod, and goes on while Davit is away.
//!
//! This thread starts the containers in order and ends the pod. Each container has a [`keeper`] thread, and all share
//! one [`pod::Pod`].

mod instance;
mod keeper;
pub mod network;
mod output;
mod pod;
mod probes;
mod scratch;
pub mod sessions;
mod stage;
pub mod tasks;
mod tunnel;
mod usage;

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use davit_slurm_protocol::spec::{RestartPolicy, Role};
use davit_slurm_protocol::status::{Ending, Status, Termination};
use signal_hook::consts::{SIGINT, SIGTERM, SIGURG};
use signal_hook::iterator::Signals;

use self::network::Network;
use self::pod::{Pod, State};
use self::scratch::Scratch;
use crate::folder::{PodFolder, StopOrder};
use crate::{failure, files};

/// The login node signals each change. This only makes up for a signal that was lost.
const REREADING: Duration = Duration::from_secs(15);

/// Returns the job's exit code, for Slurm's accounting.
pub fn run(folder: PodFolder) -> Result<u8> {
    let job_id = env::var("SLURM_JOB_ID").context("this must run as a Slurm job")?;
    files::write_json_once(&folder.claim_file(), &job_id)?;
    let earlier = folder.status()?;
    let is_over = earlier.as_ref().is_some_and(|it| it.finished && it.ending != Some(Ending::Signalled));
    if is_over || files::read_json(&folder.claim_file())? != Some(job_id.clone()) {
        eprintln!("davit-runner: the pod has been run already, so job {job_id} does nothing");
        return Ok(0);
    }
    let spec = folder.spec()?;
    let must_not_rerun = earlier.is_some() && spec.restart_policy == RestartPolicy::Never;
    let status = Status { job_id, node: env::var("SLURMD_NODENAME")?, ..resumed(earlier.unwrap_or_default()) };
    let scratch = Scratch::claim(&spec.runtime, &folder)?;
    let pod = Arc::new(Pod::new(folder, spec, status, scratch));
    listen_for_orders(&pod)?;
    if must_not_rerun {
        pod.fail("Requeued", "Slurm started the job again, but the pod's restartPolicy is Never");
    }
    if let Err(error) = supervise(&pod) {
        let failure = failure::describe(&error);
        pod.fail(if failure.reason.is_empty() { "JobSetupFailed" } else { &failure.reason }, &failure.message);
    }
    wind_down(&pod);
    pod.publish_last()?;
    pod.scratch.release();
    Ok(pod.read(exit_code))
}

/// The status of a job that Slurm has requeued, as its new run takes it over.
fn resumed(mut status: Status) -> Status {
    for container in &mut status.containers {
        if let Some(started) = container.running.take() {
            let (reason, message) = ("ContainerStatusUnknown".into(), "The job was interrupted".into());
            container.ended =
                Some(Termination { exit_code: 137, reason, message, started: Some(started), finished: None });
        }
        (container.started, container.ready, container.waiting) = (false, false, None);
    }
    Status { containers: status.containers, ..Status::default() }
}

fn listen_for_orders(pod: &Arc<Pod>) -> Result<()> {
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, pod.signalled.clone())?;
    }
    let (mut signals, listener, rereader) = (Signals::new([SIGTERM, SIGINT, SIGURG])?, pod.clone(), pod.clone());
    read_orders(pod);
    thread::spawn(move || signals.forever().for_each(|_| read_orders(&listener)));
    thread::spawn(move || {
        loop {
            thread::sleep(REREADING);
            read_orders(&rereader);
        }
    });
    Ok(())
}

/// What cannot be read now is read the next time.
fn read_orders(pod: &Pod) {
    if let Ok(Some(StopOrder { deadline })) = files::read_json(&pod.folder.stop_file()) {
        pod.end(Ending::Orderly, Some(Duration::from_nanos(deadline.saturating_sub(files::now()))));
    }
    pod.notice_signal();
    if let Ok(spec) = pod.folder.spec() {
        pod.change(|state| state.spec = Arc::new(spec));
    }
}

/// Returns when the pod has run its course, or must end.
fn supervise(pod: &Arc<Pod>) -> Result<()> {
    // Nothing may run before the folder shows that something has.
    pod.publish()?;
    pod.keep_publishing();
    let spec = pod.spec();
    let network = Arc::new(Network::make(&spec.network)?);
    if let Some((tunnel, holder)) = spec.network.tunnel.clone().zip(network.holder()) {
        tunnel::connect(pod, tunnel, holder)?;
    }
    let socket = sessions::listen(pod)?;
    pod.change(|state| (state.status.ips, state.status.socket) = (network.ips.clone(), socket));

    for container in spec.containers.iter().filter(|container| container.role != Role::Ephemeral) {
        let name = &container.name;
        keeper::start(pod, &network, name);
        pod.wait(None, |state| {
            let has_passed = match container.role {
                Role::Init => false,
                Role::Sidecar => state.container(name).is_some_and(|status| status.started),
                Role::App | Role::Ephemeral => state.tried.contains(name),
            };
            has_passed || state.deadline.is_some() || !state.kept.contains(name)
        });
        if container.role == Role::Init && !pod.read(|state| state.container(name).is_some_and(|it| it.succeeded())) {
            return Ok(());
        }
    }
    loop {
        let added = |state: &State| {
            let is_new = |name: &&String| !state.kept.contains(*name) && !state.tried.contains(*name);
            state.names(Role::Ephemeral).find(is_new).cloned()
        };
        let is_over =
            |state: &State| state.deadline.is_some() || !state.names(Role::App).any(|it| state.kept.contains(it));
        pod.wait(None, |state| is_over(state) || added(state).is_some());
        match pod.read(|state| added(state).filter(|_| !is_over(state))) {
            Some(name) => keeper::start(pod, &network, &name),
            None => return Ok(()),
        }
    }
}

/// Sidecars stop after all the others, the last one first, unless the time is up.
fn wind_down(pod: &Pod) {
    pod.end(Ending::Orderly, None);
    let sidecars: Vec<_> = pod.read(|state| state.names(Role::Sidecar).cloned().collect());
    for (place, name) in sidecars.iter().enumerate().rev() {
        pod.wait_within_grace(Instant::now(), |state| state.kept.iter().all(|kept| sidecars[..=place].contains(kept)));
        pod.change(|state| state.dismissed.insert(name.clone()));
    }
    pod.wait(None, |state| state.kept.is_empty());
    sessions::drain(pod);
}

fn exit_code(state: &State) -> u8 {
    let counted = state.names(Role::Init).chain(state.names(Role::App));
    let mut codes =
        counted.map(|name| state.container(name).and_then(|it| it.ended.as_ref()).map_or(1, |end| end.exit_code));
    codes.find(|code| *code != 0).map_or(0, |code| code.clamp(1, 255) as u8)
}
