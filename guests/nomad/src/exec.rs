//! Exec: a WebSocket on which every message is JSON, with data in Base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use davit_sdk::relay::{Frame, Framing, Output};
use davit_sdk::*;
use serde_json::{Value, json};

use crate::{Nomad, api};

impl Exec for Nomad {
    fn run(id: WorkloadId, task: String, _instance: u32, command: Vec<String>, user: Terminal) -> Result<Option<i32>> {
        let request = api::get("/v1/client/allocation").segment(api::allocation_id(&id)?).path("/exec");
        let socket = request.query("task", task).query("tty", user.tty).query("command", json!(command)).websocket()?;
        let mut session = Session::default();
        if user.stdin.is_none() {
            socket.write_text(&end_of_input())?;
        }
        relay::terminal(&user, &socket, &mut session)?;
        let no_exit = || Error::unavailable("Nomad ended the session before the command did");
        session.exit_code.map(Some).ok_or_else(no_exit)
    }
}

#[derive(Default)]
struct Session {
    exit_code: Option<i32>,
}

fn end_of_input() -> String {
    json!({"stdin": {"close": true}}).to_string()
}

impl Framing for Session {
    fn input(&mut self, data: Vec<u8>) -> Vec<Frame> {
        vec![Frame::Text(json!({"stdin": {"data": BASE64_STANDARD.encode(data)}}).to_string())]
    }

    fn input_closed(&mut self) -> Vec<Frame> {
        vec![Frame::Text(end_of_input())]
    }

    fn resize(&mut self, width: u16, height: u16) -> Result<Vec<Frame>> {
        Ok(vec![Frame::Text(json!({"tty_size": {"width": width, "height": height}}).to_string())])
    }

    fn output(&mut self, message: Vec<u8>) -> Result<Vec<Output>> {
        let garbled = || Error::unavailable("Nomad sent a garbled message");
        let message: Value = serde_json::from_slice(&message).map_err(|_| garbled())?;
        let data = |stream: &str| {
            BASE64_STANDARD.decode(message[stream]["data"].as_str().unwrap_or_default()).map_err(|_| garbled())
        };
        let mut outputs = vec![Output::Stdout(data("stdout")?), Output::Stderr(data("stderr")?)];
        if message["exited"] == true {
            // A code of 0 is left out.
            self.exit_code = message["result"]["exit_code"].as_i64().unwrap_or(0).try_into().ok();
            outputs.push(Output::End);
        }
        Ok(outputs)
    }
}
