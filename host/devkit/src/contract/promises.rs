//! What every provider promises, whatever its features.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use davit_backend::Backend;
use davit_kubelet::Resolved;
use davit_model::{ContainerReport, ContainerState, Report, WorkloadId, WorkloadState};
use davit_sandbox::Provider;
use serde_json::json;

use super::driver::{Driver, NODE, explain};
use super::verdict::{Reporter, Verdict};
use crate::fake::Outage;

/// How many pods these checks make.
pub const PODS: usize = 3;

/// How long a workload that was stopped while it waited is given to start all the same.
const LATE_START: Duration = Duration::from_secs(1);

pub(super) async fn check(driver: &Driver, reporter: &mut impl Reporter) -> Result<()> {
    let mut never = scripted(driver, "never", "true")?.workload.id;
    reporter
        .add("what was never made is absent, and can be stopped and deleted", gone(driver, &mut never, false).await)?;

    let mut pod = scripted(driver, "lasting", "sleep 600")?;
    match run(driver, &mut pod).await {
        Ok(main) => {
            reporter.add("what was created is observed, and runs", Ok(Verdict::Kept))?;
            reporter.add("a repeated create or start changes nothing", repeated(driver, &mut pod, &main).await)?;
            let id = &mut pod.workload.id;
            reporter.add("a workload is found without its handle", without_handle(driver, id).await)?;
            reporter.add("only its own cluster and node list a workload", ownership(driver, id).await)?;
            reporter.add("a failure is never reported as absence", failures(driver, id).await)?;
            reporter.add("after stop nothing runs", stopped(driver, id).await)?;
            let deleted = async { driver.delete(id).await.and(gone(driver, id, true).await) };
            reporter.add("what was deleted is absent, and can be deleted again", deleted.await)?;
        }
        Err(error) => reporter.add("what was created is observed, and runs", Err(error))?,
    }
    reporter.add("what is stopped while it waits never starts", stopped_early(driver).await)?;
    reporter.add("an exit code is reported, and what has ended stays so", exit_code(driver).await)
}

pub fn scripted(driver: &Driver, name: &str, script: &str) -> Result<Resolved> {
    driver.pod(name, json!({}), json!({ "command": ["sh", "-c", script] }))?.map_err(|refusal| anyhow!(refusal))
}

pub fn has_ended(container: &ContainerReport) -> bool {
    matches!(container.state, ContainerState::Terminated(_))
}

/// Returns `main` once it has begun.
pub async fn run(driver: &Driver, pod: &mut Resolved) -> Result<ContainerReport> {
    driver.create(pod).await?;
    ensure!(driver.observe(&mut pod.workload.id).await?.is_some(), "observe does not find what create made");
    driver.start(pod).await?;
    driver.wait(&mut pod.workload.id, |main| !matches!(main.state, ContainerState::Waiting(_))).await
}

pub fn no_backend() -> Result<Verdict> {
    Ok(Verdict::Unchecked("it has no backend".into()))
}

async fn listings(provider: &Provider, id: &WorkloadId) -> Result<usize> {
    Ok(provider.list().await.map_err(explain)?.iter().filter(|listed| listed.uid == id.uid).count())
}

fn runs(report: &Report) -> bool {
    report.containers.iter().any(|it| matches!(it.state, ContainerState::Running(_)))
}

/// Of a workload that `was_made`, a stopped remnant may stay until the backend expires it.
async fn gone(driver: &Driver, id: &mut WorkloadId, was_made: bool) -> Result<Verdict> {
    if !driver.has_backend() {
        id.handle = None;
    }
    match driver.observe(id).await? {
        Some(report) => {
            ensure!(was_made && report.state == WorkloadState::Stopped && !runs(&report), "observe finds it")
        }
        None => ensure!(listings(&driver.provider, id).await? == 0, "list has it"),
    }
    driver.stop(id).await?;
    driver.remove(id).await.map(|()| Verdict::Kept)
}

async fn repeated(driver: &Driver, pod: &mut Resolved, before: &ContainerReport) -> Result<Verdict> {
    if !driver.info.profile.deduplicates {
        return Ok(Verdict::Unchecked("its profile says that create must not be repeated".into()));
    }
    let after = run(driver, pod).await?;
    let same = (&after.id, after.instance, &after.state) == (&before.id, before.instance, &before.state);
    ensure!(same, "the container was {}, and is now {}", json!(before), json!(after));
    let listed = listings(&driver.provider, &pod.workload.id).await?;
    ensure!(listed <= 1, "list has it {listed} times");
    Ok(Verdict::Kept)
}

async fn without_handle(driver: &Driver, id: &WorkloadId) -> Result<Verdict> {
    if !driver.has_backend() {
        return no_backend();
    }
    let bare = [WorkloadId { handle: None, ..id.clone() }];
    let answers = driver.twin(&driver.cluster, NODE, None).await?.observe(&bare).await.map_err(explain)?;
    ensure!(matches!(answers[..], [Ok(Some(_))]), "observe answers {}", json!(answers));
    Ok(Verdict::Kept)
}

async fn ownership(driver: &Driver, id: &WorkloadId) -> Result<Verdict> {
    if !driver.has_backend() {
        return no_backend();
    }
    let listed = driver.list().await?;
    let is_alone = matches!(&listed[..], [only] if (&only.uid, only.attempt) == (&id.uid, id.attempt));
    ensure!(is_alone, "this node has one workload, {}, but lists {}", id.uid, json!(listed));
    for (whose, cluster, node) in [("node", driver.cluster.as_str(), "another"), ("cluster", "another", NODE)] {
        ensure!(listings(&*driver.twin(cluster, node, None).await?, id).await? == 0, "another {whose} lists it too");
    }
    Ok(Verdict::Kept)
}

async fn failures(driver: &Driver, id: &WorkloadId) -> Result<Verdict> {
    if !driver.has_backend() {
        return no_backend();
    }
    for outage in Outage::each() {
        let provider = driver.twin_in(outage).await?;
        let claim = if matches!(provider.observe(std::slice::from_ref(id)).await.as_deref(), Ok([Ok(None)])) {
            "observe says that the workload is absent"
        } else if provider.list().await.is_ok() {
            "list succeeds"
        } else if provider.delete(id).await.is_ok_and(|outcome| outcome.again_ms.is_none()) {
            "delete says that it is done"
        } else {
            continue;
        };
        bail!("{claim} when {outage}");
    }
    Ok(Verdict::Kept)
}

async fn stopped(driver: &Driver, id: &mut WorkloadId) -> Result<Verdict> {
    driver.stop(id).await?;
    let report = driver.observe(id).await?;
    ensure!(!report.as_ref().is_some_and(runs), "observe answers {}", json!(report));
    Ok(Verdict::Kept)
}

/// The stop follows the create at once, which on most backends finds the workload still pending.
async fn stopped_early(driver: &Driver) -> Result<Verdict> {
    let mut pod = scripted(driver, "withdrawn", "sleep 600")?;
    driver.create(&mut pod).await?;
    let id = &mut pod.workload.id;
    driver.stop(id).await?;
    if driver.has_backend() {
        tokio::time::sleep(LATE_START).await;
    }
    let report = driver.observe(id).await?;
    let may_run = |report: &Report| report.state == WorkloadState::Pending || runs(report);
    ensure!(!report.as_ref().is_some_and(may_run), "observe answers {}", json!(report));
    driver.remove(id).await.map(|()| Verdict::Kept)
}

async fn exit_code(driver: &Driver) -> Result<Verdict> {
    if !driver.runs_commands() {
        return Ok(Verdict::Unchecked("its backend runs no commands".into()));
    }
    let mut pod = scripted(driver, "failing", "exit 7")?;
    run(driver, &mut pod).await?;
    let ended = driver.wait(&mut pod.workload.id, has_ended).await?;
    ensure!(
        matches!(&ended.state, ContainerState::Terminated(it) if it.exit_code == 7),
        "`exit 7` gave {}",
        json!(ended)
    );
    repeated(driver, &mut pod, &ended).await.map(|_| Verdict::Kept)
}
