//! Serves the sessions that the job hands in, each as a socket.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow, bail};
use davit_slurm_protocol::frames::{Frame, Session};
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::checks;
use super::streams::Caller;
use crate::{command, files, os};

pub fn run() -> Result<()> {
    // An MPI launcher waits until no process holds the socket that it gave its task.
    let inherited = files::names(Path::new("/proc/self/fd"))?.into_iter().filter_map(|name| name.parse().ok());
    inherited.filter(|number| *number > 2).for_each(|number| drop(os::inherited(number)));
    // Slurm signals every process of a job that is ending, and a preStop hook may still have to run.
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    while let Some(socket) = os::receive_fds(io::stdin())?.pop() {
        let caller = Arc::new(Caller::new(socket.into()));
        let _ = thread::Builder::new().spawn(move || {
            caller.close(&serve(&caller).map_or_else(|error| Frame::Refusal(format!("{error:#}")), Frame::Exit));
        });
    }
    Ok(())
}

fn serve(caller: &Arc<Caller>) -> Result<i32> {
    match caller.receive() {
        Some(Frame::Open(Session::Exec { command, stdin, tty, .. })) => exec(caller, &command, stdin, tty),
        Some(Frame::Open(Session::Forward { port })) => forward(caller, port).map(|()| 0),
        Some(Frame::Open(Session::Check { action, pod_ip, timeout_seconds })) => {
            checks::run(&action, &pod_ip, timeout_seconds).map(|()| 0)
        }
        _ => bail!("the container cannot serve this session"),
    }
}

fn exec(caller: &Arc<Caller>, words: &[String], stdin: bool, tty: bool) -> Result<i32> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(if stdin { Stdio::piped() } else { Stdio::null() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let terminal = tty.then(|| os::give_terminal(&mut command)).transpose()?;
    if tty && std::env::var_os("TERM").is_none() {
        command.env("TERM", "xterm");
    }
    os::new_session(&mut command, tty);
    let mut child = command.spawn().with_context(|| format!("exec: {program:?}"))?;
    // It holds the terminal's other end.
    drop(command);

    let pipe = child.stdin.take().map(|pipe| File::from(OwnedFd::from(pipe)));
    let (input, listener) = (terminal.as_ref().map(File::try_clone).transpose()?.or(pipe), caller.clone());
    let group = Pid::from_child(&child);
    thread::spawn(move || {
        feed(&listener, input, tty);
        if tty {
            let _ = kill_process_group(group, Signal::HUP);
        }
    });
    thread::scope(|scope| {
        child.stderr.take().map(|stderr| scope.spawn(|| caller.pump(stderr, Frame::Stderr)));
        child.stdout.take().into_iter().for_each(|stdout| caller.pump(stdout, Frame::Stdout));
        terminal.into_iter().for_each(|terminal| caller.pump(terminal, Frame::Stdout));
    });
    Ok(command::exit_code(child.wait()?))
}

/// Passes on the caller's input until the caller leaves.
fn feed(caller: &Caller, mut input: Option<File>, tty: bool) {
    while let Some(frame) = caller.receive() {
        match (frame, &mut input) {
            // A command may stop reading and still have output to give.
            (Frame::Input(data), Some(file)) => drop(file.write_all(&data)),
            (Frame::Resize { width, height }, Some(terminal)) => os::resize(terminal, width, height),
            (Frame::InputEnd, _) if !tty => input = None,
            _ => {}
        }
    }
}

/// Only connects. The job moves the bytes, since this process dies with the container and would lose the last ones.
fn forward(caller: &Caller, port: u16) -> Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|error| TcpStream::connect((Ipv6Addr::LOCALHOST, port)).map_err(|_| error));
    caller.hand_over(server.as_ref().ok().map(AsFd::as_fd))?;
    server.map(drop).map_err(|error| anyhow!("failed to connect to localhost:{port} inside the pod: {}", error.kind()))
}
