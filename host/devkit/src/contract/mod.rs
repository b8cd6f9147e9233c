//! `davit test --contract`: holds a provider to the interface's promises, against its real backend.

mod driver;
mod features;
mod options;
mod promises;
mod verdict;
mod volumes;

use anyhow::{Result, anyhow};
use davit_config::ProviderSpec;
use futures::StreamExt;

use self::driver::Driver;
pub use self::options::Options;
pub use self::verdict::{Reporter, Verdict};

/// How many pods run at once.
const CONCURRENCY: usize = 4;

/// Runs every check, and deletes the pods and the volume that they made even if `interrupted` resolves first.
pub async fn run(
    spec: ProviderSpec,
    options: Options,
    reporter: &mut impl Reporter,
    interrupted: impl Future<Output = ()>,
) -> Result<()> {
    let mut interrupted = std::pin::pin!(interrupted);
    let driver = tokio::select! {
        opened = Driver::open(spec, options) => opened?,
        () = &mut interrupted => return Err(anyhow!("interrupted")),
    };
    let checks = async {
        promises::check(&driver, reporter).await?;
        volumes::check(&driver, reporter).await?;
        let trials = features::declared(&driver)?.into_iter().filter(|(name, _)| name != volumes::FEATURE);
        let trials = trials.map(async |(name, trial)| (name.clone(), features::check(&driver, &name, trial).await));
        let mut verdicts = futures::stream::iter(trials).buffered(CONCURRENCY);
        while let Some((name, verdict)) = verdicts.next().await {
            reporter.add(&format!("feature {name}"), verdict)?;
        }
        anyhow::Ok(())
    };
    let ended = tokio::select! {
        ended = Box::pin(checks) => ended,
        () = interrupted => Err(anyhow!("interrupted")),
    };
    driver.clean_up().await.and(volumes::clean_up(&driver).await).and(ended)
}
