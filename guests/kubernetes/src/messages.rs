//! Events that tell the local pod's owner what happened in the remote cluster.

use davit_sdk::*;

use crate::api::{ApiRequest, Remote};
use crate::marks::{Marks, digest};
use crate::remote_pod::RemotePod;
use crate::status;

const LOG_LINES: u32 = 25;
/// An event's message holds 1 KiB, and the end of a log matters most.
const MESSAGE_BYTES: usize = 1000;
const REMEMBER_MS: u32 = 24 * 60 * 60 * 1000;

/// The pod's report, after recording whatever is news.
pub fn report(remote: &Remote, marks: &Marks, pod: &RemotePod) -> Report {
    if let Some(condition) = pod.condition("PodScheduled", "False")
        && is_news(marks, &condition.message)
    {
        let message = format!("Remote pod {} cannot be scheduled yet: {}", marks.name, condition.message);
        host::pod_event(&marks.id.uid, true, "Unschedulable", &message);
    }
    if pod.has_failed() && is_news(marks, "failed") {
        host::pod_event(&marks.id.uid, true, "RemotePodFailed", &failure(remote, pod));
    }
    status::report(pod)
}

fn is_news(marks: &Marks, subject: &str) -> bool {
    let key = format!("told/{}", digest(&[&marks.key, subject]));
    let is_news = !cache::is_marked(&key);
    cache::mark(&key, REMEMBER_MS);
    is_news
}

fn failure(remote: &Remote, pod: &RemotePod) -> String {
    let name = &pod.metadata.name;
    let mut message = format!("Remote pod {}/{name} failed on node {}.", remote.namespace, pod.spec.node_name);
    let (reason, detail) = status::cause(pod);
    if !reason.is_empty() {
        message += &format!(" {reason}: {}.", detail.trim_end_matches(['.', ' ']));
    }
    let Some((container, end)) =
        pod.failed_container().and_then(|status| Some((&status.name, status.state.terminated.as_ref()?)))
    else {
        return message;
    };
    message += &format!(" Container {container} exited with code {} ({}).", end.exit_code, end.reason);
    let request =
        remote.get("pods").segment(name).path("/log").query("container", container).query("tailLines", LOG_LINES);
    let log = request.query("limitBytes", 1 << 20).checked().map(|response| response.text()).unwrap_or_default();
    let log = if log.trim().is_empty() { end.message.trim_end() } else { log.trim_end() };
    if !log.is_empty() {
        message += " Last lines:\n";
        let room = MESSAGE_BYTES.saturating_sub(message.len());
        message += &log[log.ceil_char_boundary(log.len().saturating_sub(room))..];
    }
    message
}
