//! What a provider that exports `volumes` promises.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use davit_backend::Backend;
use davit_kubelet::Resolved;
use davit_model::{ContainerState, ErrorKind, VolumeRequest};
use davit_sandbox::Provider;
use serde_json::json;

use super::driver::{CLAIM, Driver, NODE, explain};
use super::promises::{has_ended, no_backend, run};
use super::verdict::{Reporter, Verdict};
use crate::fake::Outage;

pub const FEATURE: &str = "claim.provisioned";
/// How many pods these checks make, at most.
pub const PODS: usize = 4;

pub(super) async fn check(driver: &Driver, reporter: &mut impl Reporter) -> Result<()> {
    const MADE: &str = "a volume is made, and listed once however often it is made";
    if !driver.info.capabilities.volumes {
        return Ok(());
    }
    if let Err(error) = driver.provider.create_volume(&request(driver)).await
        && error.kind == ErrorKind::Unsupported
    {
        return reporter.add(MADE, Ok(Verdict::Unchecked(error.message)));
    }
    reporter.add(MADE, made(driver).await)?;
    reporter.add("only its own cluster and node list, mount or delete a volume", ownership(driver).await)?;
    reporter.add("a failure is never reported as a volume's absence", failures(driver).await)?;
    reporter.add("a volume's data outlives its pod, and a repeated create", keeps_data(driver).await)?;
    reporter.add("a deleted volume is absent, and fails a pod that mounts it", deleted(driver).await)
}

/// Deletes the volume that the checks may have made.
pub(super) async fn clean_up(driver: &Driver) -> Result<()> {
    let name = driver.volume_name();
    if !driver.info.capabilities.volumes || is_listed(&driver.provider, &name).await.is_ok_and(|listed| !listed) {
        return Ok(());
    }
    delete(driver).await.with_context(|| format!("volume {name} may be left in the backend"))
}

fn request(driver: &Driver) -> VolumeRequest {
    VolumeRequest {
        name: driver.volume_name(),
        claim: format!("default/{CLAIM}"),
        bytes: 1 << 30,
        access_modes: vec!["ReadWriteOnce".into()],
        parameters: Vec::new(),
    }
}

async fn create(driver: &Driver) -> Result<()> {
    driver.change_volume(async || driver.provider.create_volume(&request(driver)).await).await.context("create")
}

async fn delete(driver: &Driver) -> Result<()> {
    driver.change_volume(async || driver.provider.delete_volume(&driver.volume_name()).await).await.context("delete")
}

async fn is_listed(provider: &Provider, name: &str) -> Result<bool> {
    Ok(provider.list_volumes().await.map_err(explain)?.iter().any(|listed| listed == name))
}

/// A pod with the volume at /v.
fn pod(driver: &Driver, name: &str, script: &str) -> Result<Resolved> {
    let spec = json!({ "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": CLAIM } }] });
    let main = json!({ "command": ["sh", "-c", script], "volumeMounts": [{ "name": "v", "mountPath": "/v" }] });
    driver.pod(name, spec, main)?.map_err(|refusal| anyhow!(refusal))
}

async fn made(driver: &Driver) -> Result<Verdict> {
    create(driver).await?;
    create(driver).await?;
    let listed = driver.provider.list_volumes().await.map_err(explain)?;
    ensure!(!driver.has_backend() || listed == [driver.volume_name()], "list answers {listed:?}");
    Ok(Verdict::Kept)
}

async fn ownership(driver: &Driver) -> Result<Verdict> {
    if !driver.has_backend() {
        return no_backend();
    }
    let (name, intruder) = (driver.volume_name(), pod(driver, "intruder", "true")?.workload);
    for (whose, cluster, node) in [("node", driver.cluster.as_str(), "another"), ("cluster", "another", NODE)] {
        let stranger = driver.twin_with_pods(cluster, node).await?;
        ensure!(!is_listed(&stranger, &name).await?, "another {whose} lists it too");
        let created = stranger.create(&intruder).await;
        driver.mark_deleted(&intruder.id);
        stranger.delete(&intruder.id).await.map_err(explain)?;
        ensure!(created.is_err_and(|error| error.reason == "FailedMount"), "another {whose} gets no FailedMount");
        // It may refuse, or find nothing to delete.
        let _ = stranger.delete_volume(&name).await;
        ensure!(is_listed(&driver.provider, &name).await?, "another {whose} has deleted it");
    }
    Ok(Verdict::Kept)
}

async fn failures(driver: &Driver) -> Result<Verdict> {
    if !driver.has_backend() {
        return no_backend();
    }
    for outage in Outage::each() {
        let provider = driver.twin_in(outage).await?;
        if provider.list_volumes().await.is_ok() {
            bail!("list succeeds when {outage}");
        }
        if provider.delete_volume(&driver.volume_name()).await.is_ok_and(|outcome| outcome.again_ms.is_none()) {
            bail!("delete says that it is done when {outage}");
        }
    }
    Ok(Verdict::Kept)
}

async fn keeps_data(driver: &Driver) -> Result<Verdict> {
    if !driver.runs_commands() {
        return Ok(Verdict::Unchecked("its backend runs no commands".into()));
    }
    for (name, script) in [("writer", "echo kept >/v/file"), ("reader", "grep -q kept /v/file")] {
        let mut pod = pod(driver, name, script)?;
        run(driver, &mut pod).await?;
        let main = driver.wait(&mut pod.workload.id, has_ended).await?;
        let succeeded = matches!(&main.state, ContainerState::Terminated(ended) if ended.exit_code == 0);
        ensure!(succeeded, "`{script}` gave {}", json!(main.state));
        driver.stop(&mut pod.workload.id).await?;
        driver.remove(&mut pod.workload.id).await?;
        create(driver).await?;
    }
    Ok(Verdict::Kept)
}

async fn deleted(driver: &Driver) -> Result<Verdict> {
    delete(driver).await?;
    delete(driver).await?;
    if driver.has_backend() {
        let created = driver.provider.create(&pod(driver, "late", "true")?.workload).await;
        ensure!(created.is_err_and(|error| error.reason == "FailedMount"), "a pod that mounts it gets no FailedMount");
    }
    ensure!(!is_listed(&driver.provider, &driver.volume_name()).await?, "list has it");
    Ok(Verdict::Kept)
}
