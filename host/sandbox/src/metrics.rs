//! Prometheus series by node and provider.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use davit_model::{Error, ErrorKind};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::call::Call;

type Labels = ([(&'static str, String); 2], Vec<(&'static str, &'static str)>);

#[derive(Clone)]
pub(crate) struct Metrics {
    calls: Family<Labels, Counter>,
    latency: Family<Labels, Histogram>,
    cpu: Family<Labels, Counter<f64, AtomicU64>>,
    traps: Family<Labels, Counter>,
    denials: Family<Labels, Counter>,
    throttled: Family<Labels, Counter>,
    dropped: Family<Labels, Counter>,
    swaps: Family<Labels, Counter>,
    queued: Family<Labels, Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            calls: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
            cpu: Family::default(),
            traps: Family::default(),
            denials: Family::default(),
            throttled: Family::default(),
            dropped: Family::default(),
            swaps: Family::default(),
            queued: Family::default(),
        }
    }
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("davit_provider");
        registry.register("calls", "Calls, by result", self.calls.clone());
        registry.register("call_duration_seconds", "How long calls ran", self.latency.clone());
        registry.register("cpu_seconds", "CPU time of finished calls", self.cpu.clone());
        registry.register("traps", "Calls that trapped, broke a limit or answered nonsense", self.traps.clone());
        registry.register("denials", "Requests outside the grant", self.denials.clone());
        registry.register("throttled", "Requests held back by a budget or the backend", self.throttled.clone());
        registry.register("dropped", "Log lines and events past their rate", self.dropped.clone());
        registry.register("swaps", "Swaps, by result", self.swaps.clone());
        registry.register("queue_depth", "Calls that wait for their turn", self.queued.clone());
    }

    pub fn of(&self, node: &str, provider: &str) -> Meters {
        Meters { metrics: self.clone(), owner: [("node", node.into()), ("provider", provider.into())] }
    }
}

/// One provider's series. The default belongs to no registry.
#[derive(Default)]
pub(crate) struct Meters {
    metrics: Metrics,
    owner: [(&'static str, String); 2],
}

/// Counts towards the queue depth until it is dropped.
pub(crate) struct Queued(Gauge);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Meters {
    fn labels(&self, more: &[(&'static str, &'static str)]) -> Labels {
        (self.owner.clone(), more.to_vec())
    }

    /// Makes the series that alerts watch exist before anything goes wrong.
    pub fn announce(&self) {
        self.metrics.denials.get_or_create_owned(&self.labels(&[]));
        self.metrics.queued.get_or_create_owned(&self.labels(&[]));
        self.metrics.traps.get_or_create_owned(&self.labels(&[("cause", "trap")]));
        self.metrics.throttled.get_or_create_owned(&self.labels(&[("by", "budget")]));
    }

    pub fn answered(&self, call: Call, error: Option<&Error>) {
        let result = error.map_or("ok", |error| match error.kind {
            ErrorKind::Invalid => "invalid",
            ErrorKind::Unsupported => "unsupported",
            ErrorKind::NoCapacity => "no-capacity",
            ErrorKind::Throttled => "throttled",
            ErrorKind::Unavailable => "unavailable",
            ErrorKind::Denied => "denied",
            ErrorKind::UnknownOutcome => "unknown-outcome",
        });
        self.metrics.calls.get_or_create(&self.labels(&[("call", call.name()), ("result", result)])).inc();
    }

    pub fn finished(&self, call: Call, elapsed: Duration, cpu: Duration) {
        if !call.is_stream() {
            self.metrics.latency.get_or_create(&self.labels(&[("call", call.name())])).observe(elapsed.as_secs_f64());
        }
        self.metrics.cpu.get_or_create(&self.labels(&[])).inc_by(cpu.as_secs_f64());
    }

    pub fn trapped(&self, cause: &'static str) {
        self.metrics.traps.get_or_create(&self.labels(&[("cause", cause)])).inc();
    }

    pub fn denied(&self) {
        self.metrics.denials.get_or_create(&self.labels(&[])).inc();
    }

    pub fn throttled(&self, by: &'static str) {
        self.metrics.throttled.get_or_create(&self.labels(&[("by", by)])).inc();
    }

    pub fn dropped(&self, kind: &'static str) {
        self.metrics.dropped.get_or_create(&self.labels(&[("kind", kind)])).inc();
    }

    pub fn swapped(&self, result: &'static str) {
        self.metrics.swaps.get_or_create(&self.labels(&[("result", result)])).inc();
    }

    pub fn queued(&self) -> Queued {
        let depth = self.metrics.queued.get_or_create_owned(&self.labels(&[]));
        depth.inc();
        Queued(depth)
    }
}
