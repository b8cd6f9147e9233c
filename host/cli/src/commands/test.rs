//! `davit test`: plays or records scenarios, or runs the contract suite.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use davit_config::text::one_line;
use davit_config::{ProviderFlags, ProviderSpec};
use davit_devkit::contract::{self, Reporter, Verdict};
use davit_devkit::scenario;
use davit_registry::Loader;
use davit_sandbox::Budget;

use crate::{output, signals};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("live").args(["record", "contract"]).multiple(true))]
pub struct Args {
    /// A bundled provider's name, or a component's path
    component: String,
    /// YAML files, or folders of them
    #[arg(value_name = "SCENARIO", required_unless_present = "contract", conflicts_with = "contract")]
    scenarios: Vec<PathBuf>,
    /// Make the scenarios' or the contract's calls against the real backend, and write them with its answers to this
    /// new file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Hold the provider to the interface's promises, by running pods on its real backend
    #[arg(long)]
    contract: bool,
    /// Do not ask before a recorded contract creates anything
    #[arg(long, requires_all = ["record", "contract"])]
    yes: bool,
    /// One of the provider's settings, for --record or --contract
    #[arg(long, value_name = "KEY=VALUE", requires = "live")]
    set: Vec<String>,
    /// What a component that is not bundled may reach, for --record or --contract; as for `davit run`
    #[arg(long, value_name = "requested|FILE", requires = "live")]
    grant: Option<PathBuf>,
    #[command(flatten)]
    options: contract::Options,
}

impl Args {
    /// The provider with these `KEY=VALUE` settings, over which `--set` wins.
    fn spec(&self, mut settings: Vec<String>) -> Result<ProviderSpec> {
        settings.extend(self.set.iter().cloned());
        ProviderFlags { grant: self.grant.clone(), ..ProviderFlags::named(self.component.clone(), settings) }.spec()
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let spec = args.spec(Vec::new())?;
    let failed = if args.contract { run_contract(spec, args).await? } else { run_scenarios(spec, args).await? };
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns how many failed.
async fn run_scenarios(spec: ProviderSpec, args: Args) -> Result<usize> {
    let mut scenarios = scenario::load(&args.scenarios)?;
    let loader = Loader::new(None, Budget::default())?;
    let (component, _) = loader.load(&spec).await?;
    // A recording is then played like any scenario, which shows whether it can be.
    if let Some(path) = &args.record {
        let mut to_record = Vec::new();
        for (_, scenario) in &scenarios {
            to_record.push((scenario, args.spec(scenario.settings_as_flags())?));
        }
        Box::pin(scenario::record_to_file(&loader, to_record, path)).await?;
        scenarios = scenario::load(std::slice::from_ref(path))?;
    }
    let mut failed = 0;
    for (path, scenario) in &scenarios {
        let title = match &scenario.name {
            Some(name) => format!("{}: {name}", path.display()),
            None => path.display().to_string(),
        };
        match scenario::play(&loader.sandbox, &component, &args.component, scenario).await {
            Ok(()) => output::print(&format!("ok   {title}\n"))?,
            Err(error) => {
                failed += 1;
                let report = format!("{error:#}").trim_end().replace('\n', "\n  ");
                output::print(&format!("FAIL {title}\n  {report}\n"))?;
            }
        }
    }
    output::print(&format!("{} passed, {failed} failed\n", scenarios.len() - failed))?;
    Ok(failed)
}

/// Returns how many checks failed.
async fn run_contract(spec: ProviderSpec, args: Args) -> Result<usize> {
    let mut printer = VerdictPrinter { asks: args.record.is_some() && !args.yes, ..VerdictPrinter::default() };
    let interrupted = signals::stopped_or_hung_up();
    Box::pin(contract::run(spec, args.options, args.record.as_deref(), &mut printer, interrupted)).await?;
    output::print(&format!(
        "{} passed, {} failed, {} not checked\n",
        printer.passed, printer.failed, printer.unchecked
    ))?;
    Ok(printer.failed)
}

/// Prints each verdict, and counts them.
#[derive(Default)]
struct VerdictPrinter {
    /// Whether the plan needs the user's consent.
    asks: bool,
    passed: usize,
    failed: usize,
    unchecked: usize,
}

impl Reporter for VerdictPrinter {
    async fn agree(&mut self, plan: &str) -> Result<()> {
        eprint!("{plan}");
        if self.asks {
            eprint!("Go on? [y/N] ");
            let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?;
            let agrees = answer.is_some_and(|answer| matches!(&*answer.trim().to_lowercase(), "y" | "yes"));
            ensure!(agrees, "nothing was created; answer y, or pass --yes");
        }
        Ok(())
    }

    fn add(&mut self, promise: &str, verdict: Result<Verdict>) -> Result<()> {
        let (count, line) = match verdict {
            Ok(Verdict::Kept) => (&mut self.passed, format!("ok   {promise}")),
            Ok(Verdict::Unchecked(why)) => (&mut self.unchecked, format!("--   {promise}: {why}")),
            Err(error) => (&mut self.failed, format!("FAIL {promise}: {error:#}")),
        };
        *count += 1;
        // A terminal that has closed must not cut off the creates that are under way.
        let _ = output::print(&(one_line(&line) + "\n"));
        Ok(())
    }
}
