//! Usage, from the remote kubelets where the credential may ask them, and otherwise from the metrics API.

use std::collections::{BTreeMap, BTreeSet};

use davit_sdk::http::Request;
use davit_sdk::*;
use serde::Deserialize;
use serde_json::Value;

use crate::Kubernetes;
use crate::api::{API, ApiRequest, NODES, Remote};
use crate::marks::{self, Marks};
use crate::remote_pod::{Metadata, RemotePod};
use crate::workloads::pods_by_name;

const KUBELETS_REFUSED: &str = "kubelets-refused";
const REMEMBER_MS: u32 = 10 * 60 * 1000;

/// By remote pod name.
type Usage = BTreeMap<String, Vec<ContainerUsage>>;

impl Stats for Kubernetes {
    fn read(ids: Vec<WorkloadId>) -> Result<Vec<Vec<ContainerUsage>>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let remote = Remote::connect()?;
        let wanted: Vec<_> = ids.iter().map(Marks::of).collect();
        let mut pods = pods_by_name(&remote, &wanted)?;
        pods.retain(|_, pod| pod.statuses().any(|status| status.state.running.is_some()));
        let mut usage = match from_kubelets(&remote, &pods) {
            Some(usage) => usage,
            None => from_metrics(&remote, &pods)?,
        };
        let running = |marks: &Marks| {
            let mut containers = usage.remove(&marks.name).unwrap_or_default();
            let runs = |name: &str| pods.get(&marks.name)?.container(name)?.state.running.as_ref();
            containers.retain(|usage| {
                !pods.get(&marks.name).is_some_and(|pod| pod.is_added(&usage.name)) && runs(&usage.name).is_some()
            });
            containers
        };
        Ok(wanted.iter().map(running).collect())
    }
}

#[derive(Deserialize)]
struct Summary {
    pods: Vec<PodSummary>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSummary {
    pod_ref: Metadata,
    containers: Option<Vec<Value>>,
}

/// None if the kubelets may not be asked.
fn from_kubelets(remote: &Remote, pods: &BTreeMap<String, RemotePod>) -> Option<Usage> {
    if !remote.config.read_nodes || cache::is_marked(KUBELETS_REFUSED) {
        return None;
    }
    let mut usage = Usage::new();
    for node in pods.values().map(|pod| &pod.spec.node_name).collect::<BTreeSet<_>>() {
        let request = Request::get(NODES, "/api/v1/nodes").segment(node).path("/proxy/stats/summary");
        match request.query("only_cpu_and_memory", true).fetch::<Summary>() {
            Ok(summary) => {
                let ours = |pod: &PodSummary| {
                    pods.get(&pod.pod_ref.name).is_some_and(|ours| ours.metadata.uid == pod.pod_ref.uid)
                };
                for pod in summary.pods.into_iter().filter(ours) {
                    usage.insert(pod.pod_ref.name, pod.containers.iter().flatten().filter_map(summarised).collect());
                }
            }
            Err(error) if error.kind == ErrorKind::Denied => {
                cache::mark(KUBELETS_REFUSED, REMEMBER_MS);
                return None;
            }
            // One silent node must not hide the rest.
            Err(error) => host::debug(format!("no statistics from remote node {node}: {}", error.message)),
        }
    }
    Some(usage)
}

fn summarised(container: &Value) -> Option<ContainerUsage> {
    let (cpu, memory) = (&container["cpu"], &container["memory"]);
    Some(ContainerUsage {
        name: container["name"].as_str()?.into(),
        time: time::parse(cpu["time"].as_str()?)?,
        cpu_nanoseconds: cpu["usageCoreNanoSeconds"].as_u64()?,
        working_set_bytes: memory["workingSetBytes"].as_u64()?,
        memory_bytes: memory["usageBytes"].as_u64(),
        rss_bytes: memory["rssBytes"].as_u64(),
    })
}

#[derive(Deserialize)]
struct PodMetrics {
    metadata: Metadata,
    timestamp: Option<String>,
    containers: Option<Vec<Value>>,
}

fn from_metrics(remote: &Remote, pods: &BTreeMap<String, RemotePod>) -> Result<Usage> {
    if pods.is_empty() {
        return Ok(Usage::new());
    }
    let request = Request::get(API, "/apis/metrics.k8s.io/v1beta1/namespaces").segment(&remote.namespace).path("/pods");
    let samples = request.query("labelSelector", marks::owned()).all::<PodMetrics>().map_err(|error| {
        error.context("statistics need either get on nodes/proxy, or metrics-server and list on pods.metrics.k8s.io")
    })?;
    let usage = |sample: PodMetrics| {
        let (pod, time) = (pods.get(&sample.metadata.name)?, time::parse(&sample.timestamp?)?);
        Some((
            sample.metadata.name,
            sample.containers.iter().flatten().filter_map(|container| sampled(pod, time, container)).collect(),
        ))
    };
    Ok(samples.into_iter().filter_map(usage).collect())
}

/// The metrics API gives a rate where the host wants a total, so the total is summed from call to call.
fn sampled(pod: &RemotePod, time: Timestamp, container: &Value) -> Option<ContainerUsage> {
    let status = pod.container(container["name"].as_str()?)?;
    let started = time::parse(status.state.running.as_ref()?.started_at.as_deref()?)?;
    let cores = davit_quantity::parse_scaled(container["usage"]["cpu"].as_str()?, 9)? as f64 / 1e9;
    let key = format!("cpu/{}", status.container_id);
    let before = cache::get::<(Timestamp, u64)>(&key);
    let (since, total) = before.unwrap_or((started, 0));
    let total = total.saturating_add((time.saturating_sub(since) as f64 * cores).round() as u64);
    cache::set(&key, &(time.max(since), total), REMEMBER_MS);
    Some(ContainerUsage {
        name: status.name.clone(),
        time,
        cpu_nanoseconds: total,
        working_set_bytes: davit_quantity::parse_amount("memory", container["usage"]["memory"].as_str()?)?,
        ..ContainerUsage::default()
    })
}
