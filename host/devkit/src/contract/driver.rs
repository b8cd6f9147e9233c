//! The provider under test, driven as the host would drive it.

use std::collections::BTreeMap;
use std::path::Path;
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
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::RwLock;
use tokio::time::{Instant, sleep};

use super::options::Options;
use crate::fake::{FakeBackend, Outage};
use crate::manifests;
use crate::scenario::Session;
use crate::streams::gather;

pub const NODE: &str = "contract";
/// The claim by which a pod mounts the one volume that the checks make.
pub const CLAIM: &str = "contract";
const POLL: Duration = Duration::from_millis(250);
/// A backend may refuse to delete what it is still making.
const CLEAN_UP_TRIES: usize = 5;

pub struct Driver {
    pub provider: Arc<Provider>,
    pub info: Arc<ProviderInfo>,
    pub options: Options,
    /// Made up for each run, so that nothing that it finds or deletes is anyone else's.
    pub cluster: String,
    loader: Arc<Loader>,
    spec: ProviderSpec,
    pods: Arc<Pods>,
    session: Option<Session>,
    /// Read by each call that must not be cut off.
    under_way: RwLock<()>,
}

/// The pods that may have something in the backend, by UID.
#[derive(Default)]
struct Pods(Mutex<BTreeMap<String, PodEntry>>);

pub fn explain(error: davit_model::Error) -> anyhow::Error {
    anyhow!("{}", error.message)
}

impl Driver {
    pub async fn open(mut spec: ProviderSpec, options: Options, record: Option<&Path>) -> Result<Self> {
        let (loader, pods) = (Loader::new(None, Budget::default())?, Arc::new(Pods::default()));
        let cluster = new_uid();
        let mut context = Context { cluster: cluster.clone(), node: NODE.into(), ..Context::default() };
        if loader.load(&spec).await?.0.capabilities().workloads {
            context.pods = Some(pods.clone());
        }
        let provider = loader.open(&mut spec, context).await?;
        let info = provider.current();
        let (name, can) = (&info.description.name, &info.capabilities);
        ensure!(can.workloads || can.node_groups, "provider {name} has no pods or node groups, so it has no contract");
        ensure!(can.node_groups || options.group.is_none(), "provider {name} has no node groups; leave out --group");
        provider.check().await.map_err(explain).context("the backend is not usable")?;
        let session = match record {
            Some(path) => Some(Session::begin(&loader, &spec, provider.clone(), (&cluster, NODE), path).await?),
            None => None,
        };
        let driver =
            Self { provider, info, options, cluster, loader, spec, pods, session, under_way: RwLock::default() };
        if driver.session.is_some() {
            driver.call("provider.check", json!({}), async |it| it.check().await).await.map_err(explain)?;
        }
        Ok(driver)
    }

    /// Has `make` do the call that a scenario would write with this name and these arguments, and records it.
    pub async fn call<T: Serialize>(
        &self,
        name: &str,
        arguments: Value,
        make: impl AsyncFnOnce(&Provider) -> davit_model::Result<T>,
    ) -> davit_model::Result<T> {
        // A create that was cut off could land after the clean-up.
        let must_end = self.session.is_some() || ["workloads.create", "node-groups.grow"].contains(&name);
        let _under_way = if must_end { Some(self.under_way.read().await) } else { None };
        match &self.session {
            Some(session) => session.call(name, arguments, make).await,
            None => make(&self.provider).await,
        }
    }

    /// Resolves once no call is under way that must not be cut off. Until its result is dropped, none begins.
    pub async fn quiet(&self) -> impl Sized {
        self.under_way.write().await
    }

    /// Writes the recording, if there is one. The inner result says whether it can be replayed.
    pub async fn finish(self) -> Result<Option<Result<()>>> {
        let Some(session) = self.session else { return Ok(None) };
        session.finish(&self.loader).await.map(Some)
    }

    /// The same component and settings, for another owner or in another world.
    pub async fn twin(&self, cluster: &str, node: &str, script: Option<Arc<dyn Script>>) -> Result<Arc<Provider>> {
        let context = Context { cluster: cluster.into(), node: node.into(), script, ..Context::default() };
        self.loader.open(&mut self.spec.clone(), context).await
    }

    /// A twin that can be asked to create this run's pods, for which a provider may need their JSON.
    pub async fn twin_with_pods(&self, cluster: &str, node: &str) -> Result<Arc<Provider>> {
        let context = Context { cluster: cluster.into(), node: node.into(), ..Context::default() };
        self.loader.open(&mut self.spec.clone(), Context { pods: Some(self.pods.clone()), ..context }).await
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
            if let Some(session) = &self.session {
                session.add_pod(&id.uid, json!(pod));
            }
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

    pub async fn pause(&self, millis: u32, deadline: Instant) -> Result<()> {
        ensure!(Instant::now() < deadline, "it was still under way after {} s", self.options.timeout);
        sleep(Duration::from_millis(millis.into()).clamp(POLL, 8 * POLL)).await;
        Ok(())
    }

    pub async fn create(&self, pod: &mut Resolved) -> Result<()> {
        let workload = pod.workload.clone();
        let create = |id| {
            let workload = davit_model::Workload { id, ..workload.clone() };
            async move {
                self.call("workloads.create", json!({ "workload": workload }), async |it| it.create(&workload).await)
                    .await
            }
        };
        self.change(&mut pod.workload.id, create).await.context("create")
    }

    /// Starts the containers, if that is the host's job.
    pub async fn start(&self, pod: &mut Resolved) -> Result<()> {
        for container in &pod.containers {
            let (id, image) = (&pod.workload.id, &container.image);
            let named = || json!({ "id": id, "image": image });
            let found = self.call("containers.find-image", named(), async |it| it.find_image(id, image).await);
            if found.await.map_err(explain)?.is_none() {
                let pulled =
                    self.call("containers.pull-image", named(), async |it| it.pull_image(id, image, None).await);
                pulled.await.map_err(explain)?;
            }
            let arguments = json!({ "workload": pod.workload, "container": container });
            let started =
                self.call("containers.start", arguments, async |it| it.start(&pod.workload, container, 0).await);
            let outcome = started.await.map_err(explain).context("start")?;
            self.remember_handle(&mut pod.workload.id, outcome.handle);
        }
        Ok(())
    }

    pub async fn delete(&self, id: &mut WorkloadId) -> Result<()> {
        let delete = |id: WorkloadId| async move {
            self.call("workloads.delete", json!({ "id": id }), async |it| it.delete(&id).await).await
        };
        self.change(id, delete).await.context("delete")
    }

    pub async fn stop(&self, id: &mut WorkloadId) -> Result<()> {
        let stop = |id: WorkloadId| async move {
            self.call("workloads.stop", json!({ "id": id }), async |it| it.stop(&id, 0).await).await
        };
        self.change(id, stop).await.context("stop")
    }

    pub async fn list(&self) -> Result<Vec<WorkloadId>> {
        self.call("workloads.list", json!({}), async |it| it.list().await).await.map_err(explain)
    }

    pub async fn observe(&self, id: &mut WorkloadId) -> Result<Option<Report>> {
        let ids = std::slice::from_ref(&*id);
        let answers = self.call("workloads.observe", json!({ "ids": ids }), async |it| it.observe(ids).await);
        let answers = answers.await.map_err(explain)?;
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
            let arguments = json!({ "id": id, "request": request });
            let read = self.call("logs.read", arguments, async |it| it.logs(id, request, sender).await);
            let (read, batches) = tokio::join!(read, gather(receiver));
            let chunks = read.map(|_| batches.concat()).map_err(explain)?;
            if test(&chunks) {
                return Ok(());
            }
            let text: Vec<u8> = chunks.into_iter().flat_map(|chunk| chunk.data).collect();
            ensure!(Instant::now() < deadline, "the log read {:?}", String::from_utf8_lossy(&text));
            sleep(4 * POLL).await;
        }
    }

    /// Without this, a provider's delete may keep something for the pod's next attempt.
    pub fn mark_deleted(&self, id: &WorkloadId) {
        if let Some(entry) = self.pods.0.lock().get_mut(&id.uid) {
            let metadata = &mut Arc::make_mut(&mut entry.pod).metadata;
            metadata.deletion_timestamp = Some(jiff::Timestamp::now().into());
            metadata.deletion_grace_period_seconds = Some(0);
        }
    }

    /// Deletes a pod for good.
    pub async fn remove(&self, id: &mut WorkloadId) -> Result<()> {
        self.mark_deleted(id);
        self.delete(id).await?;
        self.pods.0.lock().remove(&id.uid);
        Ok(())
    }

    /// Deletes the pods that it knows of, and then whatever else bears this run's cluster ID.
    pub async fn clean_up(&self) -> Result<()> {
        let mut outcome = self.remove_all(self.pods.all().filter_map(|entry| entry.workload).collect()).await;
        if self.info.capabilities.workloads {
            let strays = insist(async || self.list().await).await.context("cannot see whether anything is left");
            outcome = outcome.and(async { self.remove_all(strays?).await }.await);
        }
        outcome.with_context(|| format!("look in the backend for what is marked with cluster {}", self.cluster))
    }

    async fn remove_all(&self, ids: Vec<WorkloadId>) -> Result<()> {
        let remove = async |id: &WorkloadId| {
            let removed = insist(async || self.remove(&mut id.clone()).await).await;
            removed.with_context(|| format!("{} may be left in the backend", id.name))
        };
        futures::future::join_all(ids.iter().map(remove)).await.into_iter().collect()
    }

    fn remember_handle(&self, id: &mut WorkloadId, handle: Option<String>) {
        id.handle = handle.or(id.handle.take());
        if let Some(entry) = self.pods.0.lock().get_mut(&id.uid) {
            entry.workload = Some(id.clone());
        }
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + Duration::from_secs(self.options.timeout.min(u32::MAX.into()))
    }
}

/// For a step of the clean-up, which one passing failure must not stop.
pub async fn insist<T>(step: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 1..CLEAN_UP_TRIES {
        if let Ok(done) = step().await {
            return Ok(done);
        }
        sleep(8 * POLL).await;
    }
    step().await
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
