//! `davit test --contract`: holds a provider to the interface's promises, against its real backend.

mod features;
mod outage;
mod promises;
mod subject;

use std::process::ExitCode;

use anyhow::Result;
use davit_kubelet::Allowances;
use futures::StreamExt;

use self::subject::Subject;
use crate::config::values::Allowance;
use crate::output;
use crate::provider::Spec;

/// How many pods run at once.
const CONCURRENCY: usize = 4;

#[derive(clap::Args)]
#[group(id = "contract-options")]
#[command(next_help_heading = "With --contract")]
pub struct Options {
    /// An image with `sh` and the usual tools, and no entrypoint
    #[arg(long, default_value = "busybox:1.36", requires = "contract")]
    image: String,
    /// The backend only pretends to run commands, so ask only that pods are accepted
    #[arg(long, requires = "contract")]
    simulated: bool,
    /// Also try the features that reach the backend's machine: host-path, host-namespaces, privileged
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "contract")]
    allow: Vec<Allowance>,
    /// How long to wait for the backend to do any one thing
    #[arg(long, value_name = "SECONDS", default_value_t = 300, requires = "contract")]
    timeout: u64,
}

/// How a check ended, if it did not fail.
pub enum Verdict {
    Kept,
    Unchecked(String),
}

#[derive(Default)]
struct Tally {
    kept: usize,
    broken: usize,
    unchecked: usize,
}

impl Tally {
    fn add(&mut self, promise: &str, verdict: Result<Verdict>) -> Result<()> {
        let (count, line) = match verdict {
            Ok(Verdict::Kept) => (&mut self.kept, format!("ok   {promise}")),
            Ok(Verdict::Unchecked(why)) => (&mut self.unchecked, format!("--   {promise}: {why}")),
            Err(error) => (&mut self.broken, format!("FAIL {promise}: {error:#}")),
        };
        *count += 1;
        Ok(output::print(&(output::one_line(&line) + "\n"))?)
    }
}

impl Options {
    fn allowances(&self) -> Allowances {
        Allowances {
            host_path: self.allow.contains(&Allowance::HostPath),
            host_namespaces: self.allow.contains(&Allowance::HostNamespaces),
            privileged: self.allow.contains(&Allowance::Privileged),
        }
    }
}

pub async fn run(spec: Spec, options: Options) -> Result<ExitCode> {
    let subject = Subject::open(spec, options).await?;
    let mut tally = Tally::default();
    let checks = async {
        promises::check(&subject, &mut tally).await?;
        let trials = features::declared(&subject)?.into_iter();
        let trials = trials.map(async |(name, trial)| (name.clone(), features::check(&subject, &name, trial).await));
        let mut verdicts = futures::stream::iter(trials).buffered(CONCURRENCY);
        while let Some((name, verdict)) = verdicts.next().await {
            tally.add(&format!("feature {name}"), verdict)?;
        }
        anyhow::Ok(())
    };
    let ended = tokio::select! {
        ended = Box::pin(checks) => ended,
        _ = crate::signals::stopped() => Err(anyhow::anyhow!("interrupted")),
    };
    subject.clean_up().await.and(ended)?;
    output::print(&format!("{} passed, {} failed, {} not checked\n", tally.kept, tally.broken, tally.unchecked))?;
    Ok(if tally.broken == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
