//! `davit test`: a real component in the real sandbox, against scripted exchanges and a fake clock.

mod call;
mod conversation;
mod file;
mod pattern;
mod terse;
mod world;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use davit_model::{Error, ErrorKind};
use davit_sandbox::{Budget, Component, Context, Provider, ProviderConfig, Sandbox};
use serde_json::json;

use self::call::Call;
use self::file::{Scenario, Step};
use self::terse::Handles;
use self::world::World;
use crate::provider::Source;
use crate::{files, output};

const STEP_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// A bundled provider's name, or a component's path
    component: String,
    /// YAML files, or folders of them
    #[arg(required = true, value_name = "SCENARIO")]
    scenarios: Vec<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let scenarios = file::load(&args.scenarios)?;
    let sandbox = Sandbox::new(files::cache_folder(), Budget::default())?;
    let component = sandbox.load(&args.component, Source::resolve(&args.component)?.read()?.bytes).await?;
    let mut failed = 0;
    for (path, scenario) in &scenarios {
        let title =
            scenario.name.as_ref().map_or(path.display().to_string(), |name| format!("{}: {name}", path.display()));
        match play(&sandbox, &component, &args.component, scenario).await {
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
