//! Keeps a provider in step with its file or tag, and with the operator's configuration.

use std::sync::Arc;

use anyhow::Result;
use davit_config::ProviderSpec;
use davit_files::Watch;
use davit_registry::Loader;
use davit_sandbox::{Provider, ProviderConfig};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::retry::Retry;

pub enum Swap {
    /// What the operator wants now serves.
    Done { changed: bool },
    /// The old one serves on. Told once for each change of file or configuration, and when the reason changes.
    Refused(String),
}

/// Dropping it ends the following, not the provider.
pub struct ProviderFollower {
    wanted: watch::Sender<ProviderSpec>,
    _follower: AbortOnDropHandle<()>,
}

impl ProviderFollower {
    /// `provider` must have come from `loader.open(spec)`. Swaps and refusals are logged in the current span.
    pub fn start(
        loader: Arc<Loader>,
        provider: Arc<Provider>,
        spec: ProviderSpec,
        tell: impl Fn(Swap) + Send + Sync + 'static,
    ) -> Self {
        let (wanted, changes) = watch::channel(spec);
        let follower = Follower { loader, provider, applied: None, tell };
        Self { wanted, _follower: AbortOnDropHandle::new(tokio::spawn(follower.run(changes).in_current_span())) }
    }

    /// Swaps in the background, if this differs from what serves.
    pub fn set(&self, spec: ProviderSpec) {
        self.wanted.send_replace(spec);
    }
}

struct Follower<Tell> {
    loader: Arc<Loader>,
    provider: Arc<Provider>,
    applied: Option<ProviderConfig>,
    tell: Tell,
}

impl<Tell: Fn(Swap)> Follower<Tell> {
    async fn run(mut self, mut wanted: watch::Receiver<ProviderSpec>) {
        loop {
            let spec = wanted.borrow_and_update().clone();
            let mut file = Watch::new(spec.source.path().map(Into::into));
            let loader = self.loader.clone();
            let moved = loader.resolver.moved(spec.source.remote());
            // A newer wish cancels the attempt, so a component that hangs cannot hold up its replacement.
            tokio::select! {
                () = self.pursue(&spec) => {}
                () = file.changed() => {}
                () = moved => {}
                changed = wanted.changed() => if changed.is_err() { return },
            }
        }
    }

    /// Never returns. It tries again after a refusal, which may have come from a backend that was down.
    async fn pursue(&mut self, spec: &ProviderSpec) {
        let mut retry = Retry::default();
        while let Err(error) = Box::pin(self.swap(spec)).await {
            let reason = format!("{error:#}");
            if retry.is_news(&reason) {
                tracing::error!("provider swap refused, and the old one keeps serving: {reason}");
                (self.tell)(Swap::Refused(reason));
            }
            retry.wait().await;
        }
        std::future::pending().await
    }

    async fn swap(&mut self, spec: &ProviderSpec) -> Result<()> {
        let (component, config) = self.loader.load(spec).await?;
        let is_new = component.digest() != self.provider.current().digest;
        self.provider.swap(component, config.clone()).await?;
        let changed = self.applied.replace(config.clone()).is_some_and(|before| before != config) || is_new;
        if changed {
            let now = self.provider.current();
            let (provider, version) = (&now.description.name, &now.description.version);
            tracing::info!(provider, version, sha256 = now.digest, "provider swapped");
        }
        (self.tell)(Swap::Done { changed });
        Ok(())
    }
}
