//! What a provider that exports `node-groups` promises.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use davit_model::{ErrorKind, GroupListing, Instance, InstanceState, NodeGroup, NodeGroups};
use parking_lot::Mutex;
use serde_json::json;

use super::driver::{Driver, explain, insist};
use super::verdict::{Reporter, Verdict};
use crate::fake::Outage;

const POLL_MS: u32 = 2_000;

/// The group that `--group` names, and the server that the checks have added to it.
pub struct Trial {
    pub group: NodeGroup,
    made: Mutex<Vec<String>>,
}

pub async fn prepare(driver: &Driver) -> Result<Option<Trial>> {
    let Some(wanted) = &driver.options.group else { return Ok(None) };
    let groups = list(driver).await?.groups;
    let Some(group) = groups.iter().find(|group| group.id == *wanted) else {
        let known: Vec<_> = groups.iter().map(|group| format!("{} ({})", group.id, group.name)).collect();
        bail!("there is no node group {wanted}; the provider lists [{}]", known.join(", "));
    };
    ensure!(group.instances.len() < group.max as usize, "group {wanted} is full; raise its maximum, or name another");
    Ok(Some(Trial { group: group.clone(), made: Mutex::default() }))
}

pub(super) async fn check(driver: &Driver, trial: Option<&Trial>, reporter: &mut impl Reporter) -> Result<()> {
    const GROWN: &str = "a server that was asked for is listed, and comes to run";
    if !driver.info.capabilities.node_groups {
        return Ok(());
    }
    reporter.add("every node group can be read, and has a template", templates(driver).await)?;
    let Some(trial) = trial else {
        return reporter.add(GROWN, Ok(Verdict::Unchecked("name a group with --group".into())));
    };
    match grow(driver, trial).await {
        Ok(server) => {
            reporter.add(GROWN, comes_to_run(driver, trial, &server).await)?;
            reporter
                .add("a failure is never reported as a server's absence", failures(driver, trial, &server).await)?;
            reporter.add("a removed server leaves, and can be removed again", leaves(driver, trial, &server).await)
        }
        Err(error) => reporter.add(GROWN, Err(error)),
    }
}

/// Destroys only a server that `grow` returned. Any other may be the user's own.
pub(super) async fn clean_up(driver: &Driver, trial: Option<&Trial>) -> Result<()> {
    let Some(trial) = trial else { return Ok(()) };
    let made = std::mem::take(&mut *trial.made.lock());
    for server in made {
        let removed = insist(async || remove(driver, trial, &server).await).await;
        removed.with_context(|| format!("server {server} may be left in group {}", trial.group.id))?;
    }
    Ok(())
}

async fn list(driver: &Driver) -> Result<GroupListing> {
    driver.call("node-groups.list", json!({}), async |it| it.groups().await).await.map_err(explain)
}

async fn remove(driver: &Driver, Trial { group, .. }: &Trial, server: &str) -> Result<()> {
    let arguments = json!({ "group": group, "instance": server });
    driver.call("node-groups.remove", arguments, async |it| it.remove(group, server).await).await.map_err(explain)
}

async fn templates(driver: &Driver) -> Result<Verdict> {
    let GroupListing { groups, unreadable, .. } = list(driver).await?;
    ensure!(unreadable.is_empty(), "it cannot read {}", unreadable.join(", "));
    for group in &groups {
        let template =
            driver.call("node-groups.template", json!({ "group": group }), async |it| it.template(group).await);
        let template = template.await.map_err(explain).with_context(|| format!("group {}", group.id))?;
        let has = |resource| template.allocatable.iter().any(|(name, amount)| name == resource && *amount > 0);
        ensure!(has("cpu") && has("memory"), "no pod would fit the template of {}: {}", group.id, json!(template));
    }
    Ok(if groups.is_empty() { Verdict::Unchecked("it lists no group".into()) } else { Verdict::Kept })
}

async fn grow(driver: &Driver, Trial { group, made }: &Trial) -> Result<String> {
    let doubt = || format!("a server may have been made all the same; look in group {} for a new one", group.id);
    let grown = driver.call("node-groups.grow", json!({ "group": group, "count": 1 }), async |it| {
        // Noted before anything can interrupt.
        let grown = it.grow(group, 1).await;
        let is_in_doubt = |error: &davit_model::Error| error.kind == ErrorKind::UnknownOutcome;
        match &grown {
            Ok(growth) if !growth.stopped_by.as_ref().is_some_and(is_in_doubt) => {}
            Err(error) if !is_in_doubt(error) => {}
            _ => tracing::warn!("{}", doubt()),
        }
        made.lock().extend(grown.iter().flat_map(|growth| &growth.made).map(|server| server.id.clone()));
        grown
    });
    let growth = grown.await.map_err(explain)?;
    match (&growth.made[..], growth.stopped_by) {
        (_, Some(error)) => Err(explain(error)),
        ([server], None) => Ok(server.id.clone()),
        (made, None) => bail!("it made {} servers", made.len()),
    }
}

/// Lists the groups until the server, or its absence, passes the test.
async fn wait(
    driver: &Driver,
    trial: &Trial,
    server: &str,
    test: impl Fn(Option<&Instance>) -> Result<bool>,
) -> Result<()> {
    let deadline = driver.deadline();
    loop {
        let groups = list(driver).await?.groups;
        let group = groups.iter().find(|group| group.id == trial.group.id).context("its group is no longer listed")?;
        let listed = group.instances.iter().find(|instance| instance.id == server);
        if test(listed)? {
            return Ok(());
        }
        driver.pause(POLL_MS, deadline).await.with_context(|| format!("it is listed as {}", json!(listed)))?;
    }
}

async fn comes_to_run(driver: &Driver, trial: &Trial, server: &str) -> Result<Verdict> {
    let runs = |listed: Option<&Instance>| match listed.and_then(|it| it.failure.as_ref()) {
        Some(failure) => Err(anyhow!("{}", failure.message)),
        None => Ok(listed.is_some_and(|it| it.state == InstanceState::Running)),
    };
    wait(driver, trial, server, runs).await.map(|()| Verdict::Kept)
}

async fn failures(driver: &Driver, trial: &Trial, server: &str) -> Result<Verdict> {
    if !driver.has_backend() {
        return super::promises::no_backend();
    }
    for outage in Outage::each() {
        let provider = driver.twin_in(outage).await?;
        ensure!(provider.groups().await.is_err(), "list succeeds when {outage}");
        ensure!(provider.remove(&trial.group, server).await.is_err(), "remove succeeds when {outage}");
    }
    Ok(Verdict::Kept)
}

async fn leaves(driver: &Driver, trial: &Trial, server: &str) -> Result<Verdict> {
    remove(driver, trial, server).await?;
    remove(driver, trial, server).await.context("while it leaves")?;
    wait(driver, trial, server, |listed| Ok(listed.is_none())).await?;
    trial.made.lock().retain(|made| made != server);
    remove(driver, trial, server).await.context("once it has left").map(|()| Verdict::Kept)
}
