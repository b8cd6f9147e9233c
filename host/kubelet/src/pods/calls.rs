//! Carries out a machine's calls: resolves what each needs, and hands it to the provider.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use davit_lifecycle::{Arrival, Call, Event, Failure, Input, PodExt, Reply, supports};
use davit_model::{
    Container, ErrorKind, Image, LogRequest, ProviderInfo, Role, Volume, VolumeSource, Workload, WorkloadId,
};
use k8s_openapi::api::core::v1::{self as core, Pod};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Term;
use super::slot::Slot;
use crate::NodeConfig;
use crate::events::Subject;
use crate::inputs::{Fetched, Inputs, PodSources};
use crate::node::View;
use crate::sources::Listener;

/// The kubelet's limits on a termination message that is taken from the log.
const TAIL_LINES: u32 = 80;
const TAIL_BYTES: usize = 2048;

/// What one pod's calls remember between them.
pub(super) struct Memory {
    sources: tokio::sync::Mutex<PodSources>,
    renew_at: Mutex<Option<Instant>>,
    /// A fingerprint of the files that the backend has for each volume.
    delivered: Mutex<Vec<(String, u64)>>,
    /// An earlier owner may have made the workload, with files that a repeated create leaves as they are.
    adopted: bool,
}

impl Memory {
    pub fn new(slot: &Arc<Slot>, arrival: Arrival) -> Self {
        let listener: Weak<Slot> = Arc::downgrade(slot);
        Self {
            sources: PodSources::new(listener as Weak<dyn Listener>).into(),
            renew_at: Mutex::default(),
            delivered: Mutex::default(),
            adopted: arrival == Arrival::Found,
        }
    }

    pub fn renew_at(&self) -> Option<Instant> {
        *self.renew_at.lock()
    }

    pub fn take_renewal(&self) -> bool {
        self.renew_at.lock().take_if(|at| *at <= Instant::now()).is_some()
    }

    /// Ends the watches of a pod that will start nothing more. If a call is using them, they end with the pod.
    pub fn release(&self) {
        if let Ok(mut sources) = self.sources.try_lock() {
            sources.release();
        }
    }
}

pub(super) struct Caller {
    pub term: Arc<Term>,
    pub memory: Arc<Memory>,
    pub subject: Arc<Subject>,
    pub pod: Arc<Pod>,
    pub id: WorkloadId,
    pub ips: Vec<String>,
}

/// The node as it stands for the length of one call.
struct Moment {
    config: Arc<NodeConfig>,
    view: Arc<View>,
    provider: Arc<ProviderInfo>,
}

impl Caller {
    pub async fn call(self, call: Call) -> Result<Reply, Failure> {
        let (backend, id) = (&self.term.backend, &self.id);
        let reply = match call {
            Call::Observe => self.term.observer.observe(id.clone()).await.map(Reply::Observed),
            Call::Prepare => Ok(Box::pin(self.workload()).await.map(|_| Reply::Done)?),
            Call::Create => {
                let workload = Box::pin(self.workload()).await?;
                if !self.memory.adopted {
                    self.note_delivered(&workload.volumes, false);
                }
                match backend.create(&workload).await {
                    Err(error) if error.reason == "FailedMount" => return Err(Failure::Mount(error.message)),
                    created => created.map(Reply::Changed),
                }
            }
            Call::Start { container, instance, image_user } => {
                let (workload, container) = Box::pin(self.startable(&container, &image_user)).await?;
                backend.start(&workload, &container, instance).await.map(Reply::Changed)
            }
            Call::Signal { container, instance, signal } => {
                backend.signal(id, &container, instance, signal).await.map(Reply::Changed)
            }
            Call::LogTail { container, instance } => {
                Box::pin(self.log_tail(container, instance)).await.map(Reply::Text)
            }
            Call::UpdateFiles => return Box::pin(self.update_files()).await,
            Call::UpdateSpec => backend.update_spec(&Box::pin(self.workload()).await?).await.map(|()| Reply::Done),
            Call::Stop { grace_seconds } => backend.stop(id, grace_seconds).await.map(Reply::Changed),
            Call::Delete => backend.delete(id).await.map(Reply::Changed),
        };
        if reply.as_ref().is_err_and(|error| matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Denied)) {
            self.term.node.suspicion.notify_one();
        }
        Ok(reply?)
    }

    pub async fn image(self, container: String, image: String, pulled: bool) -> Input {
        let result = if pulled {
            Box::pin(self.pull(&image)).await.map(Some)
        } else {
            self.term.backend.find_image(&self.id, &image).await
        };
        Input::Image { container, image, pulled, result }
    }

    /// Tries each matching credential, or none if none matches.
    async fn pull(&self, image: &str) -> davit_model::Result<Image> {
        let moment = self.moment();
        let mut inputs = self.inputs(&moment);
        self.fetch_pull_secrets(&mut inputs).await;
        let credentials = inputs.credentials(image);
        let mut result = self.term.backend.pull_image(&self.id, image, credentials.first()).await;
        for credential in credentials.iter().skip(1) {
            if result.is_err() {
                result = self.term.backend.pull_image(&self.id, image, Some(credential)).await;
            }
        }
        result
    }

    fn moment(&self) -> Moment {
        Moment { config: self.term.node.config(), view: self.term.node.view(), provider: self.term.provider() }
    }

    fn inputs<'a>(&'a self, moment: &'a Moment) -> Inputs<'a> {
        Inputs {
            pod: &self.pod,
            config: &moment.config,
            allocatable: &moment.view.allocatable,
            pod_ips: moment.provider.capabilities.containers.then_some(&self.ips),
            token_mount: moment.config.gives_tokens(&moment.provider) && supports(&moment.provider, "volume.files"),
            fetched: Fetched::default(),
        }
    }

    async fn fetch_volumes(&self, inputs: &mut Inputs<'_>) {
        let mut sources = self.memory.sources.lock().await;
        sources.fetch_volumes(&self.term.node.cluster, inputs).await;
        *self.memory.renew_at.lock() = sources.next_renewal();
    }

    async fn fetch_pull_secrets(&self, inputs: &mut Inputs<'_>) {
        self.memory.sources.lock().await.fetch_pull_secrets(&self.term.node.cluster, inputs).await;
        let unusable = inputs.unusable_pull_secrets().join(", ");
        if !unusable.is_empty() {
            let message = format!(
                "Unable to retrieve some image pull secrets ({unusable}); attempting to pull the image may not succeed."
            );
            let event =
                Event { warning: true, reason: "FailedToRetrieveImagePullSecret".into(), message, field_path: None };
            self.term.node.record(self.subject.clone(), event);
        }
    }

    /// What `create` takes: for a pod run whole, everything.
    async fn workload(&self) -> Result<Workload, Failure> {
        let moment = self.moment();
        let mut inputs = self.inputs(&moment);
        self.fetch_volumes(&mut inputs).await;
        let volumes = inputs.volumes().collect::<Result<_, _>>().map_err(Failure::Mount)?;
        self.fetch_pull_secrets(&mut inputs).await;
        if moment.provider.capabilities.containers {
            return Ok(self.outline(&inputs, volumes));
        }
        let mut containers = Vec::new();
        for (role, spec) in self.pod.all_containers().collect::<Vec<_>>() {
            containers.push(self.container(&moment, &mut inputs, role, &spec, None).await?);
        }
        Ok(inputs.workload(self.id.clone(), containers, volumes, moment.provider.profile.backend_restarts))
    }

    fn outline(&self, inputs: &Inputs<'_>, volumes: Vec<Volume>) -> Workload {
        let containers = self.pod.all_containers().map(|(role, spec)| inputs.container_outline(role, &spec));
        inputs.workload(self.id.clone(), containers.collect(), volumes, false)
    }

    async fn startable(&self, name: &str, image_user: &str) -> Result<(Workload, Container), Failure> {
        let moment = self.moment();
        let mut inputs = self.inputs(&moment);
        let missing = || Failure::Config { container: name.into(), message: "the pod has no such container".into() };
        let (role, spec) = self.pod.all_containers().find(|(_, spec)| spec.name == name).ok_or_else(missing)?;
        let container = self.container(&moment, &mut inputs, role, &spec, Some(image_user)).await?;
        Ok((self.outline(&inputs, inputs.volume_outlines()), container))
    }

    async fn container(
        &self,
        moment: &Moment,
        inputs: &mut Inputs<'_>,
        role: Role,
        spec: &core::Container,
        image_user: Option<&str>,
    ) -> Result<Container, Failure> {
        let failure = |message| Failure::Config { container: spec.name.clone(), message };
        // It came after admission, and must not be a way around it.
        if role == Role::Ephemeral {
            self.term
                .node
                .with_gate(&moment.provider, |gate| gate.check_added(role, spec))
                .map_err(|refusal| failure(refusal.message))?;
        }
        self.memory.sources.lock().await.fetch_env(&self.term.node.cluster, inputs, spec).await.map_err(failure)?;
        inputs.container(role, spec, image_user).map_err(failure)
    }

    /// One volume that cannot be read does not hold back the others, least of all a token.
    async fn update_files(&self) -> Result<Reply, Failure> {
        let moment = self.moment();
        let mut inputs = self.inputs(&moment);
        self.fetch_volumes(&mut inputs).await;
        let (mut changed, mut failure) = (Vec::new(), None);
        for volume in inputs.volumes() {
            match volume {
                Ok(volume)
                    if fingerprint(&volume).is_some_and(|files| !self.memory.delivered.lock().contains(&files)) =>
                {
                    changed.push(volume)
                }
                Ok(_) => {}
                Err(why) => failure = Some(Failure::Mount(why)),
            }
        }
        if !changed.is_empty() {
            // After a failure nobody knows what the backend has.
            self.memory.delivered.lock().retain(|(name, _)| changed.iter().all(|volume| volume.name != *name));
            self.term.backend.update_files(&self.id, &changed).await?;
            self.note_delivered(&changed, true);
        }
        failure.map_or(Ok(Reply::Done), Err)
    }

    /// Creates that carried different files leave it unknown which took effect.
    fn note_delivered(&self, volumes: &[Volume], certain: bool) {
        let mut delivered = self.memory.delivered.lock();
        for (name, files) in volumes.iter().filter_map(fingerprint) {
            match delivered.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known)) if certain || *known == files => *known = files,
                Some((_, known)) => *known = 0,
                None => delivered.push((name, files)),
            }
        }
    }

    async fn log_tail(&self, container: String, instance: u32) -> davit_model::Result<String> {
        let tail = self.term.provider().declares("logs.tail").then_some(TAIL_LINES);
        let request = LogRequest {
            container,
            instance,
            previous: false,
            timestamps: false,
            follow: false,
            tail,
            since: None,
            cursor: None,
        };
        let (sender, mut chunks) = mpsc::channel::<Vec<davit_model::LogChunk>>(1);
        let collect = async {
            let mut end = Vec::new();
            while let Some(batch) = chunks.recv().await {
                end.extend(batch.into_iter().flat_map(|chunk| chunk.data));
                end.drain(..end.len().saturating_sub(TAIL_BYTES));
            }
            String::from_utf8_lossy(&end).into_owned()
        };
        let (read, end) = tokio::join!(self.term.backend.logs(&self.id, &request, sender), collect);
        let lines: Vec<_> = end.split_inclusive('\n').collect();
        read.map(|_| lines[lines.len().saturating_sub(TAIL_LINES as usize)..].concat())
    }
}

fn fingerprint(volume: &Volume) -> Option<(String, u64)> {
    let VolumeSource::Files(files) = &volume.source else { return None };
    let mut hasher = DefaultHasher::new();
    files.iter().for_each(|file| (&file.path, &file.content, file.mode, file.uid, file.gid).hash(&mut hasher));
    Some((volume.name.clone(), hasher.finish()))
}
