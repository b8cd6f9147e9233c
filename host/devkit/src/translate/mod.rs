//! `davit translate`: the requests that a pod would cause, with nothing sent.

mod dry_run;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use davit_backend::Backend;
use davit_config::{Allowance, ProviderSpec, files};
use davit_kubelet::Resolved;
use davit_registry::Loader;
use davit_sandbox::{Budget, Context, Provider};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use self::dry_run::DryRun;
use crate::defaults::{CLUSTER, NODE, START};
use crate::fake::FakeBackend;
use crate::manifests;
use crate::redact::Redactions;

/// A provider that waits for a state which a dry run never reaches would go on for ever.
const MOST_CREATES: usize = 3;

/// The requests that one pod would cause, with secrets masked.
pub struct Translation {
    pub transcript: String,
    /// False if the pod was refused or the provider stopped early. The transcript then says why.
    pub is_complete: bool,
}

/// Translates each pod in the manifests, of which `-` is standard input.
pub async fn translate(
    spec: &ProviderSpec,
    manifest_files: &[PathBuf],
    answers_file: Option<&Path>,
) -> Result<Vec<Translation>> {
    let mut objects = Vec::new();
    for path in manifest_files {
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

    let loader = Loader::new(None, Budget::default())?;
    let (component, mut config) = loader.load(spec).await?;
    // Nothing is sent, so there is nothing to withhold.
    config.trusted = true;
    let mut answers = Vec::new();
    if let Some(path) = answers_file {
        answers = dry_run::answers(&files::read_text(path)?).with_context(|| path.display().to_string())?;
    }
    answers.extend(dry_run::embedded(&spec.source.read()?.bytes).context("the component's own answers")?);
    let redactions = Redactions::of_settings(&config);
    let backend = Arc::new(FakeBackend::new(DryRun::new(answers), START));
    let context =
        Context { cluster: CLUSTER.into(), node: NODE.into(), script: Some(backend.clone()), ..Context::default() };
    let provider = Provider::new(&loader.sandbox, component, config, context).await?;

    let mut translations = Vec::new();
    for (title, pod) in &pods {
        backend.responder.note(title);
        let outcome = start_pod(pod, &objects, &provider, &backend).await;
        let hint = backend.responder.take_hint();
        if let Err(error) = &outcome {
            backend.responder.note(format!("Stopped: {error:#}"));
            if let Some(hint) = hint {
                backend.responder.note(hint);
            }
        }
        let transcript = redactions.apply(&backend.responder.take_transcript());
        translations.push(Translation { transcript, is_complete: outcome.is_ok() });
    }
    Ok(translations)
}

async fn start_pod(pod: &Pod, objects: &[Value], provider: &Provider, backend: &FakeBackend<DryRun>) -> Result<()> {
    let mut offline = manifests::sources(objects, pod, |note| backend.responder.note(note))?;
    offline.allow = Allowance::combine(Allowance::ALL);
    let resolved = offline.resolve(pod, &provider.current()).map_err(|why| anyhow!(why))?;
    let Resolved { mut workload, containers, warnings } = resolved;
    for warning in warnings {
        backend.responder.note(format!("Warning: {warning}"));
    }
    backend.add_pod(&workload.id.uid, json!(pod).to_string());

    for _ in 0..MOST_CREATES {
        let outcome = provider.create(&workload).await.map_err(|error| anyhow!(error.message))?;
        workload.id.handle = outcome.handle.or(workload.id.handle.take());
        if outcome.again_ms.is_none() {
            break;
        }
        backend.responder.note("The provider waits for the backend, and asks to be called again");
    }
    for container in &containers {
        backend.responder.note(format!("Container {}", container.name));
        let outcome = provider.start(&workload, container, 0).await.map_err(|error| anyhow!(error.message))?;
        workload.id.handle = outcome.handle.or(workload.id.handle.take());
    }
    Ok(())
}
