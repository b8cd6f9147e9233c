//! Joins exec, attach and port-forward sessions to pods.

use std::time::Duration;

use davit_backend::{DialPod, Pipe};
use davit_model::{PodEntry, WorkloadId};
use davit_streaming::{Command, PortForward, Streams};
use http::{Request, StatusCode};
use hyper_util::rt::TokioIo;

use crate::held_attaches::{self, Target};
use crate::node::{self, Node};
use crate::reply::{self, Failure, Reply};
use crate::route::{PodPath, Query};

const DIAL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Exec,
    Attach,
}

fn find(node: &Node, path: PodPath) -> Result<PodEntry, Failure> {
    let entry = node.find(path).ok_or_else(|| Failure::not_found("pod does not exist"))?;
    if !node.pods.may_change() {
        let message = format!("this replica does not hold node {}; try again", node.name);
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    Ok(entry)
}

pub(crate) fn command(
    node: &Node,
    request: Request<()>,
    path: PodPath,
    container: &str,
    query: &Query,
    action: Action,
) -> Reply {
    let on = |name| query.first(name) == Some("1");
    let streams = Streams { stdin: on("input"), stdout: on("output"), stderr: on("error"), tty: on("tty") };
    let entry = find(node, path)?;
    let command: Vec<String> = query.all("command").map(Into::into).collect();
    match action {
        Action::Exec if command.is_empty() => return Err(Failure::bad_request("you must specify a command")),
        Action::Exec => node.require("exec", |has| has.exec)?,
        Action::Attach => node.require("attach", |has| has.attach)?,
    };
    // A backend that runs whole pods minds `stdinOnce` itself.
    let is_held = node.provider().capabilities.containers && held_attaches::outlasts_attach(&entry.pod, container);
    let (Some(instance), Some(id)) = (node::running_instance(&entry, container), entry.workload) else {
        return Err(Failure::internal(format!("container not found ({container:?})")));
    };
    let (session, response) = match Command::negotiate(request.headers(), streams) {
        Ok(agreed) => agreed,
        Err(refusal) => return Ok(refusal.into_response().map(reply::whole)),
    };

    let (Node { backend, held_attaches, cancel, .. }, container) = (node.clone(), container.to_owned());
    let run = move |terminal| async move {
        match action {
            Action::Exec => match backend.exec(&id, &container, instance, &command, terminal).await {
                Ok(code) => Ok(code.unwrap_or(0)),
                Err(error) => Err(format!("error executing command in container: {}", error.message)),
            },
            Action::Attach => {
                let target = Target { id, container, instance };
                let ending = if is_held {
                    held_attaches.attach(backend, cancel, target, terminal).await
                } else {
                    target.attach(&*backend, terminal).await
                };
                ending.map(|()| 0).map_err(|cause| format!("error attaching to container: {cause}"))
            }
        }
    };
    node.spawn(async move {
        if let Ok(connection) = hyper::upgrade::on(request).await {
            session.serve(TokioIo::new(connection), run).await;
        }
    });
    Ok(response.map(reply::whole))
}

pub(crate) fn port_forward(node: &Node, request: Request<()>, path: PodPath, query: &Query) -> Reply {
    let entry = find(node, path)?;
    let id = entry.workload.ok_or_else(|| Failure::internal(format!("pod {:?} is not running", path.name)))?;
    let (session, response) = match PortForward::negotiate(request.headers(), query.all("port")) {
        Ok(agreed) => agreed,
        Err(refusal) => return Ok(refusal.into_response().map(reply::whole)),
    };
    let owner = node.clone();
    node.spawn(async move {
        let (node, id) = (&owner, &id);
        let connect = move |port, pipe| async move {
            forward(node, id, port, pipe)
                .await
                .map_err(|cause| format!("error forwarding port {port} to pod {}, uid {}: {cause}", id.name, id.uid))
        };
        if let Ok(connection) = hyper::upgrade::on(request).await {
            session.serve(TokioIo::new(connection), connect).await;
        }
    });
    Ok(response.map(reply::whole))
}

/// Looks the pod up for each connection, since the address of one that has ended may now be another's.
async fn forward(node: &Node, id: &WorkloadId, port: u16, pipe: Pipe) -> Result<(), String> {
    let live = node.pods.by_uid(&id.uid).and_then(|entry| {
        let status = entry.pod.status.as_ref()?;
        let ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        entry.workload.filter(|_| !ended).map(|id| (id, status.pod_ip.clone()))
    });
    let (id, ip) = live.ok_or("the pod is not running")?;
    let cause = match ip {
        None => "the pod has no IP address".to_owned(),
        Some(ip) => match tokio::time::timeout(DIAL_DEADLINE, node.pods.network().dial(&ip, port)).await {
            Ok(Ok(socket)) => {
                // A broken connection is no error: reporting one would make kubectl drop all the others too.
                pipe.relay(socket).await;
                return Ok(());
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("dial tcp {ip}: i/o timeout"),
        },
    };
    // The provider may also reach a port that is bound to the pod's localhost.
    if node.provider().capabilities.port_forward {
        return node.backend.port_forward(&id, port, pipe).await.map_err(|error| error.message);
    }
    Err(cause)
}
