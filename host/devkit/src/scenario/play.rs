//! Playing a scenario's steps, and checking each against what it expects.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use davit_model::{Error, ErrorKind};
use davit_sandbox::{Component, Context, Provider, ProviderConfig, Sandbox, Script};
use serde_json::json;

use super::call::Call;
use super::file::{self, Scenario, Step};
use super::pattern;
use super::scripted::{self, Expectations};
use super::shorthand::{self, Handles};

const STEP_LIMIT: Duration = Duration::from_secs(60);

/// Fails at the first step that does not go as written.
pub async fn play(sandbox: &Sandbox, component: &Arc<Component>, source: &str, scenario: &Scenario) -> Result<()> {
    let backend = Arc::new(scripted::backend(scenario, Expectations::new(), scenario.now));
    let config = ProviderConfig {
        source: source.into(),
        trusted: true,
        settings: file::texts(&scenario.settings).into_iter().collect(),
        ..ProviderConfig::default()
    };
    let context = Context {
        cluster: scenario.cluster.clone(),
        node: scenario.node.clone(),
        script: Some(backend.clone()),
        ..Context::default()
    };
    let provider = Provider::new(sandbox, component.clone(), config, context).await;
    let provider = provider.map_err(|error| Error::new(ErrorKind::Invalid, format!("{error:#}")));
    let mut handles = Handles::default();
    for (number, step) in (1..).zip(&scenario.steps) {
        let (line, step) = (step.referenced.line(), &step.value);
        backend.advance(step.advance.unwrap_or_default().unsigned_abs());
        let taken = tokio::time::timeout(STEP_LIMIT, run_step(step, &provider, &backend.responder, &mut handles)).await;
        let taken = taken.unwrap_or_else(|_| Err(anyhow!("it did not end within {} s", STEP_LIMIT.as_secs())));
        let call = step.call.as_ref().map_or(String::new(), |call| format!(", {call}"));
        taken.map_err(|error| {
            anyhow!("step {number} (line {line}){call}: {error:#}{}", backend.responder.guest_log())
        })?;
    }
    Ok(())
}

async fn run_step(
    step: &Step,
    provider: &Result<Arc<Provider>, Error>,
    expectations: &Expectations,
    handles: &mut Handles,
) -> Result<()> {
    expectations.begin(step);
    let Some(name) = &step.call else { return Ok(()) };
    let call: Call = shorthand::read(&json!({ name: step.with }), handles)?;
    let ids = call.workload_ids();
    let (result, mut output) = match provider {
        Ok(provider) => tokio::select! {
            biased;
            mismatch = expectations.mismatch() => return Err(mismatch),
            answer = call.make(provider) => answer,
        },
        Err(refusal) => (Err(refusal.clone()), json!({})),
    };
    let unmet = expectations.end().await;
    match (result, &step.error) {
        (Err(error), None) => {
            let unmet = unmet.err().map_or(String::new(), |unmet| format!("{unmet:#}\n"));
            bail!("{unmet}the call failed: {}", shorthand::write(&error));
        }
        (Err(error), Some(expected)) => unmet.and(pattern::check("the error", expected, &shorthand::write(&error)))?,
        (Ok(value), Some(expected)) => {
            unmet?;
            bail!("it should have failed with {expected}, but returned {value}");
        }
        (Ok(value), None) => {
            unmet?;
            handles.learn(&ids, &value);
            if let Some(expected) = &step.result {
                pattern::check("the result", expected, &value)?;
            }
        }
    }
    output["events"] = expectations.events();
    match &step.output {
        Some(expected) => pattern::check("the output", expected, &output),
        None => Ok(()),
    }
}
