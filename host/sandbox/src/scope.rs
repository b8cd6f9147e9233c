//! All that one configured component can reach, and the accounts that its calls share.

use std::num::NonZeroU32;
use std::sync::Arc;

use davit_egress::Rate;
use davit_model::{Error, ErrorKind, Pairs, text};
use parking_lot::Mutex;

use crate::access::Access;
use crate::environment::{self, Environment};
use crate::imports::GuestCache;
use crate::limits::{MemoryPool, Pacer};
use crate::metrics::Meters;
use crate::{Context, Limits, Sandbox};

/// What a node has used. It outlives swaps, so that they earn a guest nothing.
#[derive(Default)]
pub(crate) struct Usage {
    pub memory: MemoryPool,
    pub cpu: Pacer,
    pub logs: Rate,
    pub events: Rate,
    pub changes: Rate,
    pub faults: Rate,
    denials: Rate,
}

pub(crate) struct Scope {
    pub sandbox: Sandbox,
    pub context: Context,
    pub environment: Box<dyn Environment>,
    pub provider: String,
    pub settings: Pairs,
    pub limits: Limits,
    pub access: Access,
    pub usage: Arc<Usage>,
    pub meters: Meters,
    pub cache: Mutex<GuestCache>,
}

impl Scope {
    /// With no settings and no grants.
    pub fn bare(sandbox: &Sandbox) -> Self {
        Self {
            sandbox: sandbox.clone(),
            context: Context::default(),
            environment: environment::of(&Context::default()),
            provider: "component".into(),
            settings: Pairs::new(),
            limits: Limits::default(),
            access: Access::default(),
            usage: Arc::default(),
            meters: Meters::default(),
            cache: Mutex::default(),
        }
    }

    /// Whether one more log line or event is within its rate.
    pub fn allows(&self, rate: &Rate, per_minute: NonZeroU32) -> bool {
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
}
