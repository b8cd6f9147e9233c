//! Logs, exec, attach and port-forward, passed through to the remote pod.

use davit_sdk::http::{Mode, Request};
use davit_sdk::*;

use crate::Kubernetes;
use crate::api::{ApiRequest, Remote};
use crate::channels::{Forward, Session};
use crate::marks::Marks;

fn subresource(id: &WorkloadId, name: &str) -> Result<Request> {
    Ok(Remote::connect()?.get("pods").segment(Marks::of(id).name).segment(name))
}

pub fn with_command<S: AsRef<str>>(request: Request, command: &[S]) -> Request {
    command.iter().fold(request, |request, word| request.query("command", word.as_ref()))
}

fn join(request: Request, container: &str, terminal: &Terminal) -> Result<Option<i32>> {
    let request = request
        .query("container", container)
        .query("stdin", terminal.stdin.is_some())
        // The server insists on at least one stream.
        .query("stdout", true)
        .query("stderr", terminal.stderr.is_some())
        .query("tty", terminal.tty);
    let (mut session, socket) = Session::open(request)?;
    relay::terminal(terminal, &socket, &mut session)?;
    session.exit_code()
}

impl Logs for Kubernetes {
    fn read(id: WorkloadId, wanted: LogRequest) -> Result<Option<String>> {
        let request = subresource(&id, "log")?
            .query("container", &wanted.container)
            .query("previous", wanted.previous)
            .query("follow", wanted.follow)
            .query("timestamps", wanted.timestamps)
            .query_opt("tailLines", wanted.tail)
            .query_opt("sinceTime", wanted.since.map(time::format));
        logs::forward(&request.opened(Mode::Body)?.1, wanted.timestamps)?;
        Ok(None)
    }
}

impl Exec for Kubernetes {
    fn run(id: WorkloadId, container: String, _: u32, command: Vec<String>, terminal: Terminal) -> Result<Option<i32>> {
        // Without a result the command may have failed, which must not pass for success.
        let code = join(with_command(subresource(&id, "exec")?, &command), &container, &terminal)?;
        code.map(Some)
            .ok_or_else(|| Error::unknown_outcome("the remote cluster ended the session without an exit code"))
    }
}

impl Attach for Kubernetes {
    fn run(id: WorkloadId, container: String, _: u32, terminal: Terminal) -> Result<()> {
        join(subresource(&id, "attach")?, &container, &terminal).map(drop)
    }
}

impl PortForward for Kubernetes {
    fn run(id: WorkloadId, port: u16, connection: Pipe) -> Result<()> {
        let (mut forward, socket) = Forward::open(subresource(&id, "portforward")?.query("ports", port))?;
        relay::connection(&connection, &socket, &mut forward)
    }
}
