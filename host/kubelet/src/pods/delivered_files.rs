//! Which files the backend has for each of a pod's volumes, so that only changes are sent.

use std::hash::{DefaultHasher, Hash, Hasher};

use davit_model::{Volume, VolumeSource};

/// By volume, the fingerprint of its files. It is none if creates carried different files, since either may have taken
/// effect.
#[derive(Default)]
pub(super) struct DeliveredFiles(Vec<(String, Option<u64>)>);

impl DeliveredFiles {
    pub fn needs_update(&self, volume: &Volume) -> bool {
        let Some(files) = fingerprint(volume) else { return false };
        !self.0.iter().any(|(name, known)| *name == volume.name && *known == Some(files))
    }

    pub fn sent_in_create(&mut self, volumes: &[Volume]) {
        for volume in volumes {
            let Some(files) = fingerprint(volume) else { continue };
            match self.0.iter_mut().find(|(name, _)| *name == volume.name) {
                Some((_, known)) => *known = known.filter(|known| *known == files),
                None => self.0.push((volume.name.clone(), Some(files))),
            }
        }
    }

    /// For an update that is about to be sent: should it fail, nobody knows what the backend has.
    pub fn forget(&mut self, volumes: &[Volume]) {
        self.0.retain(|(name, _)| volumes.iter().all(|volume| volume.name != *name));
    }

    pub fn updated(&mut self, volumes: &[Volume]) {
        self.forget(volumes);
        self.0.extend(volumes.iter().map(|volume| (volume.name.clone(), fingerprint(volume))));
    }
}

fn fingerprint(volume: &Volume) -> Option<u64> {
    let VolumeSource::Files(files) = &volume.source else { return None };
    let mut hasher = DefaultHasher::new();
    for file in files {
        (&file.path, &file.content, file.mode, file.uid, file.gid).hash(&mut hasher);
    }
    Some(hasher.finish())
}
