//! Keeps Nomad from running a pod twice.
//!
//! Nomad replaces an allocation that it has preempted or moved, whatever the job's reschedule policy says, and it does
//! so whether or not Davit is up. The provider therefore writes the first allocation's ID in the job's variable. Each
//! task has a template that fails in any other allocation, and Nomad starts no task whose template has failed.

use davit_sdk::*;
use serde_json::{Value, json};

use crate::api::{self, Allocation, Job};

/// In the `Meta` of a job whose tasks have the template.
pub const META: &str = "davit_first_run";
const REFUSED_MS: u32 = 10 * 60 * 1000;

/// A job's tasks may read this path with no policy.
fn path(job_id: &str) -> String {
    format!("nomad/jobs/{job_id}")
}

/// A task starts if the variable is missing, so that a queued pod need not wait for Davit.
pub fn template(job_id: &str) -> Value {
    let text = r#"{{ if nomadVarExists "PATH" }}{{ with nomadVar "PATH" -}}
{{ if ne .allocation.Value (env "NOMAD_ALLOC_ID") }}{{ sprig_fail "this pod has already had its run" }}{{ end -}}
{{ end }}{{ end }}"#;
    json!({
        "DestPath": "local/.davit-first-run",
        "EmbeddedTmpl": text.replace("PATH", &path(job_id)),
        "ChangeMode": "noop",
        // A template that is still watched fails its task when the client loses its servers for long.
        "Once": true,
    })
}

fn request(method: &str, job: &Job) -> Option<http::Request> {
    let is_guarded = job.meta.as_ref().is_some_and(|meta| meta.contains_key(META));
    is_guarded.then(|| api::request(method, "/v1/var/nomad/jobs").segment(&job.id))
}

/// A failure does not hide the pod's status. The next observation tries again.
pub fn record(id: &WorkloadId, job: &Job, first: &Allocation) {
    let key = format!("first run {}", job.id);
    let Some(request) = request("POST", job).filter(|_| !job.stop && !cache::is_marked(&key)) else { return };
    // With `cas=0`, a variable that exists is a conflict and stays as it is.
    let sent = request.query("cas", 0).json(&json!({"Items": {"allocation": first.id}})).send();
    match sent.and_then(|response| if response.status == 409 { Ok(response) } else { response.success() }) {
        Ok(_) => cache::mark(&key, cache::LONGEST_MS),
        Err(error) if error.kind == ErrorKind::Denied => {
            cache::mark(&key, REFUSED_MS);
            let message = format!(
                "Nomad may run the pod again after a preemption; let Davit write the variable {}: {}",
                path(&job.id),
                error.message
            );
            host::pod_event(&id.uid, true, "MayRunTwice", &message);
        }
        Err(error) => host::warn(format!("writing the variable of job {}: {}", job.id, error.message)),
    }
}

/// A token that may not remove the variable will not have written it.
pub fn forget(job: &Job) -> Result<()> {
    match request("DELETE", job).map(|request| request.call_optional()) {
        Some(Err(error)) if error.kind != ErrorKind::Denied => Err(error),
        _ => Ok(()),
    }
}
