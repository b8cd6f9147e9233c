//! `davit translate`: the requests that a pod would cause, with nothing sent.

pub mod manifests;
mod stand_in;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use davit_kubelet::{Allowances, Resolved};
use davit_model::Backend;
use davit_sandbox::{Budget, Context, Provider};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use self::stand_in::StandIn;
use crate::provider::{self, Loader};
use crate::scenario::{CLUSTER, NODE, Redactions};
use crate::{files, output};

/// A provider that waits for a state which the stand-in never reaches would go on for ever.
const MOST_CREATES: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// A bundled provider's name, or a component's path
    #[arg(value_name = "NAME|FILE")]
    provider: String,
    /// YAML or JSON with Pods, or Deployments, Jobs and the like, and their ConfigMaps and Secrets; `-` for stdin
    #[arg(required = true, value_name = "MANIFEST")]
    manifests: Vec<PathBuf>,
    /// One of the provider's settings
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Replies to make up, for a provider that must read them to go on
    #[arg(long, value_name = "FILE")]
    answers: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut objects = Vec::new();
    for path in &args.manifests {
        let text = files::read_text(if path == "-" { "/dev/stdin".as_ref() } else { path })?;
        objects.extend(manifests::objects(&text).with_context(|| path.display().to_string())?);
    }
    let mut pods = Vec::new();
    for object in &objects {
        let (title, uid) = (manifests::title(object), format!("00000000-0000-4000-8000-{:012}", pods.len() + 1));
        pods.extend(manifests::pod(object, &uid, NODE).context(title.clone())?.map(|pod| (title, pod)));
    }
    ensure!(
        !pods.is_empty(),
        "the manifests hold no Pod, and nothing with a pod template such as a Deployment or a Job"
    );

    let spec = provider::Flags::named(args.provider, args.set).spec()?;
    let loader = Loader::new(None, Budget::default())?;
    let (component, mut config) = loader.load(&spec).await?;
    // Nothing is sent, so there is nothing to withhold.
    config.trusted = true;
    let mut answers = Vec::new();
    if let Some(path) = &args.answers {
        answers = stand_in::answers(&files::read_text(path)?).with_context(|| path.display().to_string())?;
    }
    answers.extend(stand_in::embedded(&spec.source.read()?.bytes).context("the component's own answers")?);
    let redactions = Redactions::of_settings(&config);
    let backend = Arc::new(StandIn::new(answers));
    let context = Context { cluster: CLUSTER.into(), node: NODE.into(), pods: None, script: Some(backend.clone()) };
    let provider = Provider::new(&loader.sandbox, component, config, context).await?;

    let mut code = ExitCode::SUCCESS;
    for (title, pod) in &pods {
        backend.note(title);
        if let Err(error) = translate(pod, &objects, &provider, &backend).await {
            backend.note(format!("Stopped: {error:#}"));
            code = ExitCode::FAILURE;
        }
        let transcript = redactions.apply(&backend.take_transcript());
        output::print(&transcript.lines().map(|line| output::one_line(line) + "\n").collect::<String>())?;
    }
    Ok(code)
}

async fn translate(pod: &Pod, objects: &[Value], provider: &Provider, backend: &StandIn) -> Result<()> {
    let mut offline = manifests::sources(objects, pod, |note| backend.note(note))?;
    offline.allow = Allowances { host_path: true, host_namespaces: true, privileged: true };
    let resolved = offline.resolve(pod, &provider.current()).map_err(|why| anyhow!(why))?;
    let Resolved { mut workload, containers, warnings } = resolved;
    warnings.iter().for_each(|warning| backend.note(format!("Warning: {warning}")));
    backend.add_pod(&workload.id.uid, json!(pod).to_string());

    for _ in 0..MOST_CREATES {
        let outcome = provider.create(&workload).await.map_err(|error| anyhow!(error.message))?;
        workload.id.handle = outcome.handle.or(workload.id.handle.take());
        if outcome.again_ms.is_none() {
            break;
        }
        backend.note("The provider waits for the backend, and asks to be called again");
    }
    for container in &containers {
        backend.note(format!("Container {}", container.name));
        let outcome = provider.start(&workload, container, 0).await.map_err(|error| anyhow!(error.message))?;
        workload.id.handle = outcome.handle.or(workload.id.handle.take());
    }
    Ok(())
}
