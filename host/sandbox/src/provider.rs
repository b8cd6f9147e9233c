//! A node's provider, and swapping it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use davit_model::{ProviderInfo, Result};
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::call::Call;
use crate::fault::Fault;
use crate::generation::Generation;
use crate::swap_trial;
use crate::{Component, Context, ProviderConfig, Sandbox};

/// How long a swap waits for the creates that are under way, when it may lead to another backend.
const CREATES_TIMEOUT: Duration = Duration::from_secs(10);

/// Implements [`davit_backend::Backend`] and [`davit_model::NodeGroups`] with whichever component serves at the moment.
pub struct Provider {
    serving: RwLock<Arc<Generation>>,
    pub(crate) info: watch::Sender<Arc<ProviderInfo>>,
    creates: watch::Sender<Creates>,
}

/// The calls to `workloads.create`, which may make a workload that a swap's trial has not seen.
#[derive(Debug, Clone, Copy, Default)]
struct Creates {
    under_way: usize,
    succeeded: u64,
}

/// Counts a create as under way until it is dropped.
struct CreateUnderWay<'a> {
    creates: &'a watch::Sender<Creates>,
    succeeded: bool,
}

impl<'a> CreateUnderWay<'a> {
    fn begin(creates: &'a watch::Sender<Creates>) -> Self {
        creates.send_modify(|creates| creates.under_way += 1);
        Self { creates, succeeded: false }
    }
}

impl Drop for CreateUnderWay<'_> {
    fn drop(&mut self) {
        self.creates.send_modify(|creates| {
            creates.under_way -= 1;
            creates.succeeded += u64::from(self.succeeded);
        });
    }
}

/// A swap that has passed its trial, and has changed nothing yet.
pub struct PreparedSwap {
    provider: Arc<Provider>,
    old: Arc<Generation>,
    new: Arc<Generation>,
    /// Set if the trial could not show that the backend stays the same, so that any new workload would be lost.
    no_new_workloads: Option<NoNewWorkloads>,
}

struct NoNewWorkloads {
    creates_succeeded: u64,
    /// A create that hangs on a broken backend must not keep the operator from mending the settings.
    old_backend_works: bool,
}

impl PreparedSwap {
    /// False if the trial is out of date, because of another swap or a new workload. Prepare it again.
    pub fn is_still_safe(&self) -> bool {
        let creates = *self.provider.creates.borrow();
        let has_new_workloads = self.no_new_workloads.as_ref().is_some_and(|since| {
            creates.succeeded != since.creates_succeeded || (since.old_backend_works && creates.under_way > 0)
        });
        !has_new_workloads && Arc::ptr_eq(&self.provider.generation(), &self.old)
    }

    /// Switches at once. Calls under way finish on the old generation.
    pub fn commit(self) {
        let Self { provider, new, .. } = self;
        new.scope.meters.announce();
        new.scope.meters.swapped("ok");
        let mut serving = provider.serving.write();
        let old = std::mem::replace(&mut *serving, new.clone());
        // Even an equal description is news: the settings may have changed what the provider accepts.
        provider.info.send_replace(new.info.clone());
        old.retired.cancel();
    }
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
        Ok(Arc::new(Self { serving: RwLock::new(generation), info, creates: Default::default() }))
    }

    pub fn current(&self) -> Arc<ProviderInfo> {
        self.info.borrow().clone()
    }

    /// The pod networks that the last `check` asked for and was not granted.
    pub fn missing_pod_networks(&self) -> Vec<ipnet::IpNet> {
        self.generation().missing_pod_networks.lock().clone()
    }

    pub(crate) fn generation(&self) -> Arc<Generation> {
        self.serving.read().clone()
    }

    /// Tries another component, configuration or both, and changes nothing. None if they serve already.
    pub async fn prepare_swap(
        self: &Arc<Self>,
        component: Arc<Component>,
        config: ProviderConfig,
    ) -> anyhow::Result<Option<PreparedSwap>> {
        let old = self.generation();
        if old.component.digest() == component.digest() && old.config == config {
            return Ok(None);
        }
        let prepare = async {
            let context = old.scope.context.clone();
            let new = Generation::new(&old.sandbox, component, config, context, Some(&old)).await?;
            let no_new_workloads = self.try_out(&new, &old).await?;
            anyhow::Ok(PreparedSwap { provider: self.clone(), old: old.clone(), new, no_new_workloads })
        };
        prepare.await.map(Some).inspect_err(|_| old.scope.meters.swapped("refused"))
    }

    async fn try_out(&self, new: &Generation, old: &Generation) -> anyhow::Result<Option<NoNewWorkloads>> {
        let Some(pods) = &new.scope.context.pods else {
            let keeps_groups = new.info.capabilities.node_groups || !old.info.capabilities.node_groups;
            ensure!(keeps_groups, "provider {} does not export `node-groups`", new.scope.provider);
            return swap_trial::try_check(new, old).await.map(|()| None);
        };
        swap_trial::try_check(new, old).await?;
        swap_trial::try_pod_networks(new, old).await?;

        let may_move = new.scope.provider != old.scope.provider
            || new.config.settings != old.config.settings
            || new.config.grants.endpoints != old.config.grants.endpoints;
        if may_move {
            swap_trial::try_volumes(new, old).await?;
        }
        if may_move && !swap_trial::sample_of(&**pods).iter().any(|workload| workload.has_started) {
            // What these make belongs in the sample. `is_still_safe` notices any that outlast the wait.
            let mut creates = self.creates.subscribe();
            let _ = timeout(CREATES_TIMEOUT, creates.wait_for(|creates| creates.under_way == 0)).await;
        }
        let creates_succeeded = self.creates.borrow().succeeded;
        let mut sample = swap_trial::sample_of(&**pods);
        if sample.is_empty() && !pods.is_complete() {
            sample = swap_trial::sample_from_backend(new, old, may_move).await?;
        }
        let evidence = swap_trial::try_workloads(new, old, sample).await?;
        let condition = NoNewWorkloads { creates_succeeded, old_backend_works: evidence.old_answers };
        Ok((may_move && !evidence.same_backend).then_some(condition))
    }

    /// Runs `work` when it is the call's turn, on the generation that serves then.
    pub(crate) async fn serve<T, F>(&self, call: Call, work: impl FnOnce(Arc<Generation>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Result<T>, Fault>>,
    {
        let mut create = (call == Call::Create).then(|| CreateUnderWay::begin(&self.creates));
        loop {
            let generation = self.generation();
            let (turn, _place) = match call.lane() {
                Some(lane) => match generation.admit(call, lane).await {
                    Some(admitted) => admitted.map(|(turn, place)| (turn, Some(place)))?,
                    None => continue,
                },
                None => Default::default(),
            };
            let answer = generation.conclude(call, turn.run(Box::pin(work(generation.clone()))).await);
            if let Some(create) = &mut create {
                create.succeeded = answer.is_ok();
            }
            return answer;
        }
    }
}
