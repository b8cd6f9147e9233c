//! A value that is made again when one of its files changes.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;

use crate::stamp::Stamp;

/// A load can fail for reasons that no stamp shows, such as a lack of file descriptors.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// The files that a value was made from.
#[derive(Default)]
pub struct Sources(Vec<(PathBuf, Stamp)>);

impl Sources {
    /// Call it before reading the file, so that no change is missed. The file need not exist.
    pub fn add<'a>(&mut self, path: &'a Path) -> &'a Path {
        self.0.push((path.to_owned(), Stamp::of(path)));
        path
    }

    fn changed(&self) -> bool {
        self.0.iter().any(|(path, then)| Stamp::of(path) != *then)
    }
}

type Load<T> = Box<dyn Fn(&mut Sources) -> Result<T> + Send + Sync>;

/// While its files are unusable, as between the writes of a certificate and its key, the last good value stays.
pub struct Reloading<T> {
    /// What the value is, for the log.
    name: String,
    load: Load<T>,
    loaded: Mutex<Option<Loaded<T>>>,
}

struct Loaded<T> {
    value: T,
    sources: Sources,
    /// When to load again even if no file has changed.
    due: Option<Instant>,
    /// Why the value is older than its files.
    problem: Option<String>,
}

impl<T: Clone> Reloading<T> {
    /// Reads nothing yet. `load` adds each file that it reads to the sources.
    pub fn new(name: impl Into<String>, load: impl Fn(&mut Sources) -> Result<T> + Send + Sync + 'static) -> Self {
        Self { name: name.into(), load: Box::new(load), loaded: Mutex::new(None) }
    }

    /// Fails only while the files have never been usable.
    pub fn current(&self) -> Result<T> {
        let mut state = self.loaded.lock();
        let earlier_problem = state.as_ref().and_then(|loaded| loaded.problem.clone());
        let loaded = self.refresh(&mut state)?;
        if let Some(problem) = loaded.problem.as_ref().filter(|_| loaded.problem != earlier_problem) {
            tracing::warn!("keeping the earlier {}: {problem}", self.name);
        }
        Ok(loaded.value.clone())
    }

    /// Like `current`, but an earlier value never serves in place of unusable files.
    pub fn latest(&self) -> Result<T> {
        let mut state = self.loaded.lock();
        let loaded = self.refresh(&mut state)?;
        match &loaded.problem {
            Some(problem) => bail!("{problem}"),
            None => Ok(loaded.value.clone()),
        }
    }

    /// Why the files as they are now could not be used, if an earlier value serves in their place.
    pub fn problem(&self) -> Option<String> {
        self.loaded.lock().as_ref()?.problem.clone()
    }

    /// Makes the next use read the files again.
    pub fn invalidate(&self) {
        if let Some(loaded) = self.loaded.lock().as_mut() {
            loaded.due = Some(Instant::now());
        }
    }

    fn refresh<'a>(&self, state: &'a mut Option<Loaded<T>>) -> Result<&'a Loaded<T>> {
        let mut sources = Sources::default();
        let Some(loaded) = state else {
            let value = (self.load)(&mut sources)?;
            return Ok(state.insert(Loaded { value, sources, due: None, problem: None }));
        };
        if loaded.due.is_some_and(|due| due <= Instant::now()) || loaded.sources.changed() {
            match (self.load)(&mut sources) {
                Ok(value) => {
                    tracing::info!("reloaded {}", self.name);
                    *loaded = Loaded { value, sources, due: None, problem: None };
                }
                Err(error) => {
                    loaded.sources = sources;
                    loaded.due = Some(Instant::now() + RETRY_AFTER);
                    loaded.problem = Some(format!("{error:#}"));
                }
            }
        }
        Ok(loaded)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_value_follows_its_file_and_outlasts_a_bad_version() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("number");
        let read = path.clone();
        let number =
            Reloading::new("number", move |sources| Ok(crate::read_text(sources.add(&read), 1)?.parse::<u32>()?));
        assert!(number.current().is_err());

        for (text, value, has_problem) in [("1", 1, false), ("22", 22, false), ("bad", 22, true), ("4444", 4444, false)]
        {
            fs::write(&path, text).unwrap();
            assert_eq!((number.current().unwrap(), number.problem().is_some()), (value, has_problem));
            assert_eq!(number.latest().is_err(), has_problem);
        }
    }
}
