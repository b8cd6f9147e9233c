//! What each reference stands for now. The registry is asked once for all the nodes that name it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use oci_client::RegistryOperation;
use parking_lot::Mutex;

use super::artifact::{Pulled, component_layer};
use super::cosign::Keys;
use super::registry::{Registry, Trouble};
use super::{Remote, cache, digest};
use crate::provider::MAX_COMPONENT_MIB;

const INTERVAL_VARIABLE: &str = "DAVIT_OCI_POLL_SECONDS";
const DEFAULT_INTERVAL_SECONDS: u32 = 15;

pub struct Tracker {
    cache: Option<PathBuf>,
    interval: Duration,
    tracked: Mutex<HashMap<Remote, Arc<Tracked>>>,
}

#[derive(Default)]
struct Tracked {
    /// Rises when the answer changes.
    changes: AtomicU64,
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    answer: Option<(Instant, Result<Arc<Pulled>, String>)>,
    /// The newest that was pulled, or else what the cache has.
    held: Option<Arc<Pulled>>,
    is_down: bool,
}

impl Tracker {
    pub fn new(cache_dir: Option<PathBuf>) -> Result<Self> {
        let seconds = match std::env::var(INTERVAL_VARIABLE).unwrap_or_default().trim() {
            "" => DEFAULT_INTERVAL_SECONDS,
            text => (text.parse().ok().filter(|seconds| *seconds > 0))
                .with_context(|| format!("{INTERVAL_VARIABLE} must be a whole number above 0, not `{text}`"))?,
        };
        let interval = Duration::from_secs(seconds.into());
        Ok(Self { cache: cache_dir.map(|folder| folder.join("oci")), interval, tracked: Mutex::default() })
    }

    pub async fn current(&self, remote: &Remote) -> Result<Arc<Pulled>> {
        let tracked = self.tracked(remote);
        let mut state = tracked.state.lock().await;
        let answer = match &state.answer {
            Some((asked, answer)) if asked.elapsed() < self.interval / 2 => answer.clone(),
            _ => {
                let answer = Box::pin(self.ask(remote, &mut state)).await;
                let answer = answer.map_err(|error| format!("cannot pull {remote}: {error:#}"));
                let outcome = |answer: &Result<Arc<Pulled>, String>| answer.clone().map(|pulled| pulled.digest());
                if state.answer.as_ref().is_some_and(|(_, before)| outcome(before) != outcome(&answer)) {
                    tracked.changes.fetch_add(1, Ordering::Relaxed);
                }
                state.answer = Some((Instant::now(), answer.clone()));
                answer
            }
        };
        answer.map_err(|reason| anyhow!(reason))
    }

    /// Resolves once the answer differs from what it is at this call; never, without a reference.
    pub fn moved(&self, remote: Option<&Remote>) -> impl Future<Output = ()> {
        let tracked = remote.map(|remote| self.tracked(remote));
        let before = tracked.as_ref().map(|tracked| tracked.changes.load(Ordering::Relaxed));
        async move {
            let Some((remote, tracked)) = remote.zip(tracked) else { return std::future::pending().await };
            while before == Some(tracked.changes.load(Ordering::Relaxed)) {
                tokio::time::sleep(self.interval).await;
                // A failure is a change too, and whoever loads the provider reports it.
                let _ = self.current(remote).await;
            }
        }
    }

    /// Call it once the component has loaded, so that a broken one never displaces a good one.
    pub fn keep(&self, remote: &Remote, pulled: &Pulled) {
        if let Some(Err(error)) = self.cache.as_ref().map(|folder| cache::store(folder, remote, pulled)) {
            tracing::warn!("{remote} cannot be cached, so a start needs its registry: {error:#}");
        }
    }

    fn tracked(&self, remote: &Remote) -> Arc<Tracked> {
        let mut all = self.tracked.lock();
        if !all.contains_key(remote) {
            // Forget the references that nothing follows any more.
            all.retain(|_, tracked| Arc::strong_count(tracked) > 1);
        }
        all.entry(remote.clone()).or_default().clone()
    }

    async fn ask(&self, remote: &Remote, state: &mut State) -> Result<Arc<Pulled>> {
        let keys = remote.key.as_deref().map(Keys::read).transpose()?;
        let held = state.held.clone().or_else(|| cache::load(self.cache.as_ref()?, remote).map(Arc::new));
        let held = held.filter(|held| held.satisfies(keys.as_ref()));
        let pulled = match held {
            Some(held) if remote.reference.digest().is_some() => Ok(held),
            None => pull(remote, keys.as_ref(), None).await,
            Some(held) => match pull(remote, keys.as_ref(), Some(&held)).await {
                Err(error) if Trouble::Down.is(&error) => {
                    if !std::mem::replace(&mut state.is_down, true) {
                        tracing::warn!("using the cached copy of {remote}, {}: {error:#}", held.digest());
                    }
                    return Ok(state.held.insert(held).clone());
                }
                pulled => pulled,
            },
        };
        state.is_down = false;
        Ok(state.held.insert(pulled?).clone())
    }
}

/// Gives `held` back if the reference still stands for it.
pub(super) async fn pull(remote: &Remote, keys: Option<&Keys>, held: Option<&Arc<Pulled>>) -> Result<Arc<Pulled>> {
    let registry = Registry::open(remote, RegistryOperation::Pull).await?;
    if let Some(held) = held
        && registry.digest().await? == held.digest()
    {
        return Ok(held.clone());
    }
    let manifest = registry.manifest().await?;
    let layer = component_layer(&manifest)?;
    let signature = match keys {
        Some(keys) => Some(keys.find_signature(&registry, &digest(manifest.as_bytes())).await?),
        None => None,
    };
    let component = registry.blob(&layer, MAX_COMPONENT_MIB).await?;
    Ok(Arc::new(Pulled { manifest, signature, component }))
}
