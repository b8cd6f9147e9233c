//! The calls that make, read and end a job.

use davit_sdk::*;
use serde_json::json;

use crate::api::{self, Allocation, Job};
use crate::options::Options;
use crate::{Nomad, first_run, job, marks, status};

const STOP_POLL_MS: u32 = 500;

impl Workloads for Nomad {
    fn create(workload: Workload) -> Result<Outcome> {
        let job = job::translate(&workload, &Options::read(&Settings::load())?)?;
        // With index 0 enforced, Nomad refuses to replace a job that exists.
        let registration = json!({"Job": job, "EnforceIndex": true, "JobModifyIndex": 0});
        let response = api::request("POST", "/v1/jobs").json(&registration).send()?;
        // Nomad answers 500 both to a duplicate and to a job that is not valid.
        let says = |words: &str| response.text().contains(words);
        if response.is_success() {
            warn_of_limits(&workload);
        } else if says("job already exists") {
            api::find_job(&workload.id)?.ok_or_else(|| Error::unavailable("another node's job has this pod's ID"))?;
        } else if says("error occurred:") || says("errors occurred:") {
            return Err(Error { kind: ErrorKind::Invalid, ..response.error() });
        } else {
            return Err(response.error());
        }
        Ok(Outcome::done())
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        let observe = |id| {
            let Some(job) = api::find_job(id)? else { return Ok(None) };
            let allocations = job.allocations()?;
            if let Some(first) = allocations.first() {
                first_run::record(id, &job, first);
            }
            report(&job, &allocations).map(Some)
        };
        Ok(ids.iter().map(observe).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        let jobs: Vec<Job> = api::get("/v1/jobs").query("prefix", marks::PREFIX).query("meta", true).fetch()?;
        Ok(jobs.iter().filter_map(Job::workload).collect())
    }

    fn stop(id: WorkloadId, grace_seconds: u32) -> Result<Outcome> {
        let Some(mut job) = api::find_job(&id)? else { return Ok(Outcome::done()) };
        if !job.stop && job.status != "dead" {
            api::request("DELETE", "/v1/job").segment(&job.id).call()?;
            job.stop = true;
        }
        let allocations = job.allocations()?;
        if grace_seconds == 0 {
            kill(&allocations);
        }
        // Nothing can be done about an allocation on a client that is out of touch.
        match allocations.iter().all(|allocation| allocation.has_ended() || allocation.client_status == "unknown") {
            true => Ok(Outcome::done().with_report(report(&job, &allocations)?)),
            false => Ok(Outcome::again(STOP_POLL_MS)),
        }
    }

    fn delete(id: WorkloadId) -> Result<Outcome> {
        let Some(job) = api::find_job(&id)? else { return Ok(Outcome::done()) };
        let allocations = job.allocations()?;
        // First, because nothing leads to the variable once the job has gone.
        first_run::forget(&job)?;
        api::request("DELETE", "/v1/job").segment(&job.id).query("purge", true).call()?;
        kill(&allocations);
        Ok(Outcome::done())
    }
}

fn report(job: &Job, allocations: &[Allocation]) -> Result<Report> {
    match allocations.first() {
        Some(allocation) if allocation.client_status == "pending" => Ok(status::of_allocation(job, allocation, None)),
        Some(allocation) => Ok(status::of_allocation(job, allocation, api::address(allocation)?)),
        None if job.stop || job.status == "dead" => Ok(Report::new(WorkloadState::Stopped)),
        None => Ok(status::unplaced(&job.evaluations()?)),
    }
}

/// Only hastens the end: Nomad kills a stopped job's tasks itself once their `KillTimeout` is up.
fn kill(allocations: &[Allocation]) {
    for allocation in allocations.iter().filter(|allocation| allocation.client_status == "running") {
        let request = api::request("POST", "/v1/client/allocation").segment(&allocation.id).path("/signal");
        if let Err(error) = request.json(&json!({"Signal": "SIGKILL"})).call() {
            host::debug(format!("killing allocation {}: {}", allocation.id, error.message));
        }
    }
}

fn warn_of_limits(workload: &Workload) {
    let limits = || workload.containers.iter().flat_map(|container| &container.limits);
    if workload.id.attempt == 0 && limits().any(|(resource, _)| resource != "memory") {
        host::pod_event(&workload.id.uid, true, "FieldIgnored", "provider nomad enforces only the limit on memory");
    }
}
