//! Pods of one container, `main`. There is no backend, so a pod's handle says how far it has come.

use crate::davit::provider::types::*;
use crate::{Released, Result, api};

const MADE: &str = "made";
const RUNNING: &str = "running";
const ENDED: &str = "ended";
const STOPPED: &str = "stopped";
const GONE: &str = "gone";

fn report(stage: &str) -> Option<Report> {
    let ended =
        Termination { exit_code: 143, reason: String::new(), message: String::new(), started: None, finished: None };
    let (state, main) = match stage {
        MADE => (WorkloadState::Active, None),
        RUNNING => (WorkloadState::Active, Some(ContainerState::Running(None))),
        ENDED => (WorkloadState::Active, Some(ContainerState::Terminated(ended))),
        STOPPED => (WorkloadState::Stopped, Some(ContainerState::Terminated(ended))),
        _ => return None,
    };
    let main = main.map(|state| ContainerReport {
        name: "main".into(),
        instance: 0,
        id: "released://main".into(),
        image: String::new(),
        image_id: String::new(),
        state,
        previous: None,
        started: false,
        ready: false,
    });
    Some(Report {
        state,
        reason: String::new(),
        message: String::new(),
        ips: vec!["192.0.2.1".into()],
        containers: main.into_iter().collect(),
        handle: None,
        recheck_ms: None,
    })
}

fn reach(stage: &str) -> Result<Outcome> {
    Ok(Outcome { handle: Some(stage.into()), again_ms: None, report: report(stage) })
}

impl api::workloads::Guest for Released {
    fn create(workload: Workload) -> Result<Outcome> {
        reach(workload.id.handle.as_deref().unwrap_or(MADE))
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        Ok(ids.iter().map(|id| Ok(id.handle.as_deref().and_then(report))).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        Ok(Vec::new())
    }

    fn stop(_: WorkloadId, _: u32) -> Result<Outcome> {
        reach(STOPPED)
    }

    fn delete(_: WorkloadId) -> Result<Outcome> {
        reach(GONE)
    }
}

impl api::containers::Guest for Released {
    fn find_image(_: WorkloadId, _: String) -> Result<Option<Image>> {
        Ok(None)
    }

    fn pull_image(_: WorkloadId, image: String, _: Option<RegistryCredential>) -> Result<Image> {
        Ok(Image { id: image, user: String::new(), size: 0 })
    }

    fn start(_: Workload, _: Container, _: u32) -> Result<Outcome> {
        reach(RUNNING)
    }

    fn signal(_: WorkloadId, _: String, _: u32, _: Signal) -> Result<Outcome> {
        reach(ENDED)
    }
}

impl api::update::Guest for Released {
    fn files(_: WorkloadId, _: Vec<Volume>) -> Result<()> {
        Ok(())
    }

    fn spec(_: Workload) -> Result<()> {
        Ok(())
    }
}
