//! The folder of `--results`. A task's own folder is made aside and then renamed, so it is whole or absent.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::attempt::Outcome;

/// Holds the ID of the run whose results these are, and the lock.
const STAMP: &str = ".davit-run";
const UNFINISHED: &str = ".davit-partial-";
const RECORD: &str = "result.json";

#[derive(Serialize, Deserialize)]
struct Stored {
    task: u32,
    job: String,
    #[serde(flatten)]
    outcome: Outcome,
}

pub struct Results {
    folder: PathBuf,
    _lock: File,
}

impl Results {
    pub fn open(folder: &Path, run: &str) -> Result<Self> {
        Self::claim(folder, run).with_context(|| format!("cannot use {} for --results", folder.display()))
    }

    fn claim(folder: &Path, run: &str) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let mut stamp = File::options().read(true).write(true).create(true).truncate(false).open(folder.join(STAMP))?;
        // Some network file systems have no locks, which is no reason to refuse them.
        let is_busy = matches!(stamp.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!is_busy, "another `davit submit` is writing there; leave out --results to look at its progress");
        let mut owner = String::new();
        stamp.read_to_string(&mut owner)?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            ensure!(
                owner == run || name.parse::<u32>().is_err(),
                "it already has {name}, which is not from this run; choose another folder"
            );
            if name.starts_with(UNFINISHED) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        if owner != run {
            stamp.set_len(0)?;
            stamp.rewind()?;
            stamp.write_all(run.as_bytes())?;
            stamp.sync_all()?;
        }
        Ok(Self { folder: folder.into(), _lock: stamp })
    }

    /// The task's result from this Job, if it is here already.
    pub fn stored(&self, task: u32, job: &str) -> Option<Outcome> {
        let bytes = fs::read(self.folder.join(task.to_string()).join(RECORD)).ok()?;
        serde_json::from_slice::<Stored>(&bytes).ok().filter(|stored| stored.job == job).map(|stored| stored.outcome)
    }

    /// A place that is removed when dropped, with an empty folder for [`Self::commit`].
    pub fn draft(&self) -> io::Result<Draft> {
        let draft = Draft(tempfile::Builder::new().prefix(UNFINISHED).tempdir_in(&self.folder)?);
        fs::create_dir(draft.result())?;
        Ok(draft)
    }

    pub fn commit(&self, draft: Draft, task: u32, job: &str, outcome: &Outcome) -> io::Result<()> {
        let write = |name, text: String| {
            let mut file = File::create(draft.result().join(name))?;
            file.write_all(text.as_bytes())?;
            file.sync_all()
        };
        write("exit-code", format!("{}\n", outcome.status()))?;
        write(RECORD, serde_json::to_string(&Stored { task, job: job.into(), outcome: outcome.clone() })? + "\n")?;
        let place = self.folder.join(task.to_string());
        if place.exists() {
            // From an earlier round.
            fs::rename(&place, draft.scratch("replaced"))?;
        }
        fs::rename(draft.result(), place)?;
        // The cluster's copy may be deleted next.
        File::open(&self.folder)?.sync_all()
    }
}

pub struct Draft(TempDir);

impl Draft {
    pub fn result(&self) -> PathBuf {
        self.scratch("result")
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}
