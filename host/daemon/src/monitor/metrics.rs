//! The nodes' own figures for Prometheus. The sandbox adds those of the providers' calls.

use std::fmt;
use std::sync::Arc;

use davit_network::tunnel::TunnelCounts;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::report::{Health, NodeReport, ProcessReport};
use super::state::ProcessState;

type Metric<Of> = (&'static str, &'static str, MetricType, fn(&Of) -> u64);

const PROCESS_METRICS: [Metric<ProcessReport>; 3] = [
    ("davit_config_valid", "Whether the file as it is now serves", Gauge, |report| {
        report.config_error.is_none().into()
    }),
    ("davit_config_reloads", "Edits that were applied", Counter, |report| report.reloads),
    ("davit_config_reloads_refused", "Edits that were refused", Counter, |report| report.reloads_refused),
];

const NODE_METRICS: [Metric<NodeReport>; 10] = [
    ("davit_node_owned", "Whether this replica answers for the node", Gauge, |report| {
        matches!(report.health, Health::Ready | Health::Closed | Health::NotReady).into()
    }),
    ("davit_node_ready", "Whether this replica reports the node Ready", Gauge, |report| {
        matches!(report.health, Health::Ready | Health::Closed).into()
    }),
    ("davit_node_signed_out", "Whether the cluster rejects Davit's own credential", Gauge, |report| {
        (report.health == Health::SignedOut).into()
    }),
    ("davit_node_backend_available", "Whether the backend passes its check", Gauge, |report| {
        report.backend_error.is_none().into()
    }),
    ("davit_node_swap_pending", "Whether a swap is refused or waiting", Gauge, |report| {
        report.swap_error.is_some().into()
    }),
    ("davit_node_panics", "Panics after which a task was started again", Counter, |report| report.panics),
    ("davit_node_pods", "Pods that this replica looks after", Gauge, |report| report.pods),
    ("davit_node_queued_events", "Events waiting to be sent", Gauge, |report| report.queued_events),
    ("davit_node_swaps", "Swaps of the provider or its settings", Counter, |report| report.swaps),
    ("davit_node_swaps_refused", "Swaps that were refused", Counter, |report| report.swaps_refused),
];

const TUNNEL_METRICS: [Metric<TunnelCounts>; 3] = [
    ("davit_tunnel_connected_pods", "Pods whose agents are connected", Gauge, |counts| counts.connected),
    ("davit_tunnel_refused_tokens", "Callers with a wrong or expired token", Counter, |counts| counts.refused),
    ("davit_tunnel_forged_packets", "Packets that were not from their pod's address", Counter, |counts| counts.forged),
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
        for (name, help, kind, read) in PROCESS_METRICS {
            sample(kind, read(&report.process), out.encode_descriptor(name, help, None, kind)?)?;
        }
        for (name, help, kind, read) in NODE_METRICS {
            let mut family = out.encode_descriptor(name, help, None, kind)?;
            for node in &report.nodes {
                let labels = [("node", node.name.clone()), ("provider", escape_label(&node.provider))];
                sample(kind, read(node), family.encode_family(&labels)?)?;
            }
        }
        for (name, help, kind, read) in TUNNEL_METRICS {
            let mut family = out.encode_descriptor(name, help, None, kind)?;
            for (node, counts) in report.nodes.iter().filter_map(|node| Some((node, node.tunnel.as_ref()?))) {
                let labels = [("node", node.name.clone()), ("provider", escape_label(&node.provider))];
                sample(kind, read(counts), family.encode_family(&labels)?)?;
            }
        }
        let mut family = out.encode_descriptor("davit_node_refused_pods", "Pods that are refused", None, Gauge)?;
        for node in &report.nodes {
            for (reason, count) in &node.refused_pods {
                let labels = [("node", &node.name), ("provider", &node.provider), ("reason", reason)];
                sample(Gauge, *count, family.encode_family(&labels.map(|(name, value)| (name, escape_label(value))))?)?;
            }
        }
        let mut family = out.encode_descriptor("davit_node_component", "The component that serves", None, Gauge)?;
        for node in report.nodes.iter().filter(|node| !node.digest.is_empty()) {
            let labels = [
                ("node", &node.name),
                ("provider", &node.provider),
                ("version", &node.version),
                ("sha256", &node.digest),
            ];
            sample(Gauge, 1, family.encode_family(&labels.map(|(name, value)| (name, escape_label(value))))?)?;
        }
        Ok(())
    }
}

/// A guest chooses its name, version and reasons, and the encoder does not escape label values.
fn escape_label(text: &str) -> String {
    text.replace(['\\', '"', '\n'], "_")
}

fn sample(kind: MetricType, value: u64, out: MetricEncoder) -> fmt::Result {
    match kind {
        Counter => ConstCounter::new(value).encode(out),
        _ => ConstGauge::new(value).encode(out),
    }
}
