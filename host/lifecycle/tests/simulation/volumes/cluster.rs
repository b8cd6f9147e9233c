//! Claims, PersistentVolumes and the data in a backend, and what Kubernetes and people do to them.

use std::collections::{BTreeMap, BTreeSet};

use davit_lifecycle::provisioning::{Classes, PROVISIONER};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, from_value, json};

pub const NODE: &str = "node";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    /// A volume was deleted although it was retained, or a claim had it.
    LostData,
    /// A pod found other contents than the last that were written.
    WrongContents,
    NeverBound,
    NeverDeleted,
    /// A volume with policy `Delete` outlived its PersistentVolume.
    LeftBehind,
    UnreportedOrphan,
    FalseOrphan,
}

/// What a watch can show.
#[derive(Clone, Default)]
pub struct Objects {
    pub claims: BTreeMap<String, PersistentVolumeClaim>,
    pub volumes: BTreeMap<String, PersistentVolume>,
}

#[derive(Default)]
pub struct Cluster {
    pub objects: Objects,
    /// The contents of the backend's volumes. A new one holds 0.
    pub disks: BTreeMap<String, u32>,
    /// What was last written to each volume.
    written: BTreeMap<String, u32>,
    /// Volumes that Davit has seen Released with policy `Delete`, which it is too late to rescue.
    pub doomed: BTreeSet<String>,
    pub broken: Vec<Broken>,
    version: u32,
}

pub fn classes() -> Classes {
    let class = |policy: &str| {
        let class =
            json!({"provisioner": PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer", "reclaimPolicy": policy});
        (policy.to_owned(), from_value(class).unwrap())
    };
    ["Delete", "Retain"].map(class).into()
}

pub fn claim(name: &str, uid: &str, class: &str) -> Value {
    let annotations = json!({"volume.kubernetes.io/selected-node": NODE});
    json!({
        "metadata": {"namespace": "ns", "name": name, "uid": uid, "annotations": annotations},
        "spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    })
}

fn spec(volume: &PersistentVolume) -> &PersistentVolumeSpec {
    volume.spec.as_ref().unwrap()
}

fn phase(volume: &PersistentVolume) -> &str {
    volume.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

fn bound_to(claim: &PersistentVolumeClaim) -> Option<&String> {
    claim.spec.as_ref()?.volume_name.as_ref()
}

impl Cluster {
    fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }

    pub fn add_claim(&mut self, name: &str, class: &str) {
        let object = from_value(claim(name, &self.next_version(), class)).unwrap();
        self.objects.claims.entry(name.into()).or_insert(object);
    }

    pub fn add_volume(&mut self, mut volume: PersistentVolume) {
        volume.metadata.uid = Some(self.next_version());
        volume.metadata.resource_version = Some(self.next_version());
        self.objects.volumes.entry(volume.metadata.name.clone().unwrap()).or_insert(volume);
    }

    /// A volume that is being deleted goes once it has no finalizer and is not bound, as its protection has it.
    pub fn edit_volume(&mut self, name: &str, edit: impl FnOnce(&mut PersistentVolume)) {
        let version = self.next_version();
        let Some(volume) = self.objects.volumes.get_mut(name) else { return };
        edit(volume);
        volume.metadata.resource_version = Some(version);
        let is_held = volume.metadata.finalizers.iter().flatten().next().is_some() || phase(volume) == "Bound";
        if volume.metadata.deletion_timestamp.is_some() && !is_held {
            if spec(volume).persistent_volume_reclaim_policy.as_deref() == Some("Delete")
                && self.disks.contains_key(name)
            {
                self.broken.push(Broken::LeftBehind);
            }
            self.objects.volumes.remove(name);
        }
    }

    pub fn delete_volume(&mut self, name: &str) {
        self.edit_volume(name, |volume| volume.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH)));
    }

    /// The name of the living claim that the volume is promised to.
    fn claimant(&self, volume: &PersistentVolume) -> Option<String> {
        let reference = spec(volume).claim_ref.as_ref()?;
        let claim = self.objects.claims.get(reference.name.as_ref()?)?;
        let is_free = bound_to(claim).is_none_or(|bound| Some(bound) == volume.metadata.name.as_ref());
        claim.metadata.name.clone().filter(|_| claim.metadata.uid == reference.uid && is_free)
    }

    pub fn looks_deletable(&self, name: &str) -> bool {
        self.objects.volumes.get(name).is_some_and(|volume| {
            phase(volume) == "Released" && spec(volume).persistent_volume_reclaim_policy.as_deref() == Some("Delete")
        })
    }

    pub fn may_go(&self, name: &str) -> bool {
        let is_unclaimed = |volume: &PersistentVolume| self.claimant(volume).is_none();
        self.doomed.contains(name) && self.objects.volumes.get(name).is_some_and(is_unclaimed)
    }

    /// One pass of Kubernetes' controller over a volume.
    pub fn control(&mut self, name: &str) {
        let Some(volume) = self.objects.volumes.get(name) else { return };
        let claimant = self.claimant(volume);
        let next = if claimant.is_some() { "Bound" } else { "Released" };
        if phase(volume) != next {
            self.edit_volume(name, |volume| volume.status.get_or_insert_default().phase = Some(next.into()));
        }
        if let Some(claim) = claimant.and_then(|claim| self.objects.claims.get_mut(&claim)) {
            claim.spec.get_or_insert_default().volume_name = Some(name.into());
        }
    }

    pub fn set_policy(&mut self, name: &str, policy: &str) {
        let is_let_go = |volume: &PersistentVolume| volume.metadata.finalizers.as_ref().is_some_and(Vec::is_empty);
        if !self.doomed.contains(name) && !self.objects.volumes.get(name).is_some_and(is_let_go) {
            let policy = Some(policy.into());
            self.edit_volume(name, |volume| {
                volume.spec.get_or_insert_default().persistent_volume_reclaim_policy = policy
            });
        }
    }

    /// An administrator promises a Released volume to a new claim.
    pub fn give_away(&mut self, name: &str) {
        let is_free = |volume: &PersistentVolume| phase(volume) == "Released" && self.claimant(volume).is_none();
        if self.doomed.contains(name) || !self.objects.volumes.get(name).is_some_and(is_free) {
            return;
        }
        let heir = format!("heir-{}", self.next_version());
        self.add_claim(&heir, "none");
        let uid = self.objects.claims[&heir].metadata.uid.clone();
        let reference = from_value(json!({"namespace": "ns", "name": heir, "uid": uid})).unwrap();
        self.edit_volume(name, |volume| volume.spec.get_or_insert_default().claim_ref = Some(reference));
    }

    /// A pod reads its claim's volume and writes to it. One whose volume has vanished does not start.
    pub fn use_claim(&mut self, name: &str) {
        let Some(volume) = self.objects.claims.get(name).and_then(bound_to) else { return };
        let Some(contents) = self.disks.get_mut(volume) else { return };
        if *contents != self.written.get(volume).copied().unwrap_or_default() {
            self.broken.push(Broken::WrongContents);
        }
        *contents += 1;
        self.written.insert(volume.clone(), *contents);
    }

    /// Someone removes a volume that holds data, behind Davit's back.
    pub fn lose_disk(&mut self, name: &str) {
        if self.written.contains_key(name) {
            self.disks.remove(name);
        }
    }

    /// For when the faults are over, and all have had time to act.
    pub fn judge(&mut self, reported: &[String]) {
        let Objects { claims, volumes } = &self.objects;
        let has_class = |claim: &&PersistentVolumeClaim| !claim.metadata.name.as_ref().unwrap().starts_with("heir");
        let is_stuck =
            |volume: &PersistentVolume| volume.metadata.deletion_timestamp.is_some() && phase(volume) != "Bound";
        let found = [
            (claims.values().filter(has_class).any(|claim| bound_to(claim).is_none()), Broken::NeverBound),
            (volumes.iter().any(|(name, volume)| self.looks_deletable(name) || is_stuck(volume)), Broken::NeverDeleted),
            (
                self.disks.keys().any(|name| !volumes.contains_key(name) && !reported.contains(name)),
                Broken::UnreportedOrphan,
            ),
        ];
        self.broken.extend(found.into_iter().filter_map(|(is_broken, what)| is_broken.then_some(what)));
    }
}
