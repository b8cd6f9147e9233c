//! `davit test --contract`: holds a provider to the interface's promises, against its real backend.

mod driver;
mod features;
mod groups;
mod options;
mod promises;
mod verdict;
mod volumes;

use std::path::Path;
use std::pin::pin;

use anyhow::{Result, anyhow};
use davit_config::ProviderSpec;
use futures::StreamExt;

use self::driver::Driver;
pub use self::options::Options;
pub use self::verdict::{Reporter, Verdict};

/// How many pods run at once.
const CONCURRENCY: usize = 4;

/// Runs every check, and removes what they made even if `interrupted` resolves first. With `record`, it also writes the
/// calls and the backend's answers to that new file, as a scenario.
pub async fn run(
    spec: ProviderSpec,
    options: Options,
    record: Option<&Path>,
    reporter: &mut impl Reporter,
    interrupted: impl Future<Output = ()>,
) -> Result<()> {
    let mut interrupted = pin!(interrupted);
    let prepare = async {
        let driver = Driver::open(spec, options, record).await?;
        let trial = groups::prepare(&driver).await?;
        reporter.agree(&plan(&driver, trial.as_ref()).await?).await?;
        anyhow::Ok((driver, trial))
    };
    let (driver, trial) = tokio::select! {
        prepared = Box::pin(prepare) => prepared?,
        () = &mut interrupted => return Err(anyhow!("interrupted")),
    };
    let stop = async {
        interrupted.await;
        tracing::warn!("interrupted; removing what the checks have made, which may take some minutes");
        driver.quiet().await
    };
    let ended = tokio::select! {
        ended = Box::pin(check(&driver, trial.as_ref(), reporter)) => ended,
        _ = stop => Err(anyhow!("interrupted")),
    };
    let cleaned = driver.clean_up().await.and(volumes::clean_up(&driver).await);
    let cleaned = cleaned.and(groups::clean_up(&driver, trial.as_ref()).await);
    let recorded = Box::pin(driver.finish()).await.and_then(|replayed| match replayed {
        Some(replayed) => reporter.add("the recording can be replayed", replayed.map(|()| Verdict::Kept)),
        None => Ok(()),
    });
    cleaned.and(recorded).and(ended)
}

async fn check(driver: &Driver, trial: Option<&groups::Trial>, reporter: &mut impl Reporter) -> Result<()> {
    groups::check(driver, trial, reporter).await?;
    if !driver.info.capabilities.workloads {
        return Ok(());
    }
    promises::check(driver, reporter).await?;
    volumes::check(driver, reporter).await?;
    let trials = features::declared(driver)?.into_iter().filter(|(name, _)| name != volumes::FEATURE);
    let trials = trials.map(async |(name, trial)| (name.clone(), features::check(driver, &name, trial).await));
    let mut verdicts = futures::stream::iter(trials).buffered(CONCURRENCY);
    while let Some((name, verdict)) = verdicts.next().await {
        reporter.add(&format!("feature {name}"), verdict)?;
    }
    Ok(())
}

/// What the checks will create, for the person who pays for it.
async fn plan(driver: &Driver, trial: Option<&groups::Trial>) -> Result<String> {
    let (can, mut items) = (&driver.info.capabilities, Vec::new());
    if can.workloads {
        let features = features::declared(driver)?;
        let tried = features.iter().filter(|(name, trial)| trial.is_some() || name.starts_with("logs.")).count();
        let pods = promises::PODS + tried + if can.volumes { volumes::PODS } else { 0 };
        items.push(format!(
            "up to {pods} small pods of image {}, {CONCURRENCY} at a time, marked with the new cluster ID {}",
            driver.options.image, driver.cluster
        ));
    }
    items.extend(can.volumes.then(|| "one volume of 1 GiB".into()));
    items.extend(trial.map(|groups::Trial { group, .. }| {
        format!("one server in node group {} ({}), which boots like the group's others", group.id, group.name)
    }));
    let name = &driver.info.description.name;
    if items.is_empty() {
        return Ok(format!("Provider {name} will only read its backend.\n"));
    }
    let facts = driver.provider.facts().await.map_err(driver::explain)?;
    let account = facts.iter().flat_map(|(_, facts)| facts).find(|(name, _)| name == "subscription");
    let place = account.map(|(_, id)| format!(", in subscription {id}")).unwrap_or_default();
    let list: String = items.iter().map(|item| format!("  - {item}\n")).collect();
    let shared = if can.workloads { " Anything that the provider sets up once for a whole node stays." } else { "" };
    Ok(format!(
        "Provider {name} will create these{place}:\n{list}They are removed at the end, even after Ctrl-C.{shared}\n"
    ))
}
