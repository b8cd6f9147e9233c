//! Files that hold credentials, as people save them and as Kubernetes rotates them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use davit_model::Result;
use parking_lot::Mutex;
use reqwest::Certificate;
use tokio::io::AsyncReadExt;

use super::denied;

const MAX_BYTES: u64 = 4 << 20;

/// UTF-8, or what a byte-order mark names.
pub(crate) async fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = async { tokio::fs::File::open(path).await?.take(MAX_BYTES + 1).read_to_end(&mut bytes).await };
    match read.await {
        Ok(length) if length as u64 <= MAX_BYTES => Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned()),
        Ok(_) => Err(denied(format!("the credential file {} is larger than 4 MiB", path.display()))),
        Err(error) => Err(denied(format!("cannot read the credential file {}: {error}", path.display()))),
    }
}

pub(crate) async fn read_authorities(path: &Path) -> Result<Vec<Certificate>> {
    let certificates =
        Certificate::from_pem_bundle(read_text(path).await?.as_bytes()).ok().filter(|all| !all.is_empty());
    certificates.ok_or_else(|| denied(format!("{} holds no PEM certificate", path.display())))
}

/// Changes when a file is written or replaced, also through a symbolic link.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    std::fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// The files that a value was made from.
#[derive(Clone, Default)]
pub(crate) struct Sources(Arc<Mutex<Vec<(PathBuf, Stamp)>>>);

impl Sources {
    /// Call it before reading the file, so that no change is missed.
    pub fn add<'a>(&self, path: &'a Path) -> &'a Path {
        self.0.lock().push((path.to_owned(), stamp(path)));
        path
    }

    fn unchanged(&self) -> bool {
        self.0.lock().iter().all(|(path, then)| stamp(path) == *then)
    }
}

/// A value that is made again when one of its files changes.
pub(crate) struct Reloading<T> {
    loaded: tokio::sync::Mutex<Option<(Sources, Arc<T>)>>,
    stale: AtomicBool,
}

impl<T> Default for Reloading<T> {
    fn default() -> Self {
        Self { loaded: Default::default(), stale: AtomicBool::new(false) }
    }
}

impl<T> Reloading<T> {
    pub async fn get<F: Future<Output = Result<T>>>(&self, load: impl FnOnce(Sources) -> F) -> Result<Arc<T>> {
        let mut loaded = self.loaded.lock().await;
        let stale = self.stale.swap(false, Relaxed);
        loaded.take_if(|(sources, _)| stale || !sources.unchanged());
        if let Some((_, value)) = &*loaded {
            return Ok(value.clone());
        }
        let sources = Sources::default();
        let value = Arc::new(load(sources.clone()).await?);
        *loaded = Some((sources, value.clone()));
        Ok(value)
    }

    pub fn invalidate(&self) {
        self.stale.store(true, Relaxed);
    }
}
