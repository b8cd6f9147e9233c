//! Exec and attach, over the WebSockets that ACI hands out on hosts of its own.

use davit_azure::arm;
use davit_sdk::http::Request;
use davit_sdk::relay::{self, Frame, Framing};
use davit_sdk::*;
use serde::Deserialize;
use serde_json::json;

use crate::Aci;
use crate::workloads::container_request;

const END_OF_TRANSMISSION: u8 = 4;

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
struct RemoteTerminal {
    mid_line: bool,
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
}

/// ACI takes the size once, up front. kubectl sends it as the session opens.
fn first_size(terminal: &Terminal) -> Option<(u16, u16)> {
    let resize = terminal.resize.as_ref()?;
    wait(&[(resize, Interest::Read)], Some(1_000))?;
    let [w0, w1, h0, h1] = resize.read().ok()??.try_into().ok()?;
    Some((u16::from_be_bytes([w0, w1]), u16::from_be_bytes([h0, h1])))
        .filter(|(width, height)| *width > 0 && *height > 0)
}

impl Exec for Aci {
    fn run(id: WorkloadId, container: String, _: u32, command: Vec<String>, terminal: Terminal) -> Result<Option<i32>> {
        let [program] = &command[..] else {
            return Err(Error::invalid(
                "ACI runs one program with no arguments: start a shell and pipe the command in, as with \
                 `echo 'ls /' | kubectl exec -i POD -- /bin/sh`",
            ));
        };
        let (cols, rows) = first_size(&terminal).unwrap_or((80, 24));
        let body = json!({"command": program, "terminalSize": {"rows": rows, "cols": cols}});
        let socket: Socket = arm::call(&container_request("POST", &id, &container, "exec")?.json(&body))?.json()?;
        let pipe = request_for(&Settings::load(), &socket.web_socket_uri)?.websocket()?;
        pipe.write_text(&socket.password)?;
        relay::terminal(&terminal, &pipe, &mut RemoteTerminal { mid_line: false })?;
        Ok(None)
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
