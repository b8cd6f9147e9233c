//! One run of a container, as the job holds it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use davit_slurm_protocol::Timestamp;
use davit_slurm_protocol::frames::{Frame, Session};
use davit_slurm_protocol::spec::{Action, Container};
use davit_slurm_protocol::status::Termination;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::network::Network;
use super::output::Output;
use super::pod::Pod;
use super::{stage, tasks, usage};
use crate::images::Found;
use crate::{command, files, os};

const MESSAGE_BYTES: u64 = 4096;
const GREETING_POLL: Duration = Duration::from_millis(50);
/// Added to a probe's own limit, which the container's server keeps.
const SERVER_PATIENCE_SECONDS: u64 = 10;

/// Why an instance is stopped although the pod goes on.
pub struct Doom {
    pub message: String,
    pub grace_seconds: Option<u32>,
}

pub struct Instance {
    pub started: Timestamp,
    pub doom: OnceLock<Doom>,
    pub output: Arc<Output>,
    /// The container's input, or its terminal.
    pub input: Mutex<Option<File>>,
    exit_code: OnceLock<i32>,
    /// The container's first process or, for a container with tasks, their launcher.
    process: Pid,
    /// Where a container with tasks gets its signals.
    tasks: Option<tasks::Signals>,
    stop_signal: Signal,
    /// Takes sockets to the container's server.
    server: UnixStream,
    pod_ip: String,
    dir: PathBuf,
    earlier_oom_kills: u64,
}

impl Instance {
    pub fn start(
        pod: &Arc<Pod>,
        network: &Network,
        container: &Container,
        image: &Found,
        number: u32,
    ) -> Result<Arc<Self>> {
        let (spec, name) = (pod.spec(), &container.name);
        let output = Output::create(pod, name, number)?;
        let plan = stage::Plan::new(container, image, &network.ips);
        let dir = pod.scratch.container_dir(name, 0);
        let (mut command, greeting) = match &container.launcher {
            Some(launcher) => {
                let (command, listener) = tasks::launcher(pod, launcher, &plan)?;
                (command, Greeting::Awaited(listener))
            }
            None => {
                let (ours, theirs) = UnixStream::pair()?;
                let apptainer = stage::prepare(&spec, &pod.folder, &pod.scratch, &plan, &dir)?;
                (stage::with_greeting(network.around(apptainer)?, theirs)?, Greeting::Connected(ours))
            }
        };
        let earlier_oom_kills = usage::oom_kills();
        let (mut child, input) = spawn(&mut command, container, &output)?;
        drop(command);
        let server = match greeting.receive(pod, &mut child) {
            Ok(server) => server,
            Err(error) => {
                let _ = child.kill().and_then(|()| child.wait());
                output.finish();
                bail!("{}", format!("{error:#} {}", output.last_words()).trim());
            }
        };
        let first_process = rustix::net::sockopt::socket_peercred(&server)?.pid;
        let has_tasks = container.launcher.is_some();
        let instance = Arc::new(Self {
            started: files::now(),
            doom: OnceLock::new(),
            output,
            input: Mutex::new(input),
            exit_code: OnceLock::new(),
            process: if has_tasks { Pid::from_child(&child) } else { first_process },
            tasks: has_tasks.then(|| tasks::Signals::new(&pod.folder, name)),
            stop_signal: stop_signal(image.config.as_ref().map_or("", |config| &config.stop_signal)),
            server,
            pod_ip: network.ips.first().cloned().unwrap_or_default(),
            dir,
            earlier_oom_kills,
        });
        let meter = (!has_tasks).then(|| usage::Meter::start(&pod.folder, name, 0, first_process));
        let (pod, waiter) = (pod.clone(), instance.clone());
        thread::spawn(move || {
            let code = child.wait().map_or(128, command::exit_code);
            drop(meter);
            pod.change(|_| waiter.exit_code.set(code))
        });
        Ok(instance)
    }

    pub fn has_ended(&self) -> bool {
        self.exit_code.get().is_some()
    }

    pub fn signal(&self, signal: Signal) {
        if !self.has_ended() {
            let _ = kill_process(self.process, signal);
        }
    }

    pub fn ask_to_stop(&self) {
        match &self.tasks {
            Some(tasks) => tasks.send(self.stop_signal),
            None => self.signal(self.stop_signal),
        }
    }

    /// Opens a session with the container's server.
    pub fn open(&self, session: Session) -> io::Result<UnixStream> {
        let (mut ours, theirs) = UnixStream::pair()?;
        os::send_fds(&self.server, &[theirs.as_fd()])?;
        drop(theirs);
        ours.write_all(&Frame::Open(session).encode())?;
        Ok(ours)
    }

    /// Runs a probe or a hook. None if the container gave no answer.
    pub fn check(&self, action: &Action, timeout_seconds: Option<u32>) -> Option<Result<(), String>> {
        let mut session =
            self.open(Session::Check { action: action.clone(), pod_ip: self.pod_ip.clone(), timeout_seconds }).ok()?;
        let patience = timeout_seconds.map(|seconds| Duration::from_secs(u64::from(seconds) + SERVER_PATIENCE_SECONDS));
        session.set_read_timeout(patience).ok()?;
        match Frame::read(&mut session).ok()? {
            Frame::Exit(_) => Some(Ok(())),
            Frame::Refusal(why) => Some(Err(why)),
            _ => None,
        }
    }

    /// Call it once the instance has ended.
    pub fn finish(&self) -> Termination {
        self.output.finish();
        let exit_code = self.exit_code.get().copied().unwrap_or(128);
        let is_oom = exit_code == 137 && usage::oom_kills() > self.earlier_oom_kills;
        let message = files::tail(&self.dir.join(stage::TERMINATION_LOG), MESSAGE_BYTES);
        let _ = files::remove_tree(&self.dir);
        let reason = if is_oom { "OOMKilled".into() } else { String::new() };
        Termination { exit_code, reason, message, started: Some(self.started), finished: Some(files::now()) }
    }
}

/// Returns the process, and the container's input or terminal.
fn spawn(command: &mut Command, container: &Container, output: &Arc<Output>) -> Result<(Child, Option<File>)> {
    command.stdin(if container.stdin { Stdio::piped() } else { Stdio::null() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let has_terminal = container.tty && container.launcher.is_none();
    let terminal = has_terminal.then(|| os::give_terminal(command)).transpose()?;
    let hint = "if it needs a module, put the commands for that in setting `setup`";
    let mut child =
        command.spawn().with_context(|| format!("cannot run {} ({hint})", command.get_program().display()))?;
    let file = |fd: OwnedFd| File::from(fd);
    if let Some(stdout) =
        terminal.as_ref().map(File::try_clone).transpose()?.or(child.stdout.take().map(|it| file(it.into())))
    {
        output.collect(stdout, Frame::Stdout);
    }
    if let Some(stderr) = child.stderr.take() {
        output.collect(file(stderr.into()), Frame::Stderr);
    }
    let input = terminal.or(child.stdin.take().map(|it| file(it.into())));
    Ok((child, input))
}

/// Where `davit-runner start` will say that the container has begun.
enum Greeting {
    Connected(UnixStream),
    /// The first task connects.
    Awaited(UnixListener),
}

impl Greeting {
    /// Returns the way to the container's server, once its command runs.
    fn receive(self, pod: &Pod, child: &mut Child) -> Result<UnixStream> {
        let mut patiently = |attempt: &mut dyn FnMut() -> io::Result<Vec<OwnedFd>>| loop {
            // Asked first, since a short command may greet and end between two looks.
            let has_gone = child.try_wait()?.is_some();
            match attempt() {
                Ok(fds) if !fds.is_empty() => return Ok(fds),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ if has_gone => bail!("the container did not start:"),
                _ if pod.read(|state| state.deadline.is_some()) => bail!("the pod ended before the container started"),
                _ => thread::sleep(GREETING_POLL / 5),
            }
        };
        let socket = match self {
            Self::Connected(socket) => socket,
            Self::Awaited(listener) => {
                listener.set_nonblocking(true)?;
                patiently(&mut || Ok(vec![listener.accept()?.0.into()]))?.remove(0).into()
            }
        };
        socket.set_read_timeout(Some(GREETING_POLL))?;
        let fds = <[OwnedFd; 2]>::try_from(patiently(&mut || os::receive_fds(&socket))?);
        let [server, outcome] = fds.ok().context("the container's greeting is malformed")?;
        let mut cause = Vec::new();
        File::from(outcome).take(MESSAGE_BYTES).read_to_end(&mut cause)?;
        if !cause.is_empty() {
            bail!("{}", String::from_utf8_lossy(&cause));
        }
        Ok(server.into())
    }
}

/// An image names its stop signal by name or by number.
fn stop_signal(text: &str) -> Signal {
    let name = format!("SIG{}", text.to_uppercase().trim_start_matches("SIG"));
    let is_meant =
        |number: &i32| text.parse() == Ok(*number) || signal_hook::low_level::signal_name(*number) == Some(&name);
    (1..32).find(is_meant).and_then(Signal::from_named_raw).unwrap_or(Signal::TERM)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_signal_is_read_in_each_of_its_forms() {
        assert_eq!(["SIGQUIT", "quit", "3"].map(stop_signal), [Signal::QUIT; 3]);
        assert_eq!(["", "SIGRTMIN+3"].map(stop_signal), [Signal::TERM; 2]);
    }
}
