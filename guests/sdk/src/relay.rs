//! Relays between a user and a backend in both directions at once.
//!
//! A guest has one thread, so it must never block on one direction while the other could move. Each direction here
//! holds one message at most, and waits to write it or to read the next.

use std::collections::VecDeque;

use crate::pipe::PIECE;
use crate::{Interest, Pipe, Result, Terminal, wait};

/// What to send the backend.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Frame {
    Binary(Vec<u8>),
    Text(String),
    CloseWrite,
}

/// What a backend's message meant.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The session is over, even if the backend keeps the connection open.
    End,
}

/// A backend's wire format. The defaults pass bytes through.
pub trait Framing {
    /// The user sent `data`: at most 64 KiB.
    fn input(&mut self, data: Vec<u8>) -> Vec<Frame> {
        vec![Frame::Binary(data)]
    }

    /// The user's input has ended. Not called if the session never had any.
    fn input_closed(&mut self) -> Vec<Frame> {
        vec![Frame::CloseWrite]
    }

    /// For a backend that cannot be told that the input has ended: how long a silence then ends the session.
    fn linger_ms(&self) -> Option<u32> {
        None
    }

    fn resize(&mut self, _width: u16, _height: u16) -> Result<Vec<Frame>> {
        Ok(Vec::new())
    }

    fn output(&mut self, message: Vec<u8>) -> Result<Vec<Output>> {
        Ok(vec![Output::Stdout(message)])
    }

    /// Asked after each `output`, for a backend that wants an answer, such as a receipt.
    fn reply(&mut self) -> Option<Frame> {
        None
    }

    /// Whether the backend has said that no more output follows, although it still takes input.
    fn has_output_ended(&self) -> bool {
        false
    }
}

/// No framing at all.
pub struct Raw;

impl Framing for Raw {}

/// Relays an exec or attach until the backend has finished or the user has left.
pub fn terminal(terminal: &Terminal, backend: &Pipe, framing: &mut dyn Framing) -> Result<()> {
    let stdout = terminal.stdout.as_ref();
    let user = User {
        stdin: terminal.stdin.as_ref(),
        resize: terminal.resize.as_ref(),
        stdout,
        stderr: if terminal.tty { stdout } else { terminal.stderr.as_ref() },
    };
    Relay::new(user, backend, framing).run()
}

/// Relays a forwarded connection until the backend has finished or the user has left. `Stderr` is dropped.
pub fn connection(user: &Pipe, backend: &Pipe, framing: &mut dyn Framing) -> Result<()> {
    Relay::new(User { stdin: Some(user), resize: None, stdout: Some(user), stderr: None }, backend, framing).run()
}

struct User<'a> {
    stdin: Option<&'a Pipe>,
    resize: Option<&'a Pipe>,
    stdout: Option<&'a Pipe>,
    stderr: Option<&'a Pipe>,
}

#[derive(Clone, Copy)]
enum Step {
    ReadInput,
    ReadResize,
    WriteBackend,
    ReadBackend,
    WriteUser,
}

struct Relay<'a> {
    user: User<'a>,
    backend: &'a Pipe,
    framing: &'a mut dyn Framing,
    to_backend: VecDeque<Frame>,
    to_user: VecDeque<(&'a Pipe, Vec<u8>)>,
    ended: bool,
}

impl<'a> Relay<'a> {
    fn new(user: User<'a>, backend: &'a Pipe, framing: &'a mut dyn Framing) -> Self {
        Self { user, backend, framing, to_backend: VecDeque::new(), to_user: VecDeque::new(), ended: false }
    }

    fn run(mut self) -> Result<()> {
        while !(self.ended && self.to_user.is_empty()) {
            if self.to_user.is_empty()
                && self.framing.has_output_ended()
                && let Some(stdout) = self.user.stdout.take()
            {
                stdout.close_write();
            }
            let steps = self.possible_steps();
            let interests: Vec<_> = steps.iter().map(|(_, pipe, interest)| (*pipe, *interest)).collect();
            let only_listening = self.user.stdin.is_none() && self.to_backend.is_empty() && self.to_user.is_empty();
            let timeout = self.framing.linger_ms().filter(|_| only_listening);
            match wait(&interests, timeout).and_then(|index| steps.get(index as usize)) {
                Some((step, pipe, _)) => self.take(*step, pipe)?,
                None => self.ended = true,
            }
        }
        Ok(())
    }

    fn possible_steps(&self) -> Vec<(Step, &'a Pipe, Interest)> {
        let mut steps = vec![match self.to_user.front() {
            Some((pipe, _)) => (Step::WriteUser, *pipe, Interest::Write),
            None => (Step::ReadBackend, self.backend, Interest::Read),
        }];
        if self.to_backend.is_empty() {
            steps.extend(self.user.resize.map(|pipe| (Step::ReadResize, pipe, Interest::Read)));
            steps.extend(self.user.stdin.map(|pipe| (Step::ReadInput, pipe, Interest::Read)));
        } else {
            steps.push((Step::WriteBackend, self.backend, Interest::Write));
        }
        steps
    }

    fn take(&mut self, step: Step, pipe: &Pipe) -> Result<()> {
        match step {
            Step::ReadInput => match pipe.read() {
                Ok(Some(data)) => {
                    self.to_backend.extend(data.chunks(PIECE).flat_map(|piece| self.framing.input(piece.to_vec())));
                }
                Ok(None) | Err(_) => {
                    self.user.stdin = None;
                    self.to_backend.extend(self.framing.input_closed());
                }
            },
            Step::ReadResize => match pipe.read().ok().flatten().as_deref() {
                Some(&[w0, w1, h0, h1]) => {
                    let frames = self.framing.resize(u16::from_be_bytes([w0, w1]), u16::from_be_bytes([h0, h1]))?;
                    self.to_backend.extend(frames);
                }
                _ => self.user.resize = None,
            },
            Step::WriteBackend => self.write_backend(),
            Step::ReadBackend => match pipe.read()? {
                Some(message) => {
                    for output in self.framing.output(message)? {
                        self.queue(output);
                    }
                    self.to_backend.extend(self.framing.reply());
                }
                None => self.ended = true,
            },
            Step::WriteUser => {
                if self.to_user.pop_front().is_some_and(|(pipe, data)| pipe.write(&data).is_err()) {
                    self.to_user.clear();
                    self.ended = true;
                }
            }
        }
        Ok(())
    }

    fn write_backend(&mut self) {
        let written = match self.to_backend.pop_front() {
            Some(Frame::Binary(data)) => self.backend.write(&data),
            Some(Frame::Text(text)) => self.backend.write_text(&text),
            Some(Frame::CloseWrite) => {
                self.backend.close_write();
                self.user.resize = None;
                Ok(())
            }
            None => Ok(()),
        };
        // A command may stop reading and still have output to give.
        if written.is_err() {
            self.to_backend.clear();
            (self.user.stdin, self.user.resize) = (None, None);
        }
    }

    fn queue(&mut self, output: Output) {
        let (pipe, data) = match output {
            Output::Stdout(data) => (self.user.stdout, data),
            Output::Stderr(data) => (self.user.stderr, data),
            Output::End => return self.ended = true,
        };
        match pipe {
            Some(pipe) if (1..=PIECE).contains(&data.len()) => self.to_user.push_back((pipe, data)),
            Some(pipe) => self.to_user.extend(data.chunks(PIECE).map(|piece| (pipe, piece.to_vec()))),
            None => {}
        }
    }
}
