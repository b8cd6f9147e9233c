//! A container that runs once for each of the job's tasks, on all its nodes, as an MPI program does.
//!
//! The launcher starts `davit-runner task` for each, which starts Apptainer there. The first task is on the job's own
//! node, and its container serves the probes and execs.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use davit_slurm_protocol::spec::Launcher;
use rustix::process::{Pid, Signal, kill_process};

use super::pod::Pod;
use super::scratch::Scratch;
use super::stage::{self, Plan};
use super::usage::Meter;
use crate::folder::PodFolder;
use crate::{command, files};

/// How often a task looks for an order to stop.
const SIGNAL_POLL: Duration = Duration::from_secs(1);

/// Tells all of a container's tasks to stop. A launcher would kill them at once, so this goes through a file.
pub struct Signals(PathBuf);

impl Signals {
    pub fn new(folder: &PodFolder, container: &str) -> Self {
        Self(folder.launch_file(container).with_extension("signal"))
    }

    pub fn send(&self, signal: Signal) {
        // If this fails, the tasks end when the grace period does.
        let _ = files::write_json(&self.0, &signal.as_raw());
    }

    fn wait(&self) -> Signal {
        loop {
            match files::read_json(&self.0).ok().flatten().and_then(Signal::from_named_raw) {
                Some(signal) => return signal,
                None => thread::sleep(SIGNAL_POLL),
            }
        }
    }
}

fn signal_note(folder: &PodFolder, container: &str) -> PathBuf {
    folder.launch_file(container).with_extension("signalled")
}

/// With a grace time for preemption, Slurm signals a job's tasks and not the job's own process.
pub fn were_signalled(folder: &PodFolder, container: &str) -> bool {
    files::read_json::<bool>(&signal_note(folder, container)).is_ok_and(|note| note.is_some())
}

/// The launcher's command, and where the first task will connect.
pub fn launcher(pod: &Pod, launcher: &Launcher, plan: &Plan) -> Result<(Command, UnixListener)> {
    let name = &plan.container.name;
    files::write_json(&pod.folder.launch_file(name), plan)?;
    let socket = pod.scratch.socket(&format!("tasks of {name}"));
    for stale in [&socket, &Signals::new(&pod.folder, name).0, &signal_note(&pod.folder, name)] {
        files::found(fs::remove_file(stale))?;
    }
    let mut command;
    match launcher {
        Launcher::Srun(options) => {
            command = Command::new("srun");
            command.args(["--overlap", "--kill-on-bad-exit", "--quiet", "--export=ALL"]).args(options);
            // Some releases of srun do not inherit this from the job.
            command.args(env::var("SLURM_CPUS_PER_TASK").map(|count| format!("--cpus-per-task={count}")));
        }
        Launcher::Mpiexec(options) => {
            command = Command::new("mpiexec");
            command.arg("-np").arg(env::var("SLURM_NTASKS").unwrap_or("1".into())).args(options);
        }
    }
    command.arg(command::own_path()?).arg("task").arg(&pod.folder.dir).arg(name);
    Ok((command, UnixListener::bind(socket)?))
}

/// One task. Returns its exit code.
pub fn run_one(folder: &PodFolder, name: &str) -> Result<u8> {
    let ranks = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
    let rank = ranks.iter().find_map(|name| env::var(name).ok()?.parse().ok()).context("the launcher gave no rank")?;
    let (spec, plan) =
        (folder.spec()?, files::read_json::<Plan>(&folder.launch_file(name))?.context("it has no plan")?);
    // Slurm signals the container too, and this process must outlive it to clean up.
    let signalled = Arc::<AtomicBool>::default();
    signal_hook::flag::register(signal_hook::consts::SIGTERM, signalled.clone())?;
    let scratch = Scratch::claim(&spec.runtime, folder)?;
    stage::check_host_paths(&spec, &plan.container)?;
    let mut apptainer = stage::prepare(&spec, folder, &scratch, &plan, &scratch.container_dir(name, rank))?;
    if rank == 0 {
        let job = UnixStream::connect(scratch.socket(&format!("tasks of {name}")));
        apptainer = stage::with_greeting(apptainer, job.context("the first task must be on the job's first node")?)?;
    }
    let mut child = apptainer.spawn().context("cannot run Apptainer")?;
    // Apptainer passes signals on to the container.
    let (process, signals) = (Pid::from_child(&child), Signals::new(folder, name));
    thread::spawn(move || kill_process(process, signals.wait()));
    let meter = Meter::start(folder, name, rank, process);
    let code = command::exit_code(child.wait()?);
    drop(meter);
    scratch.release();
    if signalled.load(Ordering::SeqCst) {
        files::write_json(&signal_note(folder, name), &true)?;
    }
    Ok(code as u8)
}
