//! Requests to the model. Each pauses before and after its effect, and may fail at either point.

use std::cell::RefCell;
use std::task::Poll;

use davit_lifecycle::Event;
use davit_lifecycle::provisioning::{Task, VolumeHost};
use davit_model::{Error, ErrorKind, Result, VolumeOutcome, VolumeRequest};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::cluster::{Broken, Cluster, NODE, Objects};

/// A safeguard that a test can take away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    /// Reading from the API server, and not from the watches, before a change.
    FreshReads,
    /// Asking whether a Released volume has been given to another claim.
    Heir,
    Finalizer,
}

pub struct Host {
    pub cluster: RefCell<Cluster>,
    /// What the watches have delivered.
    pub watched: RefCell<Objects>,
    pub random: RefCell<fastrand::Rng>,
    pub is_flaky: RefCell<bool>,
    pub without: Option<Guard>,
}

async fn pause() {
    let mut has_paused = false;
    std::future::poll_fn(|_| if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending })
        .await;
}

impl Host {
    fn falters(&self) -> bool {
        *self.is_flaky.borrow() && self.random.borrow_mut().u8(..12) == 0
    }

    async fn request<T>(&self, effect: impl FnOnce(&mut Cluster) -> T) -> Result<T> {
        pause().await;
        if self.falters() {
            return Err(Error::new(ErrorKind::Unavailable, "refused"));
        }
        let answer = effect(&mut self.cluster.borrow_mut());
        pause().await;
        if self.falters() { Err(Error::new(ErrorKind::UnknownOutcome, "the reply was lost")) } else { Ok(answer) }
    }

    fn read<T>(&self, cluster: &Cluster, get: impl FnOnce(&Objects) -> T) -> T {
        if self.without == Some(Guard::FreshReads) { get(&self.watched.borrow()) } else { get(&cluster.objects) }
    }

    fn outcome(&self) -> VolumeOutcome {
        VolumeOutcome { bytes: None, again_ms: self.falters().then_some(500) }
    }
}

impl VolumeHost for Host {
    fn node(&self) -> &str {
        NODE
    }

    fn hostname(&self) -> String {
        NODE.into()
    }

    fn record(&self, _: &Task, _: Event) {}

    async fn get_claim(&self, _: &str, name: &str) -> Result<Option<PersistentVolumeClaim>> {
        let is_hidden = self.without == Some(Guard::Heir) && name.starts_with("heir");
        self.request(|cluster| self.read(cluster, |objects| objects.claims.get(name).filter(|_| !is_hidden).cloned()))
            .await
    }

    async fn get_pv(&self, name: &str) -> Result<Option<PersistentVolume>> {
        self.request(|cluster| {
            let volume = self.read(cluster, |objects| objects.volumes.get(name).cloned());
            let is_current = volume.as_ref() == cluster.objects.volumes.get(name);
            if is_current && cluster.looks_deletable(name) {
                cluster.doomed.insert(name.into());
            }
            volume
        })
        .await
    }

    async fn create_pv(&self, object: &PersistentVolume) -> Result<()> {
        let mut object = object.clone();
        object.metadata.finalizers.take_if(|_| self.without == Some(Guard::Finalizer));
        self.request(|cluster| cluster.add_volume(object)).await
    }

    async fn set_pv_finalizers(&self, object: &PersistentVolume, finalizers: Vec<String>) -> Result<()> {
        let name = object.metadata.name.as_ref().unwrap();
        self.request(|cluster| {
            if cluster.objects.volumes.get(name).is_some_and(|stored| stored.metadata != object.metadata) {
                return Err(Error::new(ErrorKind::Unavailable, "the object has been modified"));
            }
            cluster.edit_volume(name, |volume| volume.metadata.finalizers = Some(finalizers));
            Ok(())
        })
        .await?
    }

    async fn delete_pv(&self, object: &PersistentVolume) -> Result<()> {
        let name = object.metadata.name.as_ref().unwrap();
        self.request(|cluster| {
            if cluster.objects.volumes.get(name).is_some_and(|stored| stored.metadata.uid == object.metadata.uid) {
                cluster.delete_volume(name);
            }
        })
        .await
    }

    async fn create_volume(&self, request: &VolumeRequest) -> Result<VolumeOutcome> {
        self.request(|cluster| {
            cluster.disks.entry(request.name.clone()).or_default();
            self.outcome()
        })
        .await
    }

    async fn delete_volume(&self, name: &str) -> Result<VolumeOutcome> {
        self.request(|cluster| {
            let outcome = self.outcome();
            if outcome.again_ms.is_none() && cluster.disks.remove(name).is_some() && !cluster.may_go(name) {
                cluster.broken.push(Broken::LostData);
            }
            outcome
        })
        .await
    }

    async fn list_volumes(&self) -> Result<Vec<String>> {
        self.request(|cluster| cluster.disks.keys().cloned().collect()).await
    }
}
