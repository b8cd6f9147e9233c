//! A node's provider, and swapping it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use davit_model::{PodEntry, ProviderInfo, Result, WorkloadId};
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::call::{Call, Fault};
use crate::generation::Generation;
use crate::{Component, Context, ProviderConfig, Sandbox};

/// How many running pods a new component must show that it can find.
const SAMPLE: usize = 8;
/// After this long without an answer, the old component counts as broken.
const OLD_PATIENCE: Duration = Duration::from_secs(5);

/// Implements [`davit_model::Backend`] and [`davit_model::NodeGroups`] with whichever component serves at the moment.
pub struct Provider {
    serving: RwLock<Arc<Generation>>,
    pub(crate) info: watch::Sender<Arc<ProviderInfo>>,
    swapping: tokio::sync::Mutex<()>,
}

impl Provider {
    /// Checks settings and grants, and reaches no backend.
    pub async fn new(
        sandbox: &Sandbox,
        component: Arc<Component>,
        config: ProviderConfig,
        context: Context,
    ) -> anyhow::Result<Arc<Self>> {
        let generation = Generation::new(sandbox, component, config, context, None).await?;
        generation.scope.meters.announce();
        let info = watch::Sender::new(generation.info.clone());
        Ok(Arc::new(Self { serving: RwLock::new(generation), info, swapping: Default::default() }))
    }

    pub fn current(&self) -> Arc<ProviderInfo> {
        self.info.borrow().clone()
    }

    pub(crate) fn generation(&self) -> Arc<Generation> {
        self.serving.read().clone()
    }

    /// Changes the component, its configuration or both. After an error the old one goes on serving.
    pub async fn swap(&self, component: Arc<Component>, config: ProviderConfig) -> anyhow::Result<()> {
        let _one_at_a_time = self.swapping.lock().await;
        let old = self.generation();
        if old.component.digest() == component.digest() && old.config == config {
            return Ok(());
        }
        let candidate = async {
            let new =
                Generation::new(&old.scope.sandbox, component, config, old.scope.context.clone(), Some(&old)).await?;
            try_out(&new, &old).await?;
            anyhow::Ok(new)
        };
        let new = candidate.await.inspect_err(|_| old.scope.meters.swapped("refused"))?;
        new.scope.meters.announce();
        new.scope.meters.swapped("ok");
        *self.serving.write() = new.clone();
        self.info.send_if_modified(|info| std::mem::replace(info, new.info.clone()) != new.info);
        old.retired.cancel();
        Ok(())
    }

    /// Runs `work` when it is the call's turn, on the generation that serves then.
    pub(crate) async fn serve<T, F>(&self, call: Call, work: impl FnOnce(Arc<Generation>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Result<T>, Fault>>,
    {
        loop {
            let generation = self.generation();
            let _place = match call.lane() {
                Some(lane) => match generation.admit(lane).await {
                    Some(place) => Some(place?),
                    None => continue,
                },
                None => None,
            };
            return generation.conclude(call, Box::pin(work(generation.clone())).await);
        }
    }
}

/// The new component is excused what the old one cannot do either: then the backend is down, or the old one is broken.
async fn try_out(new: &Generation, old: &Generation) -> anyhow::Result<()> {
    let name = &new.scope.provider;
    let Some(pods) = &new.scope.context.pods else {
        let keeps_groups = new.info.capabilities.node_groups || !old.info.capabilities.node_groups;
        ensure!(keeps_groups, "provider {name} does not export `node-groups`");
        return try_check(new, old).await;
    };
    try_check(new, old).await?;

    let is_running = |entry: &PodEntry| {
        let phase = entry.pod.status.as_ref().and_then(|status| status.phase.as_deref());
        phase == Some("Running") && entry.pod.metadata.deletion_timestamp.is_none()
    };
    let mut suspects: Vec<_> = pods.all().filter(is_running).filter_map(|entry| entry.workload).take(SAMPLE).collect();
    // Twice, since a workload may come or go between two looks.
    for _ in 0..2 {
        let seen = match found(new, &suspects).await {
            Err(Fault::Timeout(_)) => Vec::new(),
            Err(fault) => bail!("provider {name} failed to observe the node's pods: {fault}"),
            Ok(seen) => seen,
        };
        suspects.retain(|id| !seen.contains(id));
        suspects = tokio::time::timeout(OLD_PATIENCE, found(old, &suspects))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
    }
    if let Some(WorkloadId { namespace, name: pod, .. }) = suspects.first() {
        bail!(
            "provider {name} cannot find the workload of the running pod {namespace}/{pod}, which would be lost; \
             check its settings, or drain the node first"
        );
    }
    Ok(())
}

async fn try_check(new: &Generation, old: &Generation) -> anyhow::Result<()> {
    let (excusable, problem) = match new.check().await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(mut error)) => {
            crate::validate::error(&mut error);
            (!error.is_permanent(), error.message)
        }
        Err(fault) => (matches!(fault, Fault::Timeout(_)), fault.to_string()),
    };
    let old_passes = async { matches!(tokio::time::timeout(OLD_PATIENCE, old.check()).await, Ok(Ok(Ok(_)))) };
    ensure!(excusable && !old_passes.await, "provider {} failed its check: {problem}", new.scope.provider);
    Ok(())
}

async fn found(generation: &Generation, ids: &[WorkloadId]) -> Result<Vec<WorkloadId>, Fault> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let answers = generation.observe(ids).await?.unwrap_or_default();
    Ok(ids.iter().zip(answers).filter(|(_, answer)| matches!(answer, Ok(Some(_)))).map(|(id, _)| id.clone()).collect())
}
