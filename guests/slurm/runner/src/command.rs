//! Running the site's programs.

use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use davit_slurm_protocol::spec::Runtime;
use rustix::process::{Pid, Signal, kill_process_group};

const UNWANTED_VARIABLES: [&str; 8] =
    ["SQUEUE_", "SCANCEL_", "SINFO_", "SACCT_", "SLURM_CLUSTERS", "SBATCH_CLUSTERS", "SBATCH_WAIT", "SBATCH_ARRAY"];
const LONGEST_OUTPUT: u64 = 64 << 20;
const LONGEST_COMPLAINT: usize = 1000;

pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    /// The end of its standard error, on one line.
    pub complaint: String,
}

/// Runs a command to its end, or kills it at the limit.
pub fn output(command: &mut Command, input: &str, limit: Duration) -> Result<Output> {
    let program = command.get_program().to_string_lossy().into_owned();
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let hint = "if it needs a module or another PATH, put the commands for that in setting `setup`";
    let mut child = command.spawn().with_context(|| format!("cannot run {program} ({hint})"))?;
    let (group, stdin, stdout, stderr) =
        (Pid::from_child(&child), child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (done, is_done) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = stdin.map(|mut stdin| stdin.write_all(input.as_bytes()));
        });
        scope.spawn(move || {
            if is_done.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = kill_process_group(group, Signal::KILL);
            }
        });
        let stderr = scope.spawn(|| read_text(stderr));
        let (stdout, stderr) = (read_text(stdout), stderr.join().unwrap_or_default());
        drop(done);
        let status = child.wait()?;
        let mut complaint = stderr.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        complaint.drain(..complaint.floor_char_boundary(complaint.len().saturating_sub(LONGEST_COMPLAINT)));
        if status.signal().is_some() {
            complaint += &format!(" ({program} was killed, for lack of memory or after {} s)", limit.as_secs());
        }
        Ok(Output { succeeded: status.success(), stdout, complaint: complaint.trim().into() })
    })
}

/// The standard output of a command that must succeed.
pub fn stdout(command: &mut Command, input: &str, limit: Duration) -> Result<String> {
    let output = output(command, input, limit)?;
    if !output.succeeded {
        bail!("{} failed: {}", command.get_program().display(), output.complaint);
    }
    Ok(output.stdout)
}

fn read_text(stream: Option<impl Read>) -> String {
    let mut bytes = Vec::new();
    let _ = stream.map(|stream| stream.take(LONGEST_OUTPUT).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

fn without_variables(program: &str, is_unwanted: impl Fn(&str) -> bool) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(&is_unwanted)) {
        command.env_remove(name);
    }
    command
}

/// One of Slurm's commands, without those of the account's own defaults that could hide or multiply a job.
pub fn slurm(program: &str) -> Command {
    let is_filter = |name: &str| UNWANTED_VARIABLES.iter().any(|it| name.starts_with(it));
    let mut command = without_variables(program, is_filter);
    command.env("SLURM_TIME_FORMAT", "%s");
    command
}

/// Apptainer or Singularity, without the mounts, variables and logins that the account gives its own containers.
pub fn apptainer(runtime: &Runtime) -> Command {
    let is_on_path =
        |name: &str| env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(name).is_file());
    let program = match runtime.program.as_str() {
        "" if !is_on_path("apptainer") && is_on_path("singularity") => "singularity",
        "" => "apptainer",
        program => program,
    };
    let mut command = without_variables(program, |name| {
        let rest = name.strip_prefix("APPTAINER").or_else(|| name.strip_prefix("SINGULARITY"));
        rest.is_some_and(|rest| ["ENV_", "_BIND", "_MOUNT", "_DOCKER_"].iter().any(|it| rest.starts_with(it)))
    });
    command.arg("--silent");
    command
}

pub fn own_path() -> Result<PathBuf> {
    env::current_exe().context("cannot find the runner's own file")
}

/// This program, in another of its roles.
pub fn runner(role: &str) -> Result<Command> {
    let mut command = Command::new(own_path()?);
    command.arg(role);
    Ok(command)
}
