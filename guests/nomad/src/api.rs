//! Nomad's HTTP API, and the parts of its answers that are read.

use std::collections::BTreeMap;

use davit_sdk::http::Request;
use davit_sdk::*;
use serde::Deserialize;
use serde_json::Value;

use crate::marks;

const ENDPOINT: &str = "nomad";

pub fn endpoint(settings: &Settings) -> Result<WantedEndpoint> {
    let paths = [
        "jobs",
        "job",
        "allocation",
        "client/allocation",
        "client/fs/logs",
        "event/stream",
        "namespace",
        "var/nomad/jobs",
    ];
    let endpoint = WantedEndpoint::new(ENDPOINT, settings.require("address")?.trim())
        .methods(["GET", "POST", "DELETE"])
        .paths(paths.map(|path| format!("/v1/{path}")))
        .requests_per_minute(6_000);
    let credential = match (settings.get("token-file"), settings.get("client-cert")) {
        (None, None) => return Ok(endpoint),
        (Some(_), _) => WantedCredential::new("bearer-file").setting("path", "token-file"),
        (None, Some(_)) => WantedCredential::new("client-certificate"),
    };
    let with_tls =
        credential.setting("certificate", "client-cert").setting("key", "client-key").setting("ca", "ca-cert");
    Ok(endpoint.credential(with_tls))
}

pub fn request(method: &str, path: &str) -> Request {
    let settings = Settings::load();
    let request = Request::new(method, ENDPOINT, path);
    request.query_opt("namespace", settings.get("namespace")).query_opt("region", settings.get("region"))
}

pub fn get(path: &str) -> Request {
    request("GET", path)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Job {
    #[serde(rename = "ID")]
    pub id: String,
    pub meta: Option<BTreeMap<String, String>>,
    pub stop: bool,
    pub status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    pub create_index: u64,
    pub desired_status: String,
    pub desired_description: String,
    pub client_status: String,
    pub client_description: String,
    pub task_states: Option<BTreeMap<String, TaskState>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskState {
    pub state: String,
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
    pub events: Option<Vec<TaskEvent>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskEvent {
    #[serde(rename = "Type")]
    pub kind: String,
    pub display_message: String,
    pub exit_code: i32,
    pub fails_task: bool,
    pub details: Option<BTreeMap<String, String>>,
}

impl Allocation {
    pub fn has_ended(&self) -> bool {
        matches!(self.client_status.as_str(), "complete" | "failed" | "lost")
    }
}

/// The workload's job, if Nomad has one that bears this node's marks.
pub fn find_job(id: &WorkloadId) -> Result<Option<Job>> {
    let response = get("/v1/job").segment(marks::job_id(id)).send()?;
    // A proxy's 404 says nothing about the job.
    if response.status == 404 && response.text().contains("job not found") {
        return Ok(None);
    }
    let job: Job = response.success()?.json()?;
    Ok(job.workload().and(Some(job)))
}

impl Job {
    /// None unless it bears this node's marks.
    pub fn workload(&self) -> Option<WorkloadId> {
        marks::workload_of(&self.id, self.meta.as_ref()?)
    }

    /// Oldest first. Only the first is the pod's run: Nomad makes another when it moves a job off a client.
    pub fn allocations(&self) -> Result<Vec<Allocation>> {
        let mut allocations: Vec<Allocation> = get("/v1/job").segment(&self.id).path("/allocations").fetch()?;
        allocations.sort_by_key(|allocation| allocation.create_index);
        Ok(allocations)
    }

    pub fn evaluations(&self) -> Result<Vec<Value>> {
        get("/v1/job").segment(&self.id).path("/evaluations").fetch()
    }
}

/// The ID of the allocation that holds a workload's tasks.
pub fn allocation_id(id: &WorkloadId) -> Result<String> {
    let allocations = find_job(id)?.map(|job| job.allocations()).transpose()?;
    let first = allocations.into_iter().flatten().next();
    first.map(|allocation| allocation.id).ok_or_else(|| Error::invalid("Nomad has no allocation for this pod"))
}

/// None before the network is made, and on the host's network. Only the whole allocation has it, and that is large.
pub fn address(allocation: &Allocation) -> Result<Option<String>> {
    let address = match cache::get(&allocation.id) {
        Some(address) => address,
        None => {
            let whole: Option<Value> = get("/v1/allocation").segment(&allocation.id).fetch_optional()?;
            let whole = whole.unwrap_or_default();
            let Some(address) = whole["NetworkStatus"]["Address"].as_str() else { return Ok(None) };
            cache::set(&allocation.id, address, 3_600_000);
            address.to_owned()
        }
    };
    Ok(Some(address).filter(|address| !address.is_empty()))
}
