//! Exec, attach and port-forward. Each arrives through a job step, which relays it to the job's private socket.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use davit_slurm_protocol::frames::{Frame, Session};

use super::instance::Instance;
use super::pod::Pod;
use crate::container::streams::{Caller, PIECE};
use crate::os;

const LONGEST_DRAIN: Duration = Duration::from_secs(2);

/// Returns the socket's path.
pub fn listen(pod: &Arc<Pod>) -> Result<String> {
    let path = pod.scratch.socket("sessions");
    let _ = fs::remove_file(&path);
    let (listener, pod) = (UnixListener::bind(&path).context("cannot make the job's socket")?, pod.clone());
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let pod = pod.clone();
            thread::spawn(move || {
                serve(&pod, &caller)
                    .or_else(|error| (&caller).write_all(&Frame::Refusal(format!("{error:#}")).encode()))
            });
        }
    });
    Ok(path.to_string_lossy().into_owned())
}

fn serve(pod: &Pod, mut caller: &UnixStream) -> Result<()> {
    let Frame::Open(session) = Frame::read(&mut caller)? else { bail!("the session was not opened") };
    let named = |name: &str| {
        pod.read(|state| state.instances.get(name).cloned()).with_context(|| format!("container {name} is not running"))
    };
    let instance = match &session {
        Session::Attach { container, stdin } => {
            let spec = pod.spec();
            let closes = spec.containers.iter().any(|it| it.name == *container && it.stdin_once && !it.tty);
            attach(Caller::new(caller.try_clone()?), &*named(container)?, *stdin && closes);
            return Ok(());
        }
        Session::Exec { container, .. } => named(container)?,
        // The containers share one network, so any of them will do.
        Session::Forward { .. } | Session::Check { .. } => {
            let first =
                pod.read(|state| state.spec.containers.iter().find_map(|it| state.instances.get(&it.name).cloned()));
            first.context("none of the pod's containers is running")?
        }
    };
    let is_forward = matches!(session, Session::Forward { .. });
    let server = instance.open(session).context("the container does not answer")?;
    // With no connection, the container's refusal follows.
    if is_forward && let Some(connection) = os::receive_fds(&server)?.pop() {
        return Ok(forward(pod, &Caller::new(caller.try_clone()?), &connection.into())?);
    }
    thread::scope(|scope| {
        scope.spawn(|| copy(caller, &server).and_then(|()| server.shutdown(Shutdown::Both)));
        let _ = copy(&server, caller);
        let _ = caller.shutdown(Shutdown::Both);
    });
    Ok(())
}

fn forward(pod: &Pod, caller: &Caller, server: &TcpStream) -> io::Result<()> {
    server.set_nodelay(true)?;
    pod.change(|state| state.open_forwards += 1);
    thread::scope(|scope| {
        scope.spawn(|| {
            caller.pump(server, Frame::Stdout);
            let _ = caller.send(&Frame::OutputEnd);
        });
        let how = loop {
            match caller.receive() {
                Some(Frame::Input(data)) if (&*server).write_all(&data).is_ok() => {}
                Some(Frame::Input(_) | Frame::InputEnd) => break Shutdown::Write,
                _ => break Shutdown::Both,
            }
        };
        let _ = server.shutdown(how);
    });
    caller.close(&Frame::Exit(0));
    pod.change(|state| state.open_forwards -= 1);
    Ok(())
}

/// Gives forwarded connections a moment to pass on what the containers sent last.
pub fn drain(pod: &Pod) {
    pod.wait(Some(Instant::now() + LONGEST_DRAIN), |state| state.open_forwards == 0);
}

fn attach(caller: Caller, instance: &Instance, closes_input: bool) {
    let frames = instance.output.attach();
    let mut input = instance.input.lock().as_ref().and_then(|input| input.try_clone().ok());
    let caller = Arc::new(caller);
    let sender = caller.clone();
    thread::spawn(move || {
        let _ = frames.iter().try_for_each(|frame| sender.send(&frame));
        sender.close(&Frame::Exit(0));
    });
    while let Some(frame) = caller.receive() {
        match (frame, &mut input) {
            (Frame::Input(data), Some(file)) => drop(file.write_all(&data)),
            (Frame::Resize { width, height }, Some(terminal)) => os::resize(terminal, width, height),
            (Frame::InputEnd, _) if closes_input => (input, *instance.input.lock()) = (None, None),
            _ => {}
        }
    }
    if closes_input {
        *instance.input.lock() = None;
    }
}

/// Unlike `io::copy`, this passes on each piece at once, whatever the two ends are.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut piece = vec![0; PIECE];
    while let length @ 1.. = from.read(&mut piece)? {
        to.write_all(&piece[..length])?;
        to.flush()?;
    }
    Ok(())
}

/// The job step. It ends when the job has sent its last frame, or the caller has gone.
pub fn relay(socket: &Path) -> Result<()> {
    let job = UnixStream::connect(socket).context("the pod's job is not running")?;
    let input = job.try_clone()?;
    thread::spawn(move || {
        // A failed write means that the job has ended the session, and its last frames are still to be read.
        if copy(io::stdin(), &input).is_ok() {
            let _ = input.shutdown(Shutdown::Both);
        }
    });
    let _ = copy(&job, io::stdout());
    Ok(())
}
