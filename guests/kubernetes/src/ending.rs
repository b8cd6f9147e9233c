//! Stopping a remote pod so that its results survive, and then removing it.

use davit_sdk::*;
use serde_json::{Value, json};

use crate::api::{ApiRequest, Remote};
use crate::marks::{self, Marks};
use crate::remote_pod::{Object, RemotePod, STOPPING};
use crate::{messages, script};

/// Keeps a deleted pod's exit codes readable. It is added only when stopping, so it never blocks anyone else's delete.
const FINALIZER: &str = "davit.dev/exit-codes";
const KEPT: &str = "davit.dev/kept";
const AGAIN_MS: u32 = 500;

pub fn stop(id: &WorkloadId, grace_seconds: u32) -> Result<Outcome> {
    let (remote, marks) = (Remote::connect()?, Marks::of(id));
    let Some(pod) = remote.pod(&marks)? else { return Ok(Outcome::done()) };
    let report = messages::report(&remote, &marks, &pod);
    if pod.is_terminal() {
        return Ok(Outcome::done().with_report(report));
    }
    // Nothing has run, and no kubelet would ever report its end.
    if pod.spec.node_name.is_empty() {
        delete_pod(&remote, &pod, 0)?;
        return Ok(Outcome::done());
    }
    let local_grace = pods::state(&id.uid).map_or(Some(grace_seconds), |local| local.deletion_grace_seconds);
    // A grace of 0 would remove the pod without waiting for its kubelet.
    let grace_seconds = grace_seconds.max(1);
    match (local_grace, pod.metadata.deletion_grace_period_seconds) {
        // It is ending by itself, and `delete` will keep it.
        (_, None) if is_kept(&remote, &pod) => {}
        (Some(_), None) => {
            mark_stopping(&remote, &pod, json!({"metadata": {"finalizers": [FINALIZER]}}))?;
            delete_pod(&remote, &pod, grace_seconds)?;
        }
        // Each shorter grace makes the kubelet begin again, so pass on only one that a user asked for.
        (Some(local), Some(remote_grace)) if i64::from(local.max(1)) < remote_grace => {
            delete_pod(&remote, &pod, grace_seconds)?
        }
        // The local pod stays, and so should the logs. A deadline is the one way to end a pod without deleting it.
        (None, None) if !pod.is_stopping() && !pod.is_finishing() => {
            mark_stopping(&remote, &pod, json!({"spec": {"activeDeadlineSeconds": 1}}))?;
        }
        _ => {}
    }
    Ok(Outcome::again(AGAIN_MS).with_report(report))
}

fn mark_stopping(remote: &Remote, pod: &RemotePod, mut patch: Value) -> Result<()> {
    patch["metadata"]["annotations"][STOPPING] = "true".into();
    remote.patch("pods", &pod.metadata.name, &patch).if_present().map(drop)
}

fn is_kept(remote: &Remote, pod: &RemotePod) -> bool {
    remote.config.debug && pod.has_failed() && !pod.is_deleted()
}

fn delete_pod(remote: &Remote, pod: &RemotePod, grace_seconds: u32) -> Result<()> {
    let options = json!({"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": pod.metadata.uid}});
    remote.delete("pods", &pod.metadata.name).json(&options).if_present().map(drop)
}

pub fn delete(id: &WorkloadId) -> Result<Outcome> {
    let (remote, marks) = (Remote::connect()?, Marks::of(id));
    match remote.pod(&marks)? {
        Some(pod) if is_kept(&remote, &pod) => {
            // Without these labels the sweep leaves it alone.
            let labels = json!({marks::OWNER: null, marks::WORKLOAD: null, KEPT: "true"});
            remote.patch("pods", &marks.name, &json!({"metadata": {"labels": labels}})).if_present()?;
            host::info(format!("debug is set, so failed remote pod {}/{} is kept", remote.namespace, marks.name));
        }
        Some(pod) => {
            delete_pod(&remote, &pod, 0)?;
            if pod.metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
                let patch = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}});
                remote.patch("pods", &marks.name, &patch).if_present()?;
            }
        }
        None => {}
    }
    remove_supporting_objects(&remote, &marks)?;
    Ok(Outcome::done())
}

/// The Secrets go last: while one is left, `list` shows that there is more to remove.
pub fn remove_supporting_objects(remote: &Remote, marks: &Marks) -> Result<()> {
    script::release(remote, marks)?;
    for Object { metadata } in remote.get("secrets").query("labelSelector", marks.selector()).metadata_only().all()? {
        remote.delete("secrets", &metadata.name).if_present()?;
    }
    Ok(())
}
