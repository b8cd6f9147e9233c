//! Volumes, and the files in them.

use std::collections::BTreeMap;

use davit_lifecycle::{ObjectKind, PodExt, parse_amount, storage_secret, volume_kind};
use davit_model::{EmptyDir, File, HostPath, OtherVolume, Volume, VolumeSource};
use k8s_openapi::api::core::v1::{self as core, DownwardAPIVolumeFile, KeyToPath};

use super::budget::ByteBudget;
use super::pod_inputs::Inputs;

/// The files of one volume, by path, so that a later source replaces an earlier one's file.
struct Files<'a> {
    by_path: BTreeMap<String, File>,
    default_mode: i32,
    group: Option<u32>,
    budget: &'a ByteBudget,
}

impl Files<'_> {
    fn add(&mut self, path: &str, content: &[u8], mode: Option<i32>, secret: bool) -> Result<&mut File, String> {
        self.budget.charge(path.len() + content.len())?;
        let path = path.split('/').filter(|part| !part.is_empty() && *part != ".").collect::<Vec<_>>().join("/");
        let readable_by_group = if self.group.is_some() { 0o440 } else { 0 };
        let file = File {
            path: path.clone(),
            content: content.to_vec(),
            mode: mode.unwrap_or(self.default_mode).unsigned_abs() | readable_by_group,
            uid: 0,
            gid: self.group.unwrap_or(0),
            secret,
        };
        Ok(self.by_path.entry(path).insert_entry(file).into_mut())
    }
}

pub(super) fn holds_files(volume: &core::Volume) -> bool {
    volume.config_map.is_some()
        || volume.secret.is_some()
        || volume.downward_api.is_some()
        || volume.projected.is_some()
}

impl Inputs {
    /// Each volume, or the kubelet's message for why it cannot be set up.
    pub fn volumes(&self) -> impl Iterator<Item = Result<Volume, String>> {
        self.kept_volumes().map(|volume| {
            let source =
                if holds_files(volume) { self.files(volume).map(VolumeSource::Files) } else { self.storage(volume) };
            // As with the kubelet, a volume that nothing mounts holds nothing back.
            let source = source.or_else(|why| if self.is_mounted(volume) { Err(why) } else { Ok(outline(volume)) });
            let failed = |why| format!("MountVolume.SetUp failed for volume {:?} : {why}", volume.name);
            Ok(Volume { name: volume.name.clone(), source: source.map_err(failed)? })
        })
    }

    /// The volumes without their contents, which needs nothing fetched but their claims.
    pub fn volume_outlines(&self) -> Vec<Volume> {
        self.kept_volumes().map(|volume| Volume { name: volume.name.clone(), source: self.outline(volume) }).collect()
    }

    fn outline(&self, volume: &core::Volume) -> VolumeSource {
        self.fetched.claims.get(&volume.name).map_or_else(|| outline(volume), |bound| bound.source())
    }

    pub(super) fn is_mounted(&self, volume: &core::Volume) -> bool {
        let mounts =
            |spec: &core::Container| spec.volume_mounts.iter().flatten().any(|mount| mount.name == volume.name);
        self.pod.all_containers().any(|(_, spec)| mounts(&spec))
    }

    fn storage(&self, volume: &core::Volume) -> Result<VolumeSource, String> {
        let mut source = self.outline(volume);
        let secret = match storage_secret(volume) {
            Some(name) => self.fetched.object(ObjectKind::Secret, &name, None)?,
            None => self.fetched.claim_secrets.get(&volume.name),
        };
        if let VolumeSource::Other(other) = &mut source
            && let Some(secret) = secret
        {
            for (key, content) in &secret.data {
                self.budget.charge(key.len() + content.len())?;
                other.secret.push((key.clone(), content.clone()));
            }
        }
        Ok(source)
    }

    fn files(&self, volume: &core::Volume) -> Result<Vec<File>, String> {
        let default_mode = (volume.config_map.as_ref().and_then(|map| map.default_mode))
            .or(volume.secret.as_ref().and_then(|secret| secret.default_mode))
            .or(volume.downward_api.as_ref().and_then(|downward| downward.default_mode))
            .or(volume.projected.as_ref().and_then(|projected| projected.default_mode));
        let mut files = Files {
            by_path: BTreeMap::new(),
            default_mode: default_mode.unwrap_or(0o644),
            group: self.fs_group(),
            budget: &self.budget,
        };
        if let Some(map) = &volume.config_map {
            self.add_keys(&mut files, ObjectKind::ConfigMap, &map.name, &map.items, map.optional)?;
        }
        if let Some(secret) = &volume.secret {
            let name = secret.secret_name.as_deref().unwrap_or_default();
            self.add_keys(&mut files, ObjectKind::Secret, name, &secret.items, secret.optional)?;
        }
        if let Some(downward) = &volume.downward_api {
            self.add_fields(&mut files, &downward.items)?;
        }
        for source in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
            self.add_projection(&mut files, &volume.name, source)?;
        }
        Ok(files.by_path.into_values().collect())
    }

    fn add_projection(
        &self,
        files: &mut Files<'_>,
        volume: &str,
        source: &core::VolumeProjection,
    ) -> Result<(), String> {
        if let Some(map) = &source.config_map {
            self.add_keys(files, ObjectKind::ConfigMap, &map.name, &map.items, map.optional)
        } else if let Some(secret) = &source.secret {
            self.add_keys(files, ObjectKind::Secret, &secret.name, &secret.items, secret.optional)
        } else if let Some(downward) = &source.downward_api {
            self.add_fields(files, &downward.items)
        } else if let Some(wanted) = &source.service_account_token {
            let token = self.fetched.tokens.get(&(volume.to_owned(), wanted.path.clone()));
            let token = token.cloned().unwrap_or_else(|| Err("no token was requested".into()))?;
            let user = self.common_user();
            let mode = (user.is_some() || files.group.is_some()).then_some(0o600);
            files.add(&wanted.path, token.as_bytes(), mode, true)?.uid = user.unwrap_or(0);
            Ok(())
        } else if source.cluster_trust_bundle.is_some() || source.pod_certificate.is_some() {
            Err("this node does not support clusterTrustBundle or podCertificate projections".into())
        } else {
            Ok(())
        }
    }

    fn add_keys(
        &self,
        files: &mut Files<'_>,
        kind: ObjectKind,
        name: &str,
        items: &Option<Vec<KeyToPath>>,
        optional: Option<bool>,
    ) -> Result<(), String> {
        let Some(object) = self.fetched.object(kind, name, optional)? else { return Ok(()) };
        let secret = kind == ObjectKind::Secret;
        let items = items.as_deref().unwrap_or_default();
        if items.is_empty() {
            for (key, content) in object.data.iter().chain(&object.binary) {
                files.add(key, content, None, secret)?;
            }
        }
        for item in items {
            match object.data.get(&item.key).or_else(|| object.binary.get(&item.key)) {
                Some(content) => {
                    files.add(&item.path, content, item.mode, secret)?;
                }
                None if optional == Some(true) => {}
                None if secret => return Err(format!("references non-existent secret key: {}", item.key)),
                None => return Err(format!("configmap references non-existent config key: {}", item.key)),
            }
        }
        Ok(())
    }

    fn add_fields(&self, files: &mut Files<'_>, items: &Option<Vec<DownwardAPIVolumeFile>>) -> Result<(), String> {
        for item in items.iter().flatten() {
            let text = match (&item.field_ref, &item.resource_field_ref) {
                (Some(field), _) => self.field(&field.field_path)?,
                (None, Some(resource)) => self.resource("", resource)?,
                (None, None) => String::new(),
            };
            files.add(&item.path, text.as_bytes(), item.mode, false)?;
        }
        Ok(())
    }

    /// The user that every container runs as, who then owns the pod's tokens.
    fn common_user(&self) -> Option<u32> {
        let containers = self.pod.all_containers().filter(|(role, _)| *role != davit_model::Role::Ephemeral);
        let mut users = containers.map(|(_, container)| self.security(&container).run_as_user);
        let first = users.next()??;
        users.all(|user| user == Some(first)).then_some(first)
    }
}

fn outline(volume: &core::Volume) -> VolumeSource {
    if holds_files(volume) {
        VolumeSource::Files(Vec::new())
    } else if let Some(scratch) = &volume.empty_dir {
        let size_limit =
            scratch.size_limit.as_ref().and_then(|size| parse_amount("bytes", &size.0).ok()).filter(|size| *size > 0);
        VolumeSource::EmptyDir(EmptyDir { in_memory: scratch.medium.as_deref() == Some("Memory"), size_limit })
    } else if let Some(host) = &volume.host_path {
        VolumeSource::HostPath(HostPath { path: host.path.clone(), kind: host.type_.clone().unwrap_or_default() })
    } else {
        let (kind, source) = volume_kind(volume);
        VolumeSource::Other(OtherVolume { kind, json: source.to_string(), secret: Vec::new() })
    }
}
