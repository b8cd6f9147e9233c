//! The requests and calls that the steps of a volume's task make.

use std::sync::Arc;

use davit_backend::Backend;
use davit_lifecycle::Event;
use davit_lifecycle::provisioning::{Agenda, Task, VolumeHost};
use davit_model::{Error, ErrorKind, Result, VolumeOutcome, VolumeRequest};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

use crate::context::NodeContext;
use crate::events::Subject;
use crate::requests::{describe, status_code, with_timeout};

pub(super) struct Host<'a> {
    pub node: &'a NodeContext,
    pub backend: &'a dyn Backend,
    pub agenda: Mutex<Agenda>,
}

impl Host<'_> {
    /// Whether the volume has a PersistentVolume or a task.
    pub fn is_known(&self, volume: &str) -> bool {
        let (index, node) = (self.node.cluster.storage.index.lock(), &self.node.name);
        index.volumes.iter().flat_map(|all| all.of(node)).any(|provisioned| provisioned.handle == volume)
            || self.agenda.lock().has(volume)
    }

    /// For a task that is no longer wanted.
    pub fn may_have_left_an_orphan(&self, task: &Task) -> bool {
        !matches!(task, Task::Refuse(..)) && !self.is_known(task.volume())
    }

    fn volumes(&self) -> Api<PersistentVolume> {
        Api::all(self.node.cluster.client.clone())
    }

    fn require_lease(&self) -> Result<()> {
        let lost = || Error::new(ErrorKind::Unavailable, "this process no longer holds the node's Lease");
        self.node.holds_lease().then_some(()).ok_or_else(lost)
    }

    /// Sends a change, for which the status `done` means that it has been made already.
    async fn change<T>(&self, doing: &str, done: u16, request: impl Future<Output = kube::Result<T>>) -> Result<()> {
        self.require_lease()?;
        match Box::pin(with_timeout(request)).await {
            Err(error) if status_code(&error) != Some(done) => Err(failure(doing, &error)),
            _ => Ok(()),
        }
    }
}

fn failure(doing: &str, error: &kube::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("{doing}: {}", describe(error)))
}

impl VolumeHost for Host<'_> {
    fn node(&self) -> &str {
        &self.node.name
    }

    fn hostname(&self) -> String {
        self.node.view().labels.get("kubernetes.io/hostname").unwrap_or(&self.node.name).clone()
    }

    fn record(&self, task: &Task, event: Event) {
        let (kind, namespace, name) = match task {
            Task::Make(claim) | Task::Refuse(claim, _) => {
                ("PersistentVolumeClaim", Some(claim.namespace.clone()), claim.name.clone())
            }
            Task::Reclaim(volume) | Task::Spare(volume, _) => ("PersistentVolume", None, volume.name.clone()),
        };
        self.node.record(Arc::new(Subject { kind, namespace, name, uid: task.subject().into() }), event);
    }

    async fn get_claim(&self, namespace: &str, name: &str) -> Result<Option<PersistentVolumeClaim>> {
        let claims = Api::namespaced(self.node.cluster.client.clone(), namespace);
        Box::pin(with_timeout(claims.get_opt(name))).await.map_err(|error| failure("reading the claim", &error))
    }

    async fn get_pv(&self, name: &str) -> Result<Option<PersistentVolume>> {
        let stored = Box::pin(with_timeout(self.volumes().get_opt(name))).await;
        stored.map_err(|error| failure("reading the PersistentVolume", &error))
    }

    async fn create_pv(&self, object: &PersistentVolume) -> Result<()> {
        self.change("writing the PersistentVolume", 409, self.volumes().create(&PostParams::default(), object)).await
    }

    async fn set_pv_finalizers(&self, object: &PersistentVolume, finalizers: Vec<String>) -> Result<()> {
        let metadata = json!({"resourceVersion": object.resource_version(), "finalizers": finalizers});
        let (patch, params) = (Patch::Merge(json!({"metadata": metadata})), PatchParams::default());
        self.change("removing the finalizer", 404, self.volumes().patch(&object.name_any(), &params, &patch)).await
    }

    async fn delete_pv(&self, object: &PersistentVolume) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None });
        self.change("deleting the PersistentVolume", 404, self.volumes().delete(&object.name_any(), &params)).await
    }

    async fn create_volume(&self, request: &VolumeRequest) -> Result<VolumeOutcome> {
        self.require_lease()?;
        self.backend.create_volume(request).await
    }

    async fn delete_volume(&self, name: &str) -> Result<VolumeOutcome> {
        self.require_lease()?;
        let outcome = self.backend.delete_volume(name).await?;
        if outcome.again_ms.is_none() {
            tracing::info!("deleted volume {name}, whose PersistentVolume was Released with policy Delete");
        }
        Ok(outcome)
    }

    async fn list_volumes(&self) -> Result<Vec<String>> {
        self.backend.list_volumes().await
    }
}
