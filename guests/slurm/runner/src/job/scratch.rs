//! The job's private folders on a compute node: one on its disk, and one in its memory.
//!
//! The job and its tasks on that node each hold a shared lock on them. The last to leave removes them, and the next job
//! removes those of one that was killed.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use davit_slurm_protocol::spec::Runtime;
use rustix::process::getuid;

use crate::files;
use crate::folder::PodFolder;

/// A younger folder may not be locked yet.
const YOUNGEST_ABANDONED: Duration = Duration::from_secs(60);

pub struct Scratch {
    disk: PathBuf,
    memory: PathBuf,
    locks: [File; 2],
}

impl Scratch {
    pub fn claim(runtime: &Runtime, pod: &PodFolder) -> Result<Self> {
        // The node's name is there in case the folder is shared after all, where locks do not reach other nodes.
        let node = files::hashed(&rustix::system::uname().nodename().to_string_lossy());
        let prefix = format!("davit-{}-{}-", getuid().as_raw(), &node[..6]);
        let name = format!("{prefix}{}", &files::hashed(&pod.dir.to_string_lossy())[..16]);
        let on_disk =
            if runtime.scratch_dir.is_empty() { std::env::temp_dir() } else { runtime.scratch_dir.clone().into() };
        let [disk, memory] = [on_disk.as_path(), Path::new("/dev/shm")].map(|parent| {
            sweep(parent, &prefix);
            parent.join(&name)
        });
        Ok(Self { locks: [hold(&disk)?, hold(&memory)?], disk, memory })
    }

    /// `task` is 0 for a container that has none.
    pub fn container_dir(&self, container: &str, task: u32) -> PathBuf {
        self.disk.join(format!("{container}.{task}"))
    }

    pub fn empty_dir(&self, volume: &str, in_memory: bool) -> PathBuf {
        if in_memory { &self.memory } else { &self.disk }.join("volumes").join(volume)
    }

    pub fn shared_memory(&self) -> PathBuf {
        self.memory.join("shm")
    }

    /// Its path is short, as a socket's must be.
    pub fn socket(&self, purpose: &str) -> PathBuf {
        self.memory.join(format!("{}.sock", &files::hashed(purpose)[..16]))
    }

    pub fn release(&self) {
        for (dir, lock) in [&self.disk, &self.memory].into_iter().zip(&self.locks) {
            if lock.unlock().is_err() || lock.try_lock().is_ok() {
                let _ = files::remove_tree(dir);
            }
        }
    }
}

fn is_own(dir: &Path) -> bool {
    dir.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == getuid().as_raw() && it.mode() & 0o077 == 0)
}

fn hold(dir: &Path) -> Result<File> {
    files::make_private_dir(dir).context("check setting `scratch-dir`")?;
    ensure!(is_own(dir), "{} belongs to someone else", dir.display());
    let lock = File::open(dir)?;
    // Where there are no locks, no sweep can take one either.
    let _ = lock.lock_shared();
    Ok(lock)
}

fn sweep(parent: &Path, prefix: &str) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for dir in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).map(|entry| entry.path())
    {
        if is_own(&dir)
            && files::age(&dir).is_some_and(|age| age > YOUNGEST_ABANDONED)
            && let Ok(lock) = File::open(&dir)
            && lock.try_lock().is_ok()
        {
            let _ = files::remove_tree(&dir);
        }
    }
}
