use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::CertifiedKey;

use crate::pem;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// A value made from files, which are read again when it is used. Comparing contents needs no watcher, and sees a
/// mounted Secret's symlink swap too. While the files are unusable, the last good value stays.
pub struct Reloaded<T> {
    paths: Vec<PathBuf>,
    parse: fn(&[Vec<u8>]) -> Result<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    checked: Instant,
    /// None while a file cannot be read.
    contents: Option<Vec<Vec<u8>>>,
    value: T,
}

impl Reloaded<Arc<CertifiedKey>> {
    pub fn certified_key(cert: &Path, key: &Path) -> Result<Self> {
        Self::new(vec![cert.into(), key.into()], |files| pem::certified_key(&files[0], &files[1]))
    }
}

impl Reloaded<Arc<dyn ClientCertVerifier>> {
    pub fn client_verifier(authorities: &Path) -> Result<Self> {
        Self::new(vec![authorities.into()], |files| pem::client_verifier(pem::certificates(&files[0])?))
    }
}

impl<T: Clone> Reloaded<T> {
    fn new(paths: Vec<PathBuf>, parse: fn(&[Vec<u8>]) -> Result<T>) -> Result<Self> {
        let contents = read(&paths)?;
        let value = parse(&contents).with_context(|| format!("cannot use {}", names(&paths)))?;
        Ok(Self { paths, parse, state: Mutex::new(State { checked: Instant::now(), contents: Some(contents), value }) })
    }

    pub fn current(&self) -> T {
        let mut state = self.state.lock();
        if state.checked.elapsed() >= CHECK_EVERY {
            state.checked = Instant::now();
            let contents = read(&self.paths);
            if contents.as_ref().ok() != state.contents.as_ref() {
                state.contents = contents.as_ref().ok().cloned();
                match contents.and_then(|contents| (self.parse)(&contents)) {
                    Ok(value) => {
                        tracing::info!("reloaded {}", names(&self.paths));
                        state.value = value;
                    }
                    Err(error) => tracing::warn!("keeping the earlier {}: {error:#}", names(&self.paths)),
                }
            }
        }
        state.value.clone()
    }
}

fn read(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    paths.iter().map(|path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))).collect()
}

fn names(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" and ")
}
