//! Streams files that are too large for a Secret into a pod's first init container.
//!
//! It goes by exec rather than attach, so that each copy has an exit code and a failed one can be repeated.

use davit_sdk::relay::{Frame, Framing, Output};
use davit_sdk::*;
use serde_json::{Value, json};

use crate::api::Remote;
use crate::channels::Session;
use crate::files::FileSetting;
use crate::marks::digest;
use crate::remote_pod::{RECEIVER, RemotePod};
use crate::streams::with_command;

/// The destinations that the receiver waits for, as JSON.
pub const AWAITED: &str = "davit.dev/awaited-files";

const MOUNT: &str = "/davit-receive";
const WAIT: &str = "trap 'exit 1' TERM; until [ -e /davit-receive/.davit/ready ]; do sleep 0.2 || sleep 1; done";
const RELEASE: &str = "mkdir -p /davit-receive/.davit && : >/davit-receive/.davit/ready && echo ok";
/// `head` ends the copy, because older API servers cannot close a command's input.
const RECEIVE: &str = r#"mkdir -p "${1%/*}" && head -c "$2" >"$1.$$" && [ $(wc -c <"$1.$$") -eq "$2" ] &&
chmod "$3" "$1.$$" && mv "$1.$$" "$1" && echo ok || { rm -f "$1.$$"; exit 1; }"#;

/// Takes after the pod's first container, so that quotas and security rules that admit that one admit this too.
pub fn receiver(first: &Value, image: Option<&str>, volume: &str) -> Value {
    let mut receiver = json!({
        "name": RECEIVER,
        "image": image.map_or(first["image"].clone(), Value::from),
        "command": ["sh", "-c", WAIT],
        "resources": first["resources"],
        "securityContext": first["securityContext"],
        "volumeMounts": [{"name": volume, "mountPath": MOUNT}],
    });
    if image.is_none() {
        receiver["imagePullPolicy"] = first["imagePullPolicy"].clone();
    }
    receiver
}

/// Where a file lies in the shared volume. One bound for elsewhere waits in a corner, and is mounted from there.
pub fn place(item: &FileSetting, shared_dir: &str) -> String {
    let inside = item.destination.strip_prefix(shared_dir).and_then(|rest| rest.strip_prefix('/'));
    inside.map_or_else(|| format!(".davit/{}", digest(&[&item.destination])), str::to_owned)
}

/// Ships what the pod awaits. Returns how long to wait if it cannot receive yet.
pub fn deliver(remote: &Remote, pod: &RemotePod) -> Result<Option<u32>> {
    let Some(awaited) = pod.metadata.annotations.get(AWAITED) else { return Ok(None) };
    let receiver = pod.container(RECEIVER);
    if pod.is_terminal() || pod.is_deleted() || receiver.is_some_and(|receiver| receiver.exit_code() == Some(0)) {
        return Ok(None);
    }
    if receiver.is_none_or(|receiver| receiver.state.running.is_none()) {
        return Ok(Some(if pod.condition("PodScheduled", "False").is_some() { 3_000 } else { 500 }));
    }
    let awaited: Vec<String> = serde_json::from_str(awaited).unwrap_or_default();
    for item in remote.config.files.iter().filter(|item| awaited.contains(&item.destination)) {
        copy(remote, pod, item).map_err(|error| error.context(format!("copying {}", item.source)))?;
    }
    let (mut release, socket) = Command::start(remote, pod, &[RELEASE], 0)?;
    relay::terminal(
        &Terminal { stdin: None, stdout: None, stderr: None, resize: None, tty: false },
        &socket,
        &mut release,
    )?;
    release.finish().map(|()| None)
}

fn copy(remote: &Remote, pod: &RemotePod, item: &FileSetting) -> Result<()> {
    let open = || host::open_file(&item.source)?.ok_or_else(|| Error::unavailable("it no longer exists"));
    let (file, mut size) = (open()?, 0);
    while let Some(data) = file.read()? {
        size += data.len() as u64;
    }
    let path = format!("{MOUNT}/{}", place(item, &remote.config.shared_dir));
    let arguments = [RECEIVE, "sh", &path, &size.to_string(), &format!("{:o}", item.mode)];
    let (mut command, socket) = Command::start(remote, pod, &arguments, size)?;
    relay::connection(&open()?, &socket, &mut command)?;
    command.finish()
}

/// A shell command in the receiver, which is given exactly `size` bytes and prints `ok` when it has succeeded.
struct Command {
    session: Session,
    size: u64,
    sent: u64,
    said: Vec<u8>,
}

impl Command {
    fn start(remote: &Remote, pod: &RemotePod, arguments: &[&str], size: u64) -> Result<(Self, Pipe)> {
        let request = remote.get("pods").segment(&pod.metadata.name).path("/exec").query("container", RECEIVER);
        let request = request.query("stdin", size > 0).query("stdout", true).query("stderr", true);
        let (session, socket) = Session::open(with_command(with_command(request, &["sh", "-c"]), arguments))?;
        Ok((Self { session, size, sent: 0, said: Vec::new() }, socket))
    }

    fn finish(self) -> Result<()> {
        match String::from_utf8_lossy(&self.said).trim() {
            "ok" if self.sent == self.size => Ok(()),
            "" | "ok" => {
                self.session.exit_code()?;
                Err(Error::unavailable("the copy was cut short, or the file changed meanwhile"))
            }
            complaint => Err(Error::unavailable(complaint)),
        }
    }
}

impl Framing for Command {
    fn input(&mut self, data: Vec<u8>) -> Vec<Frame> {
        self.sent += data.len() as u64;
        self.session.input(data)
    }

    fn input_closed(&mut self) -> Vec<Frame> {
        if self.sent < self.size { self.session.input_closed() } else { Vec::new() }
    }

    fn output(&mut self, message: Vec<u8>) -> Result<Vec<Output>> {
        let mut outputs = self.session.output(message)?;
        outputs.retain(|output| match output {
            Output::Stdout(text) | Output::Stderr(text) => {
                self.said.extend(text);
                false
            }
            Output::End => true,
        });
        Ok(outputs)
    }
}
