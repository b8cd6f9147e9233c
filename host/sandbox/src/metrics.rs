//! Prometheus series by node and provider. They last as long as that provider serves that node.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use davit_model::{Error, ErrorKind};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Owner = [(&'static str, String); 2];
type Labels = Vec<(&'static str, &'static str)>;
type Samples = Vec<(Labels, Box<dyn EncodeMetric>)>;

/// Each family's name and help, and how to read one provider's part of it.
type Described = (&'static str, &'static str, fn(&Series) -> Samples);

/// One provider's part of a family, by the labels that follow its owner's.
#[derive(Debug)]
struct Family<M> {
    members: Mutex<BTreeMap<Labels, M>>,
    new_member: fn() -> M,
}

impl<M: Default> Default for Family<M> {
    fn default() -> Self {
        Self { members: Mutex::default(), new_member: M::default }
    }
}

impl<M: EncodeMetric + Clone + 'static> Family<M> {
    fn get(&self, labels: &[(&'static str, &'static str)]) -> M {
        self.members.lock().entry(labels.to_vec()).or_insert_with(self.new_member).clone()
    }

    fn samples(&self) -> Samples {
        let members = self.members.lock();
        members.iter().map(|(labels, member)| (labels.clone(), Box::new(member.clone()) as _)).collect()
    }
}

const FAMILIES: [Described; 9] = [
    ("calls", "Calls, by result", |series| series.calls.samples()),
    ("call_duration_seconds", "How long calls ran", |series| series.latency.samples()),
    ("cpu_seconds", "CPU time of finished calls", |series| series.cpu.samples()),
    ("traps", "Calls that trapped, broke a limit or answered nonsense", |series| series.traps.samples()),
    ("denials", "Requests outside the grant", |series| series.denials.samples()),
    ("throttled", "Requests held back by a budget or the backend", |series| series.throttled.samples()),
    ("dropped", "Log lines and events past their rate", |series| series.dropped.samples()),
    ("swaps", "Swaps, by result", |series| series.swaps.samples()),
    ("queue_depth", "Calls that wait for their turn", |series| series.queued.samples()),
];

/// The series of one provider on one node.
#[derive(Debug)]
struct Series {
    calls: Family<Counter>,
    latency: Family<Histogram>,
    cpu: Family<Counter<f64, AtomicU64>>,
    traps: Family<Counter>,
    denials: Family<Counter>,
    throttled: Family<Counter>,
    dropped: Family<Counter>,
    swaps: Family<Counter>,
    queued: Family<Gauge>,
}

impl Default for Series {
    fn default() -> Self {
        Self {
            calls: Family::default(),
            latency: Family {
                members: Mutex::default(),
                new_member: || Histogram::new(exponential_buckets(0.001, 4.0, 9)),
            },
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

/// Finds every provider's series, and keeps none of them alive.
#[derive(Debug, Clone, Default)]
pub(crate) struct Metrics(Arc<Mutex<BTreeMap<Owner, Weak<Series>>>>);

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.sub_registry_with_prefix("davit_provider").register_collector(Box::new(self.clone()));
    }

    /// A swap to a provider of the same name goes on with the same series.
    pub fn of(&self, node: &str, provider: &str) -> Meters {
        let owner = [("node", node.into()), ("provider", provider.into())];
        let mut all = self.0.lock();
        all.retain(|_, series| series.strong_count() > 0);
        let series = all.get(&owner).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(owner, Arc::downgrade(&series));
        Meters { series }
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let all = self.0.lock().clone();
        let alive: Vec<_> = all.iter().filter_map(|(owner, series)| Some((owner, series.upgrade()?))).collect();
        for (name, help, samples_of) in FAMILIES {
            let parts: Vec<_> = alive.iter().map(|(owner, series)| (*owner, samples_of(series))).collect();
            let Some((_, first)) = parts.iter().find_map(|(_, samples)| samples.first()) else { continue };
            let mut family = out.encode_descriptor(name, help, None, first.metric_type())?;
            for (owner, samples) in parts {
                for (labels, metric) in samples {
                    metric.encode(family.encode_family(&(owner.clone(), labels))?)?;
                }
            }
        }
        Ok(())
    }
}

/// Records into one provider's series. The default belongs to no registry.
#[derive(Default)]
pub(crate) struct Meters {
    series: Arc<Series>,
}

/// Counts towards the queue depth until it is dropped.
pub(crate) struct Queued(Gauge);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Meters {
    /// Makes the series that alerts watch exist before anything goes wrong.
    pub fn announce(&self) {
        self.series.denials.get(&[]);
        self.series.queued.get(&[]);
        self.series.traps.get(&[("cause", "trap")]);
        self.series.throttled.get(&[("by", "budget")]);
    }

    pub fn answered(&self, call: &'static str, error: Option<&Error>) {
        let result = error.map_or("ok", |error| match error.kind {
            ErrorKind::Invalid => "invalid",
            ErrorKind::Unsupported => "unsupported",
            ErrorKind::NoCapacity => "no-capacity",
            ErrorKind::Throttled => "throttled",
            ErrorKind::Unavailable => "unavailable",
            ErrorKind::Denied => "denied",
            ErrorKind::UnknownOutcome => "unknown-outcome",
        });
        self.series.calls.get(&[("call", call), ("result", result)]).inc();
    }

    pub fn timed(&self, call: &'static str, elapsed: Duration) {
        self.series.latency.get(&[("call", call)]).observe(elapsed.as_secs_f64());
    }

    pub fn used_cpu(&self, cpu: Duration) {
        self.series.cpu.get(&[]).inc_by(cpu.as_secs_f64());
    }

    pub fn trapped(&self, cause: &'static str) {
        self.series.traps.get(&[("cause", cause)]).inc();
    }

    pub fn denied(&self) {
        self.series.denials.get(&[]).inc();
    }

    pub fn throttled(&self, by: &'static str) {
        self.series.throttled.get(&[("by", by)]).inc();
    }

    pub fn dropped(&self, kind: &'static str) {
        self.series.dropped.get(&[("kind", kind)]).inc();
    }

    pub fn swapped(&self, result: &'static str) {
        self.series.swaps.get(&[("result", result)]).inc();
    }

    pub fn queued(&self) -> Queued {
        let depth = self.series.queued.get(&[]);
        depth.inc();
        Queued(depth)
    }
}
