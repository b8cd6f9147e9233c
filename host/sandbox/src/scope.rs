//! All that one configured component can reach, and the accounts that its calls share.

use std::num::NonZeroU32;
use std::sync::Arc;

use davit_egress::RateLimiter;
use davit_model::{Error, ErrorKind, Pairs, text};
use parking_lot::Mutex;

use crate::access::Access;
use crate::call::Call;
use crate::config::{Context, Limits};
use crate::environment::{self, Environment};
use crate::fault::Fault;
use crate::guest_cache::GuestCache;
use crate::kept_pipes::KeptPipes;
use crate::limits::{CallMemory, MemoryPool, Pacer, ProcessLimits};
use crate::metrics::Meters;

/// What a node has used. It outlives swaps, so that they earn a guest nothing.
#[derive(Default)]
pub(crate) struct Usage {
    pub memory: Arc<MemoryPool>,
    pub cpu: Pacer,
    pub logs: RateLimiter,
    pub events: RateLimiter,
    /// Apart, so that a burst of pods that start well cannot hide one that does not.
    pub warnings: RateLimiter,
    pub changes: RateLimiter,
    pub faults: RateLimiter,
    denials: RateLimiter,
}

pub(crate) struct Scope {
    pub process: Arc<ProcessLimits>,
    pub context: Context,
    pub environment: Box<dyn Environment>,
    pub provider: String,
    pub settings: Pairs,
    pub limits: Limits,
    pub access: Access,
    pub usage: Arc<Usage>,
    pub meters: Meters,
    pub cache: Mutex<GuestCache>,
    pub kept_pipes: Mutex<KeptPipes>,
}

impl Scope {
    /// With no settings and no grants.
    pub fn bare(process: Arc<ProcessLimits>) -> Self {
        Self {
            process,
            context: Context::default(),
            environment: environment::of(&Context::default()),
            provider: "component".into(),
            settings: Pairs::new(),
            limits: Limits::default(),
            access: Access::default(),
            usage: Arc::default(),
            meters: Meters::default(),
            cache: Mutex::default(),
            kept_pipes: Mutex::default(),
        }
    }

    /// A new account, whose memory also counts against the node's and the process's.
    pub fn call_memory(&self) -> CallMemory {
        CallMemory::new(&self.limits, self.usage.memory.clone(), &self.process.budget, self.process.memory.clone())
    }

    /// Whether the node's Lease allows a fenced call to change the backend.
    pub fn may_change(&self) -> bool {
        self.context.pods.as_ref().is_none_or(|pods| pods.may_change())
    }

    /// Whether one more log line or event is within its rate.
    pub fn allows(&self, rate: &RateLimiter, per_minute: NonZeroU32) -> bool {
        !self.environment.limits_rates() || rate.allow(per_minute)
    }

    /// Records a request outside the grant. Each one is logged, so a flood is slowed instead of being dropped.
    pub async fn deny(&self, request: &str, why: &str) -> Error {
        let (request, why) = (text::line(request, 300), text::line(why, 500));
        tracing::warn!(node = self.context.node, provider = self.provider, request, why, "request denied");
        self.meters.denied();
        if self.environment.limits_rates() {
            self.usage.denials.wait(self.limits.logs_per_minute).await;
        }
        Error::new(ErrorKind::Denied, format!("{request} was denied: {why}"))
    }

    /// Records a fault, and words it for the pod or Node that it concerns.
    pub fn blame(&self, call: Call, fault: &Fault) -> Error {
        let (provider, name) = (&self.provider, call.name());
        if *fault == Fault::NotExported {
            return Error::new(ErrorKind::Unsupported, format!("provider {provider} does not support {name}"));
        }
        self.meters.trapped(fault.label());
        if self.usage.faults.allow(self.limits.logs_per_minute) {
            tracing::warn!(node = self.context.node, provider, call = name, %fault, "the provider failed");
        }
        let kind = if call.changes() { ErrorKind::UnknownOutcome } else { ErrorKind::Unavailable };
        Error::new(kind, format!("provider {provider} failed in {name}: {fault}")).with_reason("ProviderFailed")
    }
}
