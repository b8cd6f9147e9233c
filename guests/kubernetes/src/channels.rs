//! Kubernetes' WebSocket protocols, in which the first byte of each message names its channel.

use davit_sdk::http::{Mode, Request};
use davit_sdk::relay::{Frame, Framing, Output};
use davit_sdk::*;
use serde_json::json;

use crate::api::{ApiRequest, Status};

const V4: &str = "v4.channel.k8s.io";
/// Adds a way to close standard input.
const V5: &str = "v5.channel.k8s.io";

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const RESULT: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

fn frame(channel: u8, data: &[u8]) -> Vec<Frame> {
    vec![Frame::Binary([&[channel], data].concat())]
}

/// An exec or attach.
#[derive(Default)]
pub struct Session {
    can_close: bool,
    result: Vec<u8>,
}

impl Session {
    pub fn open(request: Request) -> Result<(Self, Pipe)> {
        let (headers, socket) =
            request.header("sec-websocket-protocol", format!("{V5}, {V4}")).opened(Mode::Websocket)?;
        Ok((Self { can_close: lookup(&headers, "sec-websocket-protocol") == Some(V5), result: Vec::new() }, socket))
    }

    /// None if the stream ended without a result.
    pub fn exit_code(&self) -> Result<Option<i32>> {
        let Ok(status) = serde_json::from_slice::<Status>(&self.result) else { return Ok(None) };
        let causes = status.details["causes"].as_array().into_iter().flatten();
        let mut codes =
            causes.filter(|cause| cause["reason"] == "ExitCode").filter_map(|cause| cause["message"].as_str());
        match codes.next().and_then(|code| code.parse().ok()) {
            Some(code) => Ok(Some(code)),
            None if status.status == "Success" => Ok(Some(0)),
            None => Err(Error::invalid(status.message.trim_start_matches("Internal error occurred: "))),
        }
    }
}

impl Framing for Session {
    fn input(&mut self, data: Vec<u8>) -> Vec<Frame> {
        frame(STDIN, &data)
    }

    fn input_closed(&mut self) -> Vec<Frame> {
        if self.can_close { frame(CLOSE, &[STDIN]) } else { Vec::new() }
    }

    fn resize(&mut self, width: u16, height: u16) -> Result<Vec<Frame>> {
        Ok(frame(RESIZE, json!({"Width": width, "Height": height}).to_string().as_bytes()))
    }

    fn output(&mut self, message: Vec<u8>) -> Result<Vec<Output>> {
        Ok(match message.split_first() {
            Some((&STDOUT, data)) => vec![Output::Stdout(data.to_vec())],
            Some((&STDERR, data)) => vec![Output::Stderr(data.to_vec())],
            Some((&RESULT, data)) => {
                self.result.extend(data);
                // The server does not always close tidily afterwards.
                serde_json::from_slice::<Status>(&self.result).map_or(Vec::new(), |_| vec![Output::End])
            }
            _ => Vec::new(),
        })
    }
}

/// One forwarded port. Channel 0 is its data and channel 1 its errors, and each begins with the port's number.
#[derive(Default)]
pub struct Forward {
    greeted: [bool; 2],
}

impl Forward {
    pub fn open(request: Request) -> Result<(Self, Pipe)> {
        Ok((Self::default(), request.header("sec-websocket-protocol", V4).opened(Mode::Websocket)?.1))
    }
}

impl Framing for Forward {
    fn input(&mut self, data: Vec<u8>) -> Vec<Frame> {
        frame(0, &data)
    }

    /// The protocol has no half-close, and closing the socket would cut off the answer.
    fn input_closed(&mut self) -> Vec<Frame> {
        Vec::new()
    }

    fn linger_ms(&self) -> Option<u32> {
        Some(5_000)
    }

    fn output(&mut self, message: Vec<u8>) -> Result<Vec<Output>> {
        let Some((&channel @ (0 | 1), data)) = message.split_first() else { return Ok(Vec::new()) };
        let greeted = std::mem::replace(&mut self.greeted[usize::from(channel)], true);
        match if greeted { data } else { data.get(2..).unwrap_or_default() } {
            [] => Ok(Vec::new()),
            data if channel == 0 => Ok(vec![Output::Stdout(data.to_vec())]),
            error => Err(Error::unavailable(String::from_utf8_lossy(error))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit_code(result: &str) -> Result<Option<i32>> {
        let mut session = Session::default();
        for piece in result.as_bytes().chunks(7) {
            session.output([&[RESULT], piece].concat())?;
        }
        session.exit_code()
    }

    #[test]
    fn the_result_gives_a_code_or_an_error() {
        assert_eq!(exit_code(r#"{"status":"Success"}"#), Ok(Some(0)));
        assert_eq!(exit_code(r#"{"details":{"causes":[{"reason":"ExitCode","message":"42"}]}}"#), Ok(Some(42)));
        assert_eq!(exit_code(r#"{"status":"Failure","message":"no such file"}"#), Err(Error::invalid("no such file")));
        assert_eq!(exit_code(""), Ok(None));
    }

    #[test]
    fn a_forward_drops_the_greetings_and_nothing_else() {
        let mut forward = Forward::default();
        assert_eq!([forward.output(vec![0, 80, 0]), forward.output(vec![1, 80, 0])], [Ok(vec![]), Ok(vec![])]);
        assert_eq!(forward.output(vec![0, 80, 0]), Ok(vec![Output::Stdout(vec![80, 0])]));
        assert_eq!(forward.output(b"\x01refused".to_vec()), Err(Error::unavailable("refused")));
    }
}
