//! One pod is one workload. With no backend to ask, all that is known of one is kept in its handle.

use davit_sdk::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Backend;

/// Stands in for the backend's own record of a pod.
#[derive(Serialize, Deserialize)]
struct Job {
    containers: Vec<String>,
    started: Timestamp,
    stopped: Option<Timestamp>,
}

impl Workloads for Backend {
    /// Mark a real backend's object with `host::identity()`, the UID and the attempt, so that `list` can find it.
    fn create(workload: Workload) -> Result<Outcome> {
        let job = find(&workload.id)?.unwrap_or_else(|| Job {
            containers: workload.containers.into_iter().map(|container| container.name).collect(),
            started: host::now(),
            stopped: None,
        });
        Ok(save(&job))
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        Ok(ids.iter().map(|id| Ok(find(id)?.as_ref().map(report))).collect())
    }

    /// The host deletes whatever is listed here and has no pod, so list only what bears this node's marks.
    fn list() -> Result<Vec<WorkloadId>> {
        Ok(Vec::new())
    }

    /// Answer `Outcome::again(milliseconds)` for as long as something still runs.
    fn stop(id: WorkloadId, _grace_seconds: u32) -> Result<Outcome> {
        let Some(job) = find(&id)? else { return Ok(Outcome::done()) };
        Ok(save(&Job { stopped: job.stopped.or(Some(host::now())), ..job }))
    }

    fn delete(_id: WorkloadId) -> Result<Outcome> {
        Ok(Outcome::done().with_handle("null"))
    }
}

/// None means that the backend has no such job. A failure must stay an error, or the pod is reported lost.
fn find(id: &WorkloadId) -> Result<Option<Job>> {
    serde_json::from_str(id.handle.as_deref().unwrap_or("null"))
        .map_err(|error| Error::unavailable(format!("the handle is not a job: {error}")))
}

fn save(job: &Job) -> Outcome {
    Outcome::done().with_handle(json!(job).to_string()).with_report(report(job))
}

/// Facts only: the host derives the pod's phase, conditions and events from them.
fn report(job: &Job) -> Report {
    let (started, finished) = (Some(job.started), job.stopped);
    let (state, each) = match finished {
        None => (WorkloadState::Active, ContainerState::Running(started)),
        Some(_) => {
            let end = Termination { exit_code: 143, started, finished, ..Termination::default() };
            (WorkloadState::Stopped, ContainerState::Terminated(end))
        }
    };
    let container = |name| ContainerReport { ready: finished.is_none(), ..ContainerReport::new(name, each.clone()) };
    Report { containers: job.containers.iter().map(container).collect(), ..Report::new(state) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Code that sends no request can be tested natively, with `cargo test`.
    #[test]
    fn a_new_pod_is_ready() {
        let report = Backend::create(testing::workload()).unwrap().report.unwrap();
        assert_eq!(report.state, WorkloadState::Active);
        assert!(report.containers[0].ready);
    }
}
