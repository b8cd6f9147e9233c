//! Exec and attach, over the WebSockets that ACI hands out on hosts of its own.

use davit_azure::arm;
use davit_sdk::http::Request;
use davit_sdk::relay::{self, Frame, Framing, Output};
use davit_sdk::*;
use serde::Deserialize;
use serde_json::json;

use crate::Aci;
use crate::service::is_windows;
use crate::shell::{self, Transcript};
use crate::workloads::container_request;

const END_OF_TRANSMISSION: u8 = 4;
const SHELL_SILENCE_MS: u32 = 30_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Socket {
    web_socket_uri: String,
    password: String,
}

pub fn settings() -> Vec<Setting> {
    vec![
        Setting::text("stream-origins", "Where ACI's exec and attach sockets may be, separated by commas")
            .default_to("https://*.atlas.cloudapp.azure.com:19390,https://*.management.azurecontainer.io"),
    ]
}

pub fn endpoints(settings: &Settings) -> Vec<WantedEndpoint> {
    let origins = settings.list("stream-origins").into_iter().enumerate();
    origins
        .map(|(index, origin)| WantedEndpoint::new(format!("stream-{}", index + 1), origin).methods(["GET"]))
        .collect()
}

fn authority(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.split(['/', '?']).next().unwrap_or(rest).trim_end_matches(":443")
}

/// Picks the endpoint to ask for. Whether the address lies within it is for the host to judge.
pub fn request_for(settings: &Settings, url: &str) -> Result<Request> {
    let wanted = authority(url).to_ascii_lowercase();
    let covers = |endpoint: &WantedEndpoint| match authority(&endpoint.origin).strip_prefix('*') {
        Some(suffix) => wanted.ends_with(suffix),
        None => wanted == authority(&endpoint.origin),
    };
    let refusal = || Error::denied(format!("ACI offered a socket on {wanted}; add it to the setting `stream-origins`"));
    Ok(Request::get(&endpoints(settings).into_iter().find(covers).ok_or_else(refusal)?.name, url))
}

/// The far end is a terminal whether or not the user asked for one.
#[derive(Default)]
struct RemoteTerminal {
    mid_line: bool,
    /// Present if the command was typed into a shell.
    transcript: Option<Transcript>,
}

impl Framing for RemoteTerminal {
    fn input(&mut self, data: Vec<u8>) -> Vec<Frame> {
        self.mid_line = !data.ends_with(b"\n");
        vec![Frame::Binary(data)]
    }

    /// Closing the socket would lose the output still to come. In mid-line, one Ctrl-D flushes the line
    /// and a shell takes another for the end of its command.
    fn input_closed(&mut self) -> Vec<Frame> {
        vec![Frame::Binary(vec![END_OF_TRANSMISSION; if self.mid_line { 3 } else { 1 }])]
    }

    fn output(&mut self, message: Vec<u8>) -> Result<Vec<Output>> {
        Ok(match &mut self.transcript {
            Some(transcript) => transcript.read(&message),
            None => vec![Output::Stdout(message)],
        })
    }
}

/// ACI takes the size once, up front. kubectl sends it as the session opens.
fn first_size(terminal: &Terminal) -> Option<(u16, u16)> {
    let resize = terminal.resize.as_ref()?;
    wait(&[(resize, Interest::Read)], Some(1_000))?;
    let [w0, w1, h0, h1] = resize.read().ok()??.try_into().ok()?;
    Some((u16::from_be_bytes([w0, w1]), u16::from_be_bytes([h0, h1])))
        .filter(|(width, height)| *width > 0 && *height > 0)
}

fn start(id: &WorkloadId, container: &str, program: &str, terminal: &Terminal) -> Result<Pipe> {
    let (cols, rows) = first_size(terminal).unwrap_or((80, 24));
    let body = json!({"command": program, "terminalSize": {"rows": rows, "cols": cols}});
    let socket: Socket = arm::call(&container_request("POST", id, container, "exec")?.json(&body))?.json()?;
    let pipe = request_for(&Settings::load(), &socket.web_socket_uri)?.websocket()?;
    pipe.write_text(&socket.password)?;
    Ok(pipe)
}

/// The user's input is held until the command has begun, since the shell would read it for itself.
fn run_in_shell(pipe: &Pipe, command: &[String], terminal: &Terminal) -> Result<Option<i32>> {
    // It starts with a control character, so that ordinary output is never held back as the start of one.
    let marker = format!("\x1e{}:", host::now());
    pipe.write_all(&shell::keystrokes(command, &marker, terminal.tty, terminal.stdin.is_some()))?;
    let mut transcript = Transcript::new(&marker);
    let mut first = Vec::new();
    while !transcript.has_begun {
        let message = wait(&[(pipe, Interest::Read)], Some(SHELL_SILENCE_MS)).and_then(|_| pipe.read().ok()?);
        let no_shell = "ACI passes no arguments, so Davit needs /bin/sh in the container, and that did not start";
        first = transcript.read(&message.ok_or_else(|| Error::invalid(no_shell))?);
    }
    for output in first {
        match (output, &terminal.stdout) {
            (Output::Stdout(data), Some(stdout)) => stdout.write_all(&data)?,
            (Output::End, _) => return Ok(transcript.exit_code),
            _ => {}
        }
    }
    let mut framing = RemoteTerminal { mid_line: false, transcript: Some(transcript) };
    relay::terminal(terminal, pipe, &mut framing)?;
    let exit_code = framing.transcript.and_then(|transcript| transcript.exit_code);
    exit_code.map(Some).ok_or_else(|| Error::unavailable("the session ended before the command did"))
}

impl Exec for Aci {
    fn run(id: WorkloadId, container: String, _: u32, command: Vec<String>, terminal: Terminal) -> Result<Option<i32>> {
        if let [program] = &command[..] {
            let pipe = start(&id, &container, program, &terminal)?;
            return relay::terminal(&terminal, &pipe, &mut RemoteTerminal::default()).map(|()| None);
        }
        if is_windows(&Settings::load())? {
            return Err(Error::invalid("ACI runs a Windows program with no arguments: start cmd.exe, with -it"));
        }
        run_in_shell(&start(&id, &container, shell::PROGRAM, &terminal)?, &command, &terminal)
    }
}

impl Attach for Aci {
    fn run(id: WorkloadId, container: String, _: u32, terminal: Terminal) -> Result<()> {
        if terminal.stdin.is_some() {
            return Err(Error::invalid("ACI attaches to output only: leave out -i"));
        }
        let socket: Socket = arm::call(&container_request("POST", &id, &container, "attach")?)?.json()?;
        let request = request_for(&Settings::load(), &socket.web_socket_uri)?.header("authorization", socket.password);
        relay::terminal(&terminal, &request.websocket()?, &mut relay::Raw)
    }
}
