//! `davit test`: a real component in the real sandbox, against scripted exchanges and a fake clock.

mod call;
mod conversation;
mod file;
mod pattern;
mod record;
mod redact;
mod terse;
mod world;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use davit_model::{Error, ErrorKind};
use davit_sandbox::{Budget, Component, Context, Provider, ProviderConfig, Sandbox};
use serde_json::json;

use self::call::Call;
pub use self::call::gather;
pub use self::file::{CLUSTER, NODE, START};
use self::file::{Scenario, Step};
pub use self::redact::{Redactions, is_sensitive};
use self::terse::Handles;
use self::world::World;
use crate::provider::{Flags, Loader, Spec};
use crate::{contract, output};

const STEP_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("live").args(["record", "contract"]))]
pub struct Args {
    /// A bundled provider's name, or a component's path
    component: String,
    /// YAML files, or folders of them
    #[arg(value_name = "SCENARIO", required_unless_present = "contract", conflicts_with = "contract")]
    scenarios: Vec<PathBuf>,
    /// Make the scenarios' calls against the real backend, and write them with its answers to this new file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Hold the provider to the interface's promises, by running pods on its real backend
    #[arg(long)]
    contract: bool,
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
    fn spec(&self, settings: &file::Scalars) -> Result<Spec> {
        let set = file::texts(settings).into_iter().map(|(key, value)| format!("{key}={value}"));
        let set = set.chain(self.set.iter().cloned()).collect();
        Flags { grant: self.grant.clone(), ..Flags::named(self.component.clone(), set) }.spec()
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let spec = args.spec(&file::Scalars::new())?;
    if args.contract {
        return Box::pin(contract::run(spec, args.options)).await;
    }
    let mut scenarios = file::load(&args.scenarios)?;
    let loader = Loader::new(None, Budget::default())?;
    let (sandbox, (component, _)) = (&loader.sandbox, loader.load(&spec).await?);
    // A recording is then played like any scenario, which shows whether it can be.
    if let Some(path) = &args.record {
        Box::pin(record_all(&args, &loader, &scenarios, path)).await?;
        scenarios = file::load(std::slice::from_ref(path))?;
    }
    let mut failed = 0;
    for (path, scenario) in &scenarios {
        let title =
            scenario.name.as_ref().map_or(path.display().to_string(), |name| format!("{}: {name}", path.display()));
        match play(sandbox, &component, &args.component, scenario).await {
            Ok(()) => output::print(&format!("ok   {title}\n"))?,
            Err(error) => {
                failed += 1;
                let report = format!("{error:#}").trim_end().replace('\n', "\n  ");
                output::print(&format!("FAIL {title}\n  {report}\n"))?;
            }
        }
    }
    output::print(&format!("{} passed, {failed} failed\n", scenarios.len() - failed))?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn record_all(args: &Args, loader: &Loader, scenarios: &[(PathBuf, Scenario)], path: &Path) -> Result<()> {
    ensure!(!path.exists(), "{} exists; remove it, or record to another file", path.display());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "the folder for {} does not exist", path.display());
    let mut documents = Vec::new();
    for (_, scenario) in scenarios {
        let mut spec = args.spec(&scenario.settings)?;
        let context = Context { cluster: scenario.cluster.clone(), node: scenario.node.clone(), ..Context::default() };
        let live = loader.open(&mut spec, context).await?;
        let (component, config) = loader.load(&spec).await?;
        let recording = record::record(&loader.sandbox, &component, config, live, scenario).await?;
        documents.push(serde_saphyr::to_string(&recording)?);
    }
    std::fs::write(path, documents.join("---\n")).with_context(|| format!("cannot write {}", path.display()))
}

async fn play(sandbox: &Sandbox, component: &Arc<Component>, source: &str, scenario: &Scenario) -> Result<()> {
    let world = Arc::new(World::new(scenario));
    let config = ProviderConfig {
        source: source.into(),
        trusted: true,
        settings: file::texts(&scenario.settings).into_iter().collect(),
        ..ProviderConfig::default()
    };
    let context = Context {
        cluster: scenario.cluster.clone(),
        node: scenario.node.clone(),
        pods: None,
        script: Some(world.clone()),
    };
    let provider = Provider::new(sandbox, component.clone(), config, context).await;
    let provider = provider.map_err(|error| Error::new(ErrorKind::Invalid, format!("{error:#}")));
    let mut handles = Handles::default();
    for (number, step) in (1..).zip(&scenario.steps) {
        let (line, step) = (step.referenced.line(), &step.value);
        let taken = tokio::time::timeout(STEP_LIMIT, take(step, &provider, &world, &mut handles)).await;
        let taken = taken.unwrap_or_else(|_| Err(anyhow!("it did not end within {} s", STEP_LIMIT.as_secs())));
        let call = step.call.as_ref().map_or(String::new(), |call| format!(", {call}"));
        taken.map_err(|error| anyhow!("step {number} (line {line}){call}: {error:#}{}", world.guest_log()))?;
    }
    Ok(())
}

async fn take(
    step: &Step,
    provider: &Result<Arc<Provider>, Error>,
    world: &World,
    handles: &mut Handles,
) -> Result<()> {
    world.begin(step);
    let Some(name) = &step.call else { return Ok(()) };
    let call: Call = terse::read(&json!({ name: step.with }), handles)?;
    let ids = call.workload_ids();
    let (result, mut output) = match provider {
        Ok(provider) => tokio::select! {
            biased;
            mismatch = world.mismatch() => return Err(mismatch),
            answer = call.make(provider) => answer,
        },
        Err(refusal) => (Err(refusal.clone()), json!({})),
    };
    let unmet = world.end().await;
    match (result, &step.error) {
        (Err(error), None) => {
            let unmet = unmet.err().map_or(String::new(), |unmet| format!("{unmet:#}\n"));
            bail!("{unmet}the call failed: {}", terse::write(&error));
        }
        (Err(error), Some(expected)) => unmet.and(pattern::check("the error", expected, &terse::write(&error)))?,
        (Ok(value), Some(expected)) => {
            unmet?;
            bail!("it should have failed with {expected}, but returned {value}");
        }
        (Ok(value), None) => {
            unmet?;
            handles.learn(&ids, &value);
            step.result.iter().try_for_each(|expected| pattern::check("the result", expected, &value))?;
        }
    }
    output["events"] = world.events();
    step.output.iter().try_for_each(|expected| pattern::check("the output", expected, &output))
}
