//! The nodes' own figures for Prometheus. The sandbox adds those of the providers' calls.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::report::{Health, NodeReport, ProcessReport};
use super::state::ProcessState;

type Figure<Of> = (&'static str, &'static str, MetricType, fn(&Of) -> u64);

const OF_PROCESS: [Figure<ProcessReport>; 3] = [
    ("davit_config_valid", "Whether the file as it is now serves", Gauge, |of| of.config_error.is_none().into()),
    ("davit_config_reloads", "Edits that were applied", Counter, |of| of.reloads),
    ("davit_config_reloads_refused", "Edits that were refused", Counter, |of| of.reloads_refused),
];

const OF_NODE: [Figure<NodeReport>; 6] = [
    ("davit_node_owned", "Whether this replica answers for the node", Gauge, |of| {
        (of.health != Health::Standby).into()
    }),
    ("davit_node_ready", "Whether this replica reports the node Ready", Gauge, |of| {
        (of.health == Health::Ready).into()
    }),
    ("davit_node_pods", "Pods that this replica looks after", Gauge, |of| of.pods),
    ("davit_node_queued_events", "Events waiting to be sent", Gauge, |of| of.queued_events),
    ("davit_node_swaps", "Swaps of the provider or its settings", Counter, |of| of.swaps),
    ("davit_node_swaps_refused", "Swaps that were refused", Counter, |of| of.swaps_refused),
];

pub struct StateCollector(pub Arc<ProcessState>);

impl fmt::Debug for StateCollector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("StateCollector")
    }
}

impl Collector for StateCollector {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let report = self.0.report();
        for (name, help, kind, read) in OF_PROCESS {
            sample(kind, read(&report.process), out.encode_descriptor(name, help, None, kind)?)?;
        }
        for (name, help, kind, read) in OF_NODE {
            let mut family = out.encode_descriptor(name, help, None, kind)?;
            for node in &report.nodes {
                let labels = [("node", node.name.clone()), ("provider", plain(&node.provider))];
                sample(kind, read(node), family.encode_family(&labels)?)?;
            }
        }
        let mut family = out.encode_descriptor("davit_node_component", "The component that serves", None, Gauge)?;
        for node in &report.nodes {
            let labels = [
                ("node", &node.name),
                ("provider", &node.provider),
                ("version", &node.version),
                ("sha256", &node.digest),
            ];
            sample(Gauge, 1, family.encode_family(&labels.map(|(name, value)| (name, plain(value))))?)?;
        }
        Ok(())
    }
}

/// A guest chooses its name and version, and the encoder does not escape label values.
fn plain(text: &str) -> String {
    text.replace(['\\', '"', '\n'], "_")
}

fn sample(kind: MetricType, value: u64, out: MetricEncoder) -> fmt::Result {
    match kind {
        Counter => ConstCounter::new(value).encode(out),
        _ => ConstGauge::new(value).encode(out),
    }
}
