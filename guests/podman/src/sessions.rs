//! Exec and attach: relaying a user's terminal.

use davit_sdk::http::Request;
use davit_sdk::relay::{self, Frame, Framing, Output};
use davit_sdk::*;
use serde::Deserialize;

use crate::api::{self, Inspected};
use crate::frames::Frames;
use crate::names::Names;
use crate::{Podman, execs, probes};

/// How long a terminal's first size is waited for, so that the command starts with it.
const FIRST_SIZE_MS: u32 = 250;
/// Podman's exit codes for a command that never ran.
const NEVER_RAN: std::ops::RangeInclusive<i32> = 125..=127;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExecState {
    running: bool,
    exit_code: i32,
}

/// Podman's side of a session.
#[derive(Default)]
struct SessionFraming {
    /// None with a terminal, whose output is not framed.
    frames: Option<Frames>,
    resize: Option<Request>,
    has_output: bool,
    /// Output that may be Podman's own report of a command that could not start.
    withheld: Vec<u8>,
}

impl SessionFraming {
    fn new(tty: bool, resize: Request) -> Self {
        Self { frames: (!tty).then(Frames::default), resize: tty.then_some(resize), ..Self::default() }
    }

    fn as_stderr(&self, data: Vec<u8>) -> Output {
        if self.frames.is_some() { Output::Stderr(data) } else { Output::Stdout(data) }
    }

    fn complaint(&self) -> String {
        String::from_utf8_lossy(&self.withheld).trim().trim_start_matches("Error: ").to_owned()
    }
}

impl Framing for SessionFraming {
    fn resize(&mut self, width: u16, height: u16) -> Result<Vec<Frame>> {
        // Podman refuses once the process has ended, which the output will show.
        self.resize.clone().map(|request| request.query("w", width).query("h", height).send()).transpose()?;
        Ok(Vec::new())
    }

    fn output(&mut self, message: Vec<u8>) -> Result<Vec<Output>> {
        let mut pieces: Vec<(bool, Vec<u8>)> = Vec::new();
        match &mut self.frames {
            // Podman's frames hold 8 KiB at most, and each piece has a cost on every hop to the user.
            Some(frames) => frames.push(&message, |stderr, data| match pieces.last_mut() {
                Some((false, stdout)) if !stderr => stdout.extend_from_slice(data),
                _ => pieces.push((stderr, data.to_vec())),
            }),
            None => pieces.push((true, message)),
        }
        let mut outputs = Vec::new();
        for (stderr, data) in pieces {
            let is_podmans = || data.starts_with(b"Error: ") && memchr::memmem::find(&data, b": OCI ").is_some();
            if stderr && !self.has_output && is_podmans() {
                self.withheld = data;
                continue;
            }
            self.has_output = true;
            let withheld = std::mem::take(&mut self.withheld);
            outputs.extend((!withheld.is_empty()).then(|| self.as_stderr(withheld)));
            outputs.push(if stderr { self.as_stderr(data) } else { Output::Stdout(data) });
        }
        Ok(outputs)
    }
}

/// An exec that has been started.
struct Session {
    id: String,
    connection: Pipe,
    framing: SessionFraming,
}

impl Session {
    fn start(container: &str, command: &[String], stdin: bool, tty: bool, size: (u16, u16)) -> Result<Self> {
        let (id, connection) = execs::start(container, command, stdin, tty, size)?;
        let framing = SessionFraming::new(tty, api::post("/exec").segment(&id).path("/resize"));
        Ok(Self { id, connection, framing })
    }

    /// The exit code, unless the user left first. Podman resets a connection whose input the command did not read,
    /// so a broken relay matters only if the command still runs.
    fn finish(&self, relayed: Result<()>) -> Result<Option<i32>> {
        let state: ExecState = api::get("/exec").segment(&self.id).path("/json").fetch()?;
        if state.running { relayed.map(|()| None) } else { Ok(Some(state.exit_code)) }
    }
}

fn first_size(terminal: &Terminal) -> Option<(u16, u16)> {
    let resize = terminal.resize.as_ref()?;
    wait(&[(resize, Interest::Read)], Some(FIRST_SIZE_MS))?;
    let [w0, w1, h0, h1] = resize.read().ok()??.try_into().ok()?;
    Some((u16::from_be_bytes([w0, w1]), u16::from_be_bytes([h0, h1])))
}

impl Exec for Podman {
    fn run(
        id: WorkloadId,
        container: String,
        number: u32,
        command: Vec<String>,
        user: Terminal,
    ) -> Result<Option<i32>> {
        let name = Names::of(&id).instance(&container, number);
        if host::is_probe()
            && let Some((code, output)) = probes::run(&name, &command)?
        {
            user.stdout.as_ref().map(|pipe| pipe.write_all(&output)).transpose()?;
            return Ok(Some(code));
        }
        let size = first_size(&user).unwrap_or_default();
        let mut session = Session::start(&name, &command, user.stdin.is_some(), user.tty, size)?;
        let relayed = relay::terminal(&user, &session.connection, &mut session.framing);
        let code = session.finish(relayed)?;
        if !session.framing.withheld.is_empty() {
            if code.is_some_and(|code| NEVER_RAN.contains(&code)) {
                return Err(Error::invalid(session.framing.complaint()));
            }
            let pipe = if user.tty { &user.stdout } else { &user.stderr };
            pipe.as_ref().map(|pipe| pipe.write_all(&session.framing.withheld)).transpose()?;
        }
        Ok(code)
    }
}

impl Attach for Podman {
    fn run(id: WorkloadId, container: String, number: u32, user: Terminal) -> Result<()> {
        let name = Names::of(&id).instance(&container, number);
        // Podman prepares a container that has ended for another run, and would wait for that.
        let ended = || Error::invalid(format!("container {container} is not running"));
        let running = api::inspect(&name)?.filter(Inspected::is_alive).ok_or_else(ended)?;
        let request = api::container("POST", &running.id, "/attach")
            .query("stdin", user.stdin.is_some())
            .query("stdout", true)
            .query("stderr", true)
            .query("detachKeys", "");
        let connection = execs::take_over(&request)?;
        if api::inspect(&name)?.is_some_and(|container| container.state.status == "initialized") {
            return Err(ended());
        }
        let framing = SessionFraming::new(running.config.tty, api::container("POST", &running.id, "/resize"));
        relay::terminal(&user, &connection, &mut SessionFraming { has_output: true, ..framing })
    }
}
