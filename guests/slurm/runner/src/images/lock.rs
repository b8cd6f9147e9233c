//! A lock on a shared file system, where `flock` is often turned off. It only saves work: what it guards must be safe
//! if two hold it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use crate::files;

const RENEWAL: Duration = Duration::from_secs(5);
/// A lock that has not been renewed for this long belongs to a process that was killed.
const STALE: Duration = Duration::from_secs(60);

pub struct Lock {
    path: PathBuf,
    _renewing: mpsc::Sender<()>,
}

impl Lock {
    pub fn is_held(path: &Path) -> bool {
        files::age(path).is_some_and(|age| age < STALE)
    }

    pub fn take(path: &Path) -> Result<Option<Self>> {
        if files::age(path).is_some_and(|age| age >= STALE) {
            files::found(fs::remove_file(path))?;
        }
        let file = match File::create_new(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            created => created.with_context(|| format!("cannot write {}", path.display()))?,
        };
        let (renewing, released) = mpsc::channel();
        thread::spawn(move || {
            while released.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                let _ = file.set_modified(SystemTime::now());
            }
        });
        Ok(Some(Self { path: path.into(), _renewing: renewing }))
    }

    pub fn wait(path: &Path) -> Result<Self> {
        let mut pause = Duration::from_millis(100);
        loop {
            if let Some(lock) = Self::take(path)? {
                return Ok(lock);
            }
            thread::sleep(pause);
            pause = RENEWAL.min(pause * 2);
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_passes_on_when_it_is_dropped_or_its_holder_has_died() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lock");
        let first = Lock::take(&path).unwrap();
        assert!(first.is_some() && Lock::take(&path).unwrap().is_none());
        drop(first);
        assert!(!Lock::is_held(&path));
        File::create(&path).unwrap().set_modified(SystemTime::now() - STALE).unwrap();
        assert!(Lock::take(&path).unwrap().is_some());
    }
}
