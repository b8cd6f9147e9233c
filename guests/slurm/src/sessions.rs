//! Exec, attach and port-forward. Each takes one SSH session, and one step of the pod's job.

use davit_sdk::relay::{self, Framing, Output};
use davit_sdk::*;
use davit_slurm_protocol::frames::{Frame, Session};
use davit_slurm_protocol::{GREETING, after_greeting};

use crate::Slurm;
use crate::site::{self, Site, key};

/// The exit code of a command whose container has ended around it.
const KILLED: i32 = 137;

impl Exec for Slurm {
    fn run(
        id: WorkloadId,
        container: String,
        _instance: u32,
        command: Vec<String>,
        terminal: Terminal,
    ) -> Result<Option<i32>> {
        let session = Session::Exec { container, command, stdin: terminal.stdin.is_some(), tty: terminal.tty };
        hold(&id, session, |job, frames| relay::terminal(&terminal, job, frames)).map(Some)
    }
}

impl Attach for Slurm {
    fn run(id: WorkloadId, container: String, _instance: u32, terminal: Terminal) -> Result<()> {
        let session = Session::Attach { container, stdin: terminal.stdin.is_some() };
        hold(&id, session, |job, frames| relay::terminal(&terminal, job, frames)).map(drop)
    }
}

impl PortForward for Slurm {
    fn run(id: WorkloadId, port: u16, connection: Pipe) -> Result<()> {
        hold(&id, Session::Forward { port }, |job, frames| relay::connection(&connection, job, frames)).map(drop)
    }
}

fn hold(id: &WorkloadId, session: Session, relay: impl FnOnce(&Pipe, &mut Frames) -> Result<()>) -> Result<i32> {
    let site = Site::load()?;
    let process = site.spawn(&["connect", &format!("{}/pods/{}", site.options.node.dir, key(id))])?;
    // If this fails, the runner has ended, and its own complaint says more.
    let _ = process.pipe().write_all(&Frame::Open(session).encode());
    let mut frames = Frames::default();
    relay(process.pipe(), &mut frames)?;
    match frames.outcome {
        Some(outcome) => outcome.map_err(Error::invalid),
        None => match process.finish()? {
            ssh::Output { exit_code: Some(0), .. } => Ok(KILLED),
            output => Err(Error::unavailable(site::complaint(&output))),
        },
    }
}

#[derive(Default)]
struct Frames {
    unread: Vec<u8>,
    is_greeted: bool,
    has_output_ended: bool,
    outcome: Option<Result<i32, String>>,
}

fn send(frame: &Frame) -> Vec<relay::Frame> {
    vec![relay::Frame::Binary(frame.encode())]
}

impl Framing for Frames {
    fn input(&mut self, data: Vec<u8>) -> Vec<relay::Frame> {
        send(&Frame::Input(data))
    }

    fn input_closed(&mut self) -> Vec<relay::Frame> {
        send(&Frame::InputEnd)
    }

    fn resize(&mut self, width: u16, height: u16) -> Result<Vec<relay::Frame>> {
        Ok(send(&Frame::Resize { width, height }))
    }

    fn output(&mut self, message: Vec<u8>) -> Result<Vec<Output>> {
        self.unread.extend(message);
        if !self.is_greeted {
            let rest = after_greeting(&self.unread).map(<[u8]>::len);
            self.unread.drain(..self.unread.len().saturating_sub(rest.unwrap_or(GREETING.len())));
            self.is_greeted = rest.is_some();
        }
        let frames = if self.is_greeted { Frame::drain(&mut self.unread) } else { Ok(Vec::new()) };
        let mut outputs = Vec::new();
        for frame in frames.map_err(|error| Error::unavailable(error.to_string()))? {
            match frame {
                Frame::Stdout(data) => outputs.push(Output::Stdout(data)),
                Frame::Stderr(data) => outputs.push(Output::Stderr(data)),
                Frame::OutputEnd => self.has_output_ended = true,
                Frame::Exit(code) => self.outcome = Some(Ok(code)),
                Frame::Refusal(why) => self.outcome = Some(Err(why)),
                Frame::Open(_) | Frame::Input(_) | Frame::InputEnd | Frame::Resize { .. } => {}
            }
        }
        outputs.extend(self.outcome.is_some().then_some(Output::End));
        Ok(outputs)
    }

    fn has_output_ended(&self) -> bool {
        self.has_output_ended
    }
}
