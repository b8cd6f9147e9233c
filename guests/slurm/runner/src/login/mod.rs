//! The runner on the login node. Each SSH command brings one request, and nothing stays running but the watch and
//! image pulls.

mod claims;
mod ending;
mod logs;
mod node;
mod observe;
mod projection;
pub mod pulls;
mod queue;
mod site;
mod submit;
mod watch;

use std::io::{self, Write};
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use davit_slurm_protocol::GREETING;
use davit_slurm_protocol::login::{Call, Failure, Request};
use serde::Serialize;

use self::node::NodeFolder;
use crate::folder::PodFolder;
use crate::{command, failure};

pub fn serve() -> Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    // The parser's own message could quote a secret.
    let Request { node, call } =
        serde_json::from_str(&line).ok().context("the request is cut off or from a newer Davit")?;
    greet()?;
    let node = match NodeFolder::new(node) {
        Ok(node) => node,
        Err(error) => return reply::<()>(Err(error)),
    };
    match call {
        Call::Describe { partition } => reply(site::describe(partition.as_deref())),
        Call::Preflight { runtime, options, private_network } => {
            reply(site::preflight(&node, &runtime, &options, private_network))
        }
        Call::Submit(submission) => reply(submit::submit(&node, *submission)),
        Call::Observe { pods } => reply(observe::observe(&node, &pods)),
        Call::List => reply(observe::list(&node)),
        Call::Stop { pod, grace_seconds } => reply(ending::stop(&node, &pod, grace_seconds)),
        Call::Delete { pod } => reply(ending::delete(&node, &pod)),
        Call::UpdateFiles { pod, files } => reply(node.pod(&pod).and_then(|pod| projection::update(&pod, &files))),
        Call::UpdateSpec { pod, spec } => reply(submit::update_spec(&node, &pod, *spec)),
        Call::Logs(query) => reply(node.pod(&query.pod).and_then(|pod| logs::read(&pod, &query))),
        Call::Usage { pods } => reply(observe::usage(&node, &pods)),
        Call::Watch => reply(watch::run(&node, |pods| reply(Ok(pods)))),
        Call::CreateVolume { volume_dir, name } => reply(claims::create(&node, &volume_dir, &name)),
        Call::DeleteVolume { volume_dir, name } => reply(claims::delete(&node, &volume_dir, &name)),
        Call::ListVolumes { volume_dir } => reply(claims::list(&node, &volume_dir)),
    }
}

fn greet() -> io::Result<()> {
    io::stdout().write_all(GREETING)
}

fn reply<T: Serialize>(result: Result<T>) -> Result<()> {
    let result: Result<T, Failure> = result.map_err(|error| failure::describe(&error));
    let mut line = serde_json::to_vec(&result)?;
    line.push(b'\n');
    Ok(io::stdout().write_all(&line)?)
}

/// Joins this SSH command's streams to the pod's job, through a job step.
pub fn connect(pod: &PodFolder) -> Result<()> {
    let status = pod.status()?.filter(|status| !status.finished).context("the pod's job is not running")?;
    let record = pod.record()?.context("the pod has no job")?;
    greet()?;
    let mut srun = command::slurm("srun");
    srun.args(["--overlap", "--nodes=1", "--ntasks=1", "--mpi=none", "--cpu-bind=none", "--unbuffered", "--quiet"])
        .args(["--job-name=davit-session", "--chdir=/"])
        .arg(format!("--jobid={}", status.job_id))
        .arg(format!("--nodelist={}", status.node));
    Err(srun.arg(record.runner).arg("relay").arg(status.socket).exec()).context("cannot run srun")
}
