//! The provider under test, driven as the host would drive it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use davit_backend::Backend;
use davit_config::{Allowance, ProviderSpec};
use davit_kubelet::{Offline, Resolved};
use davit_lifecycle::PROVISIONED_DRIVER;
use davit_model::{
    ContainerReport, ErrorKind, LogRequest, Outcome, PodDirectory, PodEntry, PodNetwork, ProviderInfo, Report,
    VolumeOutcome, WorkloadId,
};
use davit_registry::Loader;
use davit_sandbox::{Budget, Context, Provider, Script};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::options::Options;
use crate::fake::{FakeBackend, Outage};
use crate::manifests;
use crate::streams::gather;

pub const NODE: &str = "contract";
/// The claim by which a pod mounts the one volume that the checks make.
pub const CLAIM: &str = "contract";
const POLL: Duration = Duration::from_millis(250);

pub struct Driver {
    pub provider: Arc<Provider>,
    pub info: Arc<ProviderInfo>,
    pub options: Options,
    /// Made up for each run, so that nothing that it finds or deletes is anyone else's.
    pub cluster: String,
    loader: Arc<Loader>,
    spec: ProviderSpec,
    pods: Arc<Pods>,
}

/// The pods that may have something in the backend, by UID.
#[derive(Default)]
struct Pods(Mutex<BTreeMap<String, PodEntry>>);

pub fn explain(error: davit_model::Error) -> anyhow::Error {
    anyhow!("{}", error.message)
}

impl Driver {
    pub async fn open(mut spec: ProviderSpec, options: Options) -> Result<Self> {
        let (loader, pods) = (Loader::new(None, Budget::default())?, Arc::new(Pods::default()));
        let cluster = new_uid();
        let context =
            Context { cluster: cluster.clone(), node: NODE.into(), pods: Some(pods.clone()), ..Context::default() };
        let provider = loader.open(&mut spec, context).await?;
        let info = provider.current();
        ensure!(info.capabilities.workloads, "provider {} runs no pods, so it has no contract", info.description.name);
        provider.check().await.map_err(explain).context("the backend is not usable")?;
        Ok(Self { provider, info, options, cluster, loader, spec, pods })
    }

    /// The same component and settings, for another owner or in another world.
    pub async fn twin(&self, cluster: &str, node: &str, script: Option<Arc<dyn Script>>) -> Result<Arc<Provider>> {
        let context = Context { cluster: cluster.into(), node: node.into(), script, ..Context::default() };
        self.loader.open(&mut self.spec.clone(), context).await
    }

    /// The same owner, with a backend that fails.
    pub async fn twin_in(&self, outage: Outage) -> Result<Arc<Provider>> {
        let mut backend = FakeBackend::new(outage, jiff::Timestamp::now());
        backend.facts.extend(self.provider.facts().await.map_err(explain)?);
        self.twin(&self.cluster, NODE, Some(Arc::new(backend))).await
    }

    pub fn volume_name(&self) -> String {
        format!("pvc-{}", self.cluster)
    }

    pub fn has_backend(&self) -> bool {
        !self.info.profile.endpoints.is_empty()
    }

    pub fn runs_commands(&self) -> bool {
        self.has_backend() && !self.options.simulated
    }

    /// A pod that is run once, whose container `main` has these fields. The inner error is the host's refusal.
    pub fn pod(&self, name: &str, mut spec: Value, main: Value) -> Result<Result<Resolved, String>> {
        spec["containers"] = json!([main]);
        spec["containers"][0]["name"] = "main".into();
        (spec["restartPolicy"], spec["terminationGracePeriodSeconds"]) = ("Never".into(), 1.into());
        for list in ["containers", "initContainers"] {
            for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                container["image"] = self.options.image.as_str().into();
                container["imagePullPolicy"] = "IfNotPresent".into();
            }
        }
        let object = json!({ "kind": "Pod", "metadata": { "name": format!("contract-{name}").replace('.', "-") }, "spec": spec });
        let mut pod = manifests::pod(&object, &new_uid(), NODE)?.context("it is no pod")?;
        pod.metadata.creation_timestamp = Some(jiff::Timestamp::now().into());
        let files = serde_json::from_value(json!({ "metadata": { "name": "files" }, "data": { "a": "1" } }))?;
        let source = json!({ "driver": PROVISIONED_DRIVER, "volumeHandle": self.volume_name() });
        let volumes = [(CLAIM.into(), serde_json::from_value(json!({ "spec": { "csi": source } }))?)].into();
        let offline = Offline {
            config_maps: vec![files],
            volumes,
            allow: Allowance::combine(&self.options.allow),
            ..Offline::default()
        };
        Ok(offline.resolve(&pod, &self.info).inspect(|resolved| {
            let id = resolved.workload.id.clone();
            let entry = PodEntry { pod: pod.into(), workload: Some(id.clone()), earlier_restarts: Vec::new() };
            self.pods.0.lock().insert(id.uid, entry);
        }))
    }

    /// Makes a change until it is done, and keeps its handle.
    pub async fn change<F>(&self, id: &mut WorkloadId, call: impl Fn(WorkloadId) -> F) -> Result<()>
    where
        F: Future<Output = davit_model::Result<Outcome>>,
    {
        let deadline = self.deadline();
        loop {
            let pause = match call(id.clone()).await {
                Ok(Outcome { handle, again_ms, report }) => {
                    self.remember_handle(id, handle.or(report.and_then(|report| report.handle)));
                    let Some(pause) = again_ms else { return Ok(()) };
                    pause
                }
                Err(error) if error.kind == ErrorKind::Throttled => error.retry_after_ms.unwrap_or(1_000),
                Err(error) => return Err(explain(error)),
            };
            self.pause(pause, deadline).await?;
        }
    }

    /// Makes a change to a volume until it is done.
    pub async fn change_volume(&self, call: impl AsyncFn() -> davit_model::Result<VolumeOutcome>) -> Result<()> {
        let deadline = self.deadline();
        loop {
            let pause = match call().await {
                Ok(VolumeOutcome { again_ms: None, .. }) => return Ok(()),
                Ok(VolumeOutcome { again_ms: Some(pause), .. }) => pause,
                Err(error) if error.kind == ErrorKind::Throttled => error.retry_after_ms.unwrap_or(1_000),
                Err(error) => return Err(explain(error)),
            };
            self.pause(pause, deadline).await?;
        }
    }

    async fn pause(&self, millis: u32, deadline: Instant) -> Result<()> {
        ensure!(Instant::now() < deadline, "it was still under way after {} s", self.options.timeout);
        sleep(Duration::from_millis(millis.into()).clamp(POLL, 8 * POLL)).await;
        Ok(())
    }

    pub async fn create(&self, pod: &mut Resolved) -> Result<()> {
        let workload = pod.workload.clone();
        let create = |id| {
            let workload = davit_model::Workload { id, ..workload.clone() };
            async move { self.provider.create(&workload).await }
        };
        self.change(&mut pod.workload.id, create).await.context("create")
    }

    /// Starts the containers, if that is the host's job.
    pub async fn start(&self, pod: &mut Resolved) -> Result<()> {
        for container in &pod.containers {
            let (id, image) = (&pod.workload.id, &container.image);
            if self.provider.find_image(id, image).await.map_err(explain)?.is_none() {
                self.provider.pull_image(id, image, None).await.map_err(explain)?;
            }
            let outcome = self.provider.start(&pod.workload, container, 0).await.map_err(explain).context("start")?;
            self.remember_handle(&mut pod.workload.id, outcome.handle);
        }
        Ok(())
    }

    pub async fn delete(&self, id: &mut WorkloadId) -> Result<()> {
        self.change(id, |id| async move { self.provider.delete(&id).await }).await.context("delete")
    }

    pub async fn stop(&self, id: &mut WorkloadId) -> Result<()> {
        self.change(id, |id| async move { self.provider.stop(&id, 0).await }).await.context("stop")
    }

    pub async fn observe(&self, id: &mut WorkloadId) -> Result<Option<Report>> {
        let answers = self.provider.observe(std::slice::from_ref(id)).await.map_err(explain)?;
        let report = answers.into_iter().next().transpose().map_err(explain)?.flatten();
        self.remember_handle(id, report.as_ref().and_then(|report| report.handle.clone()));
        Ok(report)
    }

    /// Observes until container `main` passes the test.
    pub async fn wait(&self, id: &mut WorkloadId, test: impl Fn(&ContainerReport) -> bool) -> Result<ContainerReport> {
        let deadline = self.deadline();
        loop {
            let report = self.observe(id).await?.context("observe finds no such workload")?;
            if let Some(main) = report.containers.iter().find(|it| it.name == "main" && test(it)) {
                return Ok(main.clone());
            }
            if Instant::now() > deadline || report.state == davit_model::WorkloadState::Stopped {
                bail!("it got no further than {}", json!(report));
            }
            let providers_interval = Duration::from_millis(self.info.profile.polling.changing_ms.into());
            sleep(providers_interval.clamp(POLL, 4 * POLL)).await;
        }
    }

    /// Reads the log of `main` until it passes the test.
    pub async fn wait_log(
        &self,
        id: &WorkloadId,
        request: &LogRequest,
        test: impl Fn(&[davit_model::LogChunk]) -> bool,
    ) -> Result<()> {
        let deadline = self.deadline().min(Instant::now() + Duration::from_secs(60));
        loop {
            let (sender, receiver) = tokio::sync::mpsc::channel(1);
            let (read, batches) = tokio::join!(self.provider.logs(id, request, sender), gather(receiver));
            let chunks = read.map(|_| batches.concat()).map_err(explain)?;
            if test(&chunks) {
                return Ok(());
            }
            let text: Vec<u8> = chunks.into_iter().flat_map(|chunk| chunk.data).collect();
            ensure!(Instant::now() < deadline, "the log read {:?}", String::from_utf8_lossy(&text));
            sleep(4 * POLL).await;
        }
    }

    /// Deletes a pod for good.
    pub async fn remove(&self, id: &mut WorkloadId) -> Result<()> {
        // Otherwise a provider may keep something for the pod's next attempt.
        if let Some(entry) = self.pods.0.lock().get_mut(&id.uid) {
            let metadata = &mut Arc::make_mut(&mut entry.pod).metadata;
            metadata.deletion_timestamp = Some(jiff::Timestamp::now().into());
            metadata.deletion_grace_period_seconds = Some(0);
        }
        self.delete(id).await?;
        self.pods.0.lock().remove(&id.uid);
        Ok(())
    }

    pub async fn clean_up(&self) -> Result<()> {
        let mut outcome = Ok(());
        for mut id in self.pods.all().filter_map(|entry| entry.workload) {
            let removed = self.remove(&mut id).await;
            outcome = outcome.and(removed.with_context(|| format!("{} may be left in the backend", id.name)));
        }
        outcome
    }

    fn remember_handle(&self, id: &mut WorkloadId, handle: Option<String>) {
        id.handle = handle.or(id.handle.take());
        if let Some(entry) = self.pods.0.lock().get_mut(&id.uid) {
            entry.workload = Some(id.clone());
        }
    }

    fn deadline(&self) -> Instant {
        Instant::now() + Duration::from_secs(self.options.timeout.min(u32::MAX.into()))
    }
}

fn new_uid() -> String {
    format!("{:08x}-0000-4000-8000-{:012x}", fastrand::u32(..), fastrand::u64(..1 << 48))
}

impl PodDirectory for Pods {
    fn by_uid(&self, uid: &str) -> Option<PodEntry> {
        self.0.lock().get(uid).cloned()
    }

    fn by_name(&self, _: &str, name: &str) -> Option<PodEntry> {
        self.all().find(|entry| entry.pod.metadata.name.as_deref() == Some(name))
    }

    fn all(&self) -> Box<dyn Iterator<Item = PodEntry> + Send> {
        Box::new(self.0.lock().clone().into_values())
    }

    fn is_complete(&self) -> bool {
        true
    }

    fn may_change(&self) -> bool {
        true
    }

    fn network(&self) -> PodNetwork {
        PodNetwork::default()
    }

    fn record_event(&self, _: &str, _: Option<&str>, _: bool, reason: &str, message: &str) {
        tracing::debug!(reason, "{message}");
    }
}
