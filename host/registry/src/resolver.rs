//! What each reference stands for now. The registry is asked once for all the nodes that name it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use davit_config::{MAX_COMPONENT_MIB, Remote};
use oci_client::RegistryOperation;
use parking_lot::Mutex;

use crate::artifact::{PulledComponent, component_layer};
use crate::cache;
use crate::cosign::Keys;
use crate::digest::digest;
use crate::repository::{RegistryError, Repository};

const INTERVAL_VARIABLE: &str = "DAVIT_OCI_POLL_SECONDS";
const DEFAULT_INTERVAL_SECONDS: u32 = 15;

pub struct Resolver {
    cache: Option<PathBuf>,
    interval: Duration,
    watched: Mutex<HashMap<Remote, Arc<WatchedReference>>>,
}

/// What a reference stands for, or why it cannot be pulled.
type Answer = Result<Arc<PulledComponent>, String>;

#[derive(Default)]
struct WatchedReference {
    /// Rises when the answer changes.
    changes: AtomicU64,
    state: tokio::sync::Mutex<PullState>,
}

#[derive(Default)]
struct PullState {
    answer: Option<(Instant, Answer)>,
    /// The newest that was pulled, or else what the cache has.
    last_good: Option<Arc<PulledComponent>>,
    registry_is_down: bool,
}

impl Resolver {
    pub fn new(cache_dir: Option<PathBuf>) -> Result<Self> {
        let seconds = match std::env::var(INTERVAL_VARIABLE).unwrap_or_default().trim() {
            "" => DEFAULT_INTERVAL_SECONDS,
            text => (text.parse().ok().filter(|seconds| *seconds > 0))
                .with_context(|| format!("{INTERVAL_VARIABLE} must be a whole number above 0, not `{text}`"))?,
        };
        let interval = Duration::from_secs(seconds.into());
        Ok(Self { cache: cache_dir.map(|folder| folder.join("oci")), interval, watched: Mutex::default() })
    }

    pub async fn current(&self, remote: &Remote) -> Result<Arc<PulledComponent>> {
        let watched = self.watched(remote);
        let mut state = watched.state.lock().await;
        if let Some((asked, answer)) = &state.answer
            && asked.elapsed() < self.interval / 2
        {
            return answer.clone().map_err(|reason| anyhow!(reason));
        }

        let answer = Box::pin(self.ask(remote, &mut state)).await;
        let answer = answer.map_err(|error| format!("cannot pull {remote}: {error:#}"));
        let digest_or_error = |answer: &Answer| answer.clone().map(|pulled| pulled.digest());
        if state.answer.as_ref().is_some_and(|(_, before)| digest_or_error(before) != digest_or_error(&answer)) {
            watched.changes.fetch_add(1, Ordering::Relaxed);
        }
        state.answer = Some((Instant::now(), answer.clone()));
        answer.map_err(|reason| anyhow!(reason))
    }

    /// Resolves once the answer differs from what it is at this call; never, without a reference.
    pub fn moved(&self, remote: Option<&Remote>) -> impl Future<Output = ()> {
        let watched = remote.map(|remote| self.watched(remote));
        let before = watched.as_ref().map(|watched| watched.changes.load(Ordering::Relaxed));
        async move {
            let Some((remote, watched)) = remote.zip(watched) else { return std::future::pending().await };
            while before == Some(watched.changes.load(Ordering::Relaxed)) {
                tokio::time::sleep(self.interval).await;
                // A failure is a change too, and whoever loads the provider reports it.
                let _ = self.current(remote).await;
            }
        }
    }

    /// Call it once the component has loaded, so that a broken one never displaces a good one.
    pub fn save_to_cache(&self, remote: &Remote, pulled: &PulledComponent) {
        if let Some(Err(error)) = self.cache.as_ref().map(|folder| cache::store(folder, remote, pulled)) {
            tracing::warn!("{remote} cannot be cached, so a start needs its registry: {error:#}");
        }
    }

    fn watched(&self, remote: &Remote) -> Arc<WatchedReference> {
        let mut all = self.watched.lock();
        if !all.contains_key(remote) {
            // Forget the references that nothing follows any more.
            all.retain(|_, watched| Arc::strong_count(watched) > 1);
        }
        all.entry(remote.clone()).or_default().clone()
    }

    async fn ask(&self, remote: &Remote, state: &mut PullState) -> Result<Arc<PulledComponent>> {
        let keys = remote.key.as_deref().map(Keys::read).transpose()?;
        let last_good = state.last_good.clone().or_else(|| cache::load(self.cache.as_ref()?, remote).map(Arc::new));
        let last_good = last_good.filter(|last_good| last_good.satisfies(keys.as_ref()));
        let pulled = match last_good {
            Some(last_good) if remote.reference.digest().is_some() => Ok(last_good),
            None => pull(remote, keys.as_ref(), None).await,
            Some(last_good) => match pull(remote, keys.as_ref(), Some(&last_good)).await {
                Err(error) if RegistryError::Down.is(&error) => {
                    if !std::mem::replace(&mut state.registry_is_down, true) {
                        tracing::warn!("using the cached copy of {remote}, {}: {error:#}", last_good.digest());
                    }
                    return Ok(state.last_good.insert(last_good).clone());
                }
                pulled => pulled,
            },
        };
        state.registry_is_down = false;
        Ok(state.last_good.insert(pulled?).clone())
    }
}

/// Gives `last_good` back if the reference still stands for it.
pub(crate) async fn pull(
    remote: &Remote,
    keys: Option<&Keys>,
    last_good: Option<&Arc<PulledComponent>>,
) -> Result<Arc<PulledComponent>> {
    let repository = Repository::open(remote, RegistryOperation::Pull).await?;
    if let Some(last_good) = last_good
        && repository.digest().await? == last_good.digest()
    {
        return Ok(last_good.clone());
    }
    let manifest = repository.manifest().await?;
    let layer = component_layer(&manifest)?;
    let signature = match keys {
        Some(keys) => Some(keys.find_signature(&repository, &digest(manifest.as_bytes())).await?),
        None => None,
    };
    let component = repository.blob(&layer, MAX_COMPONENT_MIB).await?;
    Ok(Arc::new(PulledComponent { manifest, signature, component }))
}
