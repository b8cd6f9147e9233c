//! Starting a command in a container, over a connection that Podman takes over.

use davit_sdk::http::{Mode, Request};
use davit_sdk::*;
use serde_json::json;

use crate::api::{self, Created};

/// Podman cannot switch an exec's detach keys off, so they are ones that nobody types.
const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-^,ctrl-],ctrl-^,ctrl-_,ctrl-^,ctrl-]";

/// Returns the exec's ID, and its connection.
pub fn start(container: &str, command: &[String], stdin: bool, tty: bool, size: (u16, u16)) -> Result<(String, Pipe)> {
    let spec = json!({
        "Cmd": command,
        "AttachStdin": stdin,
        "AttachStdout": true,
        "AttachStderr": true,
        "Tty": tty,
        "Env": tty.then_some(["TERM=xterm"]),
        "DetachKeys": DETACH_KEYS,
    });
    let response = api::container("POST", container, "/exec").json(&spec).send()?;
    if !response.is_success() {
        return Err(api::refusal(&response));
    }
    let id = response.json::<Created>()?.id;
    let start = json!({ "Tty": tty, "w": size.0, "h": size.1 });
    let connection = take_over(&api::post("/exec").segment(&id).path("/start").json(&start))?;
    Ok((id, connection))
}

pub fn take_over(request: &Request) -> Result<Pipe> {
    request.open(Mode::Raw)?.map(|(_, connection)| connection).map_err(|response| api::refusal(&response))
}
