//! Swaps a provider when its file changes or its tag moves, and when the configuration names another.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use davit_config::ProviderSpec;
use davit_config::text::describe;
use davit_files::Watch;
use davit_registry::Loader;
use davit_sandbox::{PreparedSwap, Provider};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use crate::panics::catch_panic;
use crate::retry::Retry;

/// The pause before a trial is repeated because the node's workloads changed during it.
pub const REPEAT_TRIAL_AFTER: Duration = Duration::from_millis(200);

pub enum SwapOutcome {
    Swapped,
    /// What the operator wants serves already.
    UpToDate,
    /// The old provider serves on. Told once for each change of the component, and when the reason changes.
    Refused(String),
}

/// Dropping it ends the following, not the provider.
pub struct ProviderFollower {
    shared: Arc<Shared>,
    wanted: watch::Sender<ProviderSpec>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    loader: Arc<Loader>,
    provider: Arc<Provider>,
    on_outcome: Box<dyn Fn(SwapOutcome) + Send + Sync>,
    span: Span,
}

impl ProviderFollower {
    /// `provider` must have come from `loader.open(spec)`. Swaps and refusals are logged in the current span.
    pub fn start(
        loader: Arc<Loader>,
        provider: Arc<Provider>,
        spec: ProviderSpec,
        on_outcome: impl Fn(SwapOutcome) + Send + Sync + 'static,
    ) -> Self {
        let (wanted, changes) = watch::channel(spec);
        let shared = Arc::new(Shared { loader, provider, on_outcome: Box::new(on_outcome), span: Span::current() });
        let task = tokio::spawn(shared.clone().follow(changes).in_current_span());
        Self { shared, wanted, _task: AbortOnDropHandle::new(task) }
    }

    /// Tries a swap to `spec`, and changes nothing. None if that serves already.
    pub async fn prepare(&self, spec: &ProviderSpec) -> Result<Option<PreparedSwap>> {
        self.shared.prepare(spec).instrument(self.shared.span.clone()).await
    }

    /// Makes the swap that was prepared for `spec`, and follows `spec` from here on.
    pub fn switch(&self, spec: ProviderSpec, swap: Option<PreparedSwap>) {
        // In this order, so that the task gives up a swap to the earlier spec before it can undo this one.
        self.wanted.send_replace(spec);
        self.shared.commit(swap);
    }

    /// Tries at once a swap that was refused.
    pub fn retry_now(&self) {
        self.wanted.send_modify(|_| {});
    }
}

impl Shared {
    async fn follow(self: Arc<Self>, mut wanted: watch::Receiver<ProviderSpec>) {
        loop {
            let spec = wanted.borrow_and_update().clone();
            let mut file = Watch::new(spec.source.path().map(Into::into));
            let tag_moved = self.loader.resolver.moved(spec.source.remote());
            let swap_and_rest = async {
                self.swap_until_done(&spec).await;
                std::future::pending().await
            };
            // A newer change cancels the attempt, so a component that hangs cannot hold up its replacement.
            tokio::select! {
                biased;
                changed = wanted.changed() => if changed.is_err() { return },
                () = file.changed() => {}
                () = tag_moved => {}
                () = swap_and_rest => {}
            }
        }
    }

    /// Tries again after a refusal, which may have come from a backend that was away.
    async fn swap_until_done(&self, spec: &ProviderSpec) {
        let mut retry = Retry::for_change();
        loop {
            match self.prepare(spec).await {
                Ok(Some(swap)) if !swap.is_still_safe() => tokio::time::sleep(REPEAT_TRIAL_AFTER).await,
                Ok(swap) => return self.commit(swap),
                Err(error) => {
                    let reason = describe(&error);
                    if retry.is_new_reason(&reason) {
                        tracing::error!("provider swap refused, and the old one keeps serving: {reason}");
                        (self.on_outcome)(SwapOutcome::Refused(reason));
                    }
                    retry.wait().await;
                }
            }
        }
    }

    async fn prepare(&self, spec: &ProviderSpec) -> Result<Option<PreparedSwap>> {
        let prepare = async {
            let (component, config) = self.loader.load(spec).await?;
            self.provider.prepare_swap(component, config).await
        };
        catch_panic(Box::pin(prepare)).await
    }

    fn commit(&self, swap: Option<PreparedSwap>) {
        let Some(swap) = swap else { return (self.on_outcome)(SwapOutcome::UpToDate) };
        swap.commit();
        let serving = self.provider.current();
        let (provider, version) = (&serving.description.name, &serving.description.version);
        self.span.in_scope(|| tracing::info!(provider, version, sha256 = serving.digest, "provider swapped"));
        (self.on_outcome)(SwapOutcome::Swapped);
    }
}
