//! Compiled components on disk. An entry is native code, so only a folder that nobody else can write is used.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

const MAX_ENTRIES: usize = 64;
const CHECKSUM_BYTES: usize = 32;
const EXTENSION: &str = "cwasm";

/// A compiled component.
pub(crate) struct Native(Vec<u8>);

impl Native {
    pub fn compile(engine: &Engine, component: &[u8]) -> wasmtime::Result<Self> {
        engine.precompile_component(component).map(Self)
    }

    pub fn of(component: &Component) -> wasmtime::Result<Self> {
        component.serialize().map(Self)
    }

    pub fn load(&self, engine: &Engine) -> wasmtime::Result<Component> {
        // SAFETY: Wasmtime wrote these bytes. If they were cached, only this user can write the folder, and the checksum
        // shows that they are whole.
        #[expect(unsafe_code)]
        unsafe {
            Component::deserialize(engine, &self.0)
        }
    }
}

pub(crate) struct CodeCache {
    folder: PathBuf,
    /// Differs between engines that cannot run each other's code.
    compatibility: u64,
}

impl CodeCache {
    pub fn open(folder: PathBuf, engine: &Engine) -> Option<Self> {
        if let Err(error) = make_private(&folder) {
            tracing::info!(folder = %folder.display(), %error, "compiled providers will not be cached");
            return None;
        }
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Some(Self { folder, compatibility: hasher.finish() })
    }

    fn entry(&self, digest: &str) -> PathBuf {
        self.folder.join(format!("{digest}-{:016x}.{EXTENSION}", self.compatibility))
    }

    /// A damaged entry counts as missing.
    pub fn load(&self, digest: &str) -> Option<Native> {
        let mut entry = fs::read(self.entry(digest)).ok()?;
        let (checksum, code) = entry.split_first_chunk::<CHECKSUM_BYTES>()?;
        if Sha256::digest(code)[..] != checksum[..] {
            return None;
        }
        entry.drain(..CHECKSUM_BYTES);
        Some(Native(entry))
    }

    pub fn store(&self, digest: &str, Native(code): &Native) -> anyhow::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&Sha256::digest(code))?;
        file.write_all(code)?;
        file.persist(self.entry(digest))?;
        Ok(self.forget_oldest()?)
    }

    fn forget_oldest(&self) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?
            .flatten()
            .filter(|entry| entry.path().extension().is_some_and(|extension| extension == EXTENSION))
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        entries.sort();
        entries.iter().rev().skip(MAX_ENTRIES).try_for_each(|(_, path)| fs::remove_file(path))
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::metadata(folder)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write to the folder"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_entry_is_used_until_it_is_damaged() {
        let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::default());
        let cache = CodeCache::open(folder.path().join("cache"), &engine).unwrap();
        cache.store("digest", &Native::compile(&engine, b"\0asm\x0d\0\x01\0").unwrap()).unwrap();
        assert!(cache.load("digest").unwrap().load(&engine).is_ok());
        assert!(cache.load("another").is_none());

        let mut entry = fs::read(cache.entry("digest")).unwrap();
        let middle = entry.len() / 2;
        entry[middle] ^= 1;
        fs::write(cache.entry("digest"), entry).unwrap();
        assert!(cache.load("digest").is_none());
    }

    #[test]
    fn a_folder_that_is_shared_or_cannot_be_made_is_not_used() {
        let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::default());
        fs::write(folder.path().join("file"), "").unwrap();
        assert!(CodeCache::open(folder.path().join("file/cache"), &engine).is_none());
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        assert!(CodeCache::open(folder.path().into(), &engine).is_none());
    }
}
