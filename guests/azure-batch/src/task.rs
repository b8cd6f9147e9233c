//! A pod as the body of a task, and how a task names its pod.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use davit_azure::{marks, policy_name, without_nulls};
use davit_sdk::marks::{Mark, Scheme};
use davit_sdk::{Error, Result, Role, Workload, WorkloadId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::plan;
use crate::runs::Runs;

const RUNNER: &str = include_str!("runner.sh");

/// Where virtual-kubelet kept the whole pod. Davit keeps only its names there.
pub const POD_SETTING: &str = "virtualkubelet_pod";

/// Encodes to 32,000 characters, no more than a command line may hold.
const PLAN_PIECE: usize = 24_000;

/// Encoded, this leaves room for the rest of the task in Batch's 1 MiB.
const LONGEST_PLAN: usize = 700_000;

/// A task's `displayName`. Tasks have no tags, and this is the one free text that a list can return cheaply.
const MARKS: Scheme = Scheme::new(&[
    (Mark::Cluster, "cluster"),
    (Mark::Node, "node"),
    (Mark::Uid, "uid"),
    (Mark::Namespace, "namespace"),
    (Mark::Name, "name"),
]);
/// Kept apart from the other marks, because it is a number.
const ATTEMPT: &str = "attempt";

pub fn translate(workload: &Workload, pause_image: &str) -> Result<Value> {
    let plan = plan::write(workload, pause_image)?;
    if plan.len() > LONGEST_PLAN {
        let size = plan.len();
        return Err(Error::invalid(format!(
            "the pod's commands, environment and files take {size} bytes, and a Batch task holds {LONGEST_PLAN}"
        )));
    }
    let pieces = plan.as_bytes().chunks(PLAN_PIECE).enumerate();
    let pieces = pieces.map(|(index, piece)| (format!("DAVIT_PLAN_{index:03}"), BASE64_STANDARD.encode(piece)));
    let settings = [(POD_SETTING.to_owned(), outline(workload).to_string())].into_iter().chain(pieces);

    let mut display_name = json!(MARKS.write(&workload.id));
    display_name[ATTEMPT] = workload.id.attempt.into();
    Ok(without_nulls(json!({
        "id": marks::name(&workload.id),
        "displayName": display_name.to_string(),
        "commandLine": format!("/bin/bash -c 'eval \"$(echo {} | base64 -d)\"'", BASE64_STANDARD.encode(RUNNER)),
        "environmentSettings": settings.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
        "userIdentity": {"autoUser": {"scope": "pool", "elevationLevel": "admin"}},
        // The host enforces the deadline. This ends the task even if no host is left to do so.
        "constraints": workload.deadline_seconds.map(|seconds| json!({"maxWallClockTime": format!("PT{seconds}S")})),
    })))
}

fn outline(workload: &Workload) -> Value {
    let names = |init: bool| -> Value {
        let containers = workload.containers.iter().filter(|container| (container.role == Role::Init) == init);
        containers.map(|container| json!({"name": container.name})).collect()
    };
    let id = &workload.id;
    json!({
        "metadata": {"namespace": id.namespace, "name": id.name, "uid": id.uid},
        "spec": {
            "restartPolicy": policy_name(workload.restart_policy),
            "initContainers": names(true),
            "containers": names(false),
        },
    })
}

/// The ID that virtual-kubelet gave a pod's task.
pub fn legacy_id(id: &WorkloadId) -> String {
    format!("{:x}", md5::compute(format!("{}-{}", id.namespace, id.name)))
}

/// Whether a task with this display name runs that workload. virtual-kubelet's bear the bare UID.
pub fn names(display_name: &str, id: &WorkloadId) -> bool {
    match own_workload(display_name) {
        Some(own) => own.uid == id.uid && own.attempt == id.attempt,
        None => display_name == id.uid && id.attempt == 0,
    }
}

/// The workload, if Davit made the task for this cluster and node.
pub fn own_workload(display_name: &str) -> Option<WorkloadId> {
    let stored: Value = serde_json::from_str(display_name).ok()?;
    let attempt = stored[ATTEMPT].as_u64()?.try_into().ok()?;
    MARKS.read_for(stored["uid"].as_str()?, attempt, |key| stored[key].as_str())
}

/// Where a task is and what it runs, so that polling needs nothing but its state.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Handle {
    pub job: String,
    pub task: String,
    pub inits: Vec<String>,
    pub apps: Vec<String>,
    pub restarts: bool,
    /// None for a task that has been adopted and not yet read.
    pub runs: Option<Runs>,
}

impl Handle {
    pub fn of(id: &WorkloadId) -> Option<Self> {
        serde_json::from_str(id.handle.as_deref()?).ok()
    }

    /// From a task as it was sent, or as Batch returns it.
    pub fn from_task(job: &str, task: &Value) -> Self {
        let mut settings = task["environmentSettings"].as_array().into_iter().flatten();
        let pod = settings.find(|setting| setting["name"] == POD_SETTING).and_then(|setting| setting["value"].as_str());
        let pod: Value = pod.and_then(|pod| serde_json::from_str(pod).ok()).unwrap_or_default();
        let names = |list: &str| {
            let containers = pod["spec"][list].as_array().into_iter().flatten();
            containers.filter_map(|container| container["name"].as_str().map(String::from)).collect()
        };
        Self {
            job: job.into(),
            task: task["id"].as_str().unwrap_or_default().into(),
            inits: names("initContainers"),
            apps: names("containers"),
            restarts: pod["spec"]["restartPolicy"] != "Never",
            runs: None,
        }
    }

    pub fn text(&self) -> String {
        json!(self).to_string()
    }
}
