//! The kubelet's Prometheus text. It is written by hand because each sample needs its own time.

use std::collections::BTreeMap;

use davit_model::FileSystem;
use http::Response;

use super::sample::{PodSample, Sample, Sampler, Usage};
use crate::node::{self, Node};
use crate::reply::{self, Body};

const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each series is its labels, a space and its value.
fn family(name: &str, kind: &str, help: &str, series: impl IntoIterator<Item = String>) -> String {
    let lines: String = series.into_iter().map(|series| format!("{name}{series}\n")).collect();
    if lines.is_empty() { lines } else { format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}") }
}

/// metrics-server drops a pod or a node that shows a zero, so the least that is reported is 1 µs and 1 byte.
fn usage_families(level: &str, series: &[(String, Usage)]) -> String {
    let line = |labels: &str, value: f64, usage: &Usage| format!("{labels} {value} {}", usage.time / 1_000_000);
    let cpu = series.iter().map(|(labels, usage)| line(labels, usage.cpu_nanoseconds.max(1000) as f64 / 1e9, usage));
    let memory = series.iter().map(|(labels, usage)| line(labels, usage.working_set.max(1) as f64, usage));
    family(&format!("{level}_cpu_usage_seconds_total"), "counter", "CPU time used, in core-seconds", cpu)
        + &family(&format!("{level}_memory_working_set_bytes"), "gauge", "Memory in use, in bytes", memory)
}

/// None stands for a sample that could not be taken.
pub(crate) fn resources(sample: Option<&Sample>) -> Response<Body> {
    let (mut pods, mut containers, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for PodSample { pod, usage, containers: own } in sample.iter().flat_map(|sample| &sample.pods) {
        // The API server allows no character in these names that would need an escape.
        let labels = format!("namespace=\"{}\",pod=\"{}\"", pod.namespace, pod.name);
        pods.push((format!("{{{labels}}}"), *usage));
        for container in own {
            let labels = format!("{{container=\"{}\",{labels}}}", container.name);
            starts.push(format!("{labels} {}", container.started / 1_000_000_000));
            containers.push((labels, container.usage));
        }
    }
    let node = Vec::from_iter(sample.and_then(|sample| sample.node).map(|usage| (String::new(), usage)));
    let failed = [format!(" {}", u8::from(sample.is_none()))];
    let text = [
        usage_families("container", &containers),
        family("container_start_time_seconds", "gauge", "When the container started, in seconds since 1970", starts),
        usage_families("node", &node),
        usage_families("pod", &pods),
        family("resource_scrape_error", "gauge", "1 if the provider could not be asked", failed),
    ];
    reply::typed(PROMETHEUS, reply::whole(text.concat()))
}

/// The file systems of claims, and the size of logs.
async fn storage_families(node: &Node, sampler: &Sampler) -> Option<String> {
    if !node.provider().capabilities.measures_machine() {
        return None;
    }
    let sample = sampler.sample(node).await.ok()?;
    let measured = sampler.files(node, &sample).await;
    // Several pods may share a claim.
    let (mut claims, mut logs) = (BTreeMap::new(), Vec::new());
    for PodSample { pod, containers, .. } in &sample.pods {
        let Some(measured) = measured.pod(&pod.uid) else { continue };
        claims.extend(measured.claims.iter().filter_map(|(volume, claim)| {
            // A pod may call its claim anything, but only one with a proper name can have been mounted.
            let labels = format!("{{namespace=\"{}\",persistentvolumeclaim={claim:?}}}", pod.namespace);
            Some((labels, measured.files.volume(volume)?.file_system?))
        }));
        let labels = format!("namespace=\"{}\",pod=\"{}\",uid=\"{}\"", pod.namespace, pod.name, pod.uid);
        let own = containers.iter().filter_map(|container| measured.files.container(&container.name));
        logs.extend(own.map(|it| format!("{{container=\"{}\",{labels}}} {}", it.name, it.logs.bytes)));
    }
    let volumes = |name: &str, help: &str, figure: fn(&FileSystem) -> Option<u64>| {
        let series = claims.iter().filter_map(|(labels, it)| Some(format!("{labels} {}", figure(it)?)));
        family(&format!("kubelet_volume_stats_{name}"), "gauge", help, series)
    };
    let text = [
        family("kubelet_container_log_filesystem_used_bytes", "gauge", "The size of the container's logs", logs),
        volumes("available_bytes", "Bytes available to the volume", |it| Some(it.available_bytes)),
        volumes("capacity_bytes", "The size of the volume's file system", |it| Some(it.capacity_bytes)),
        volumes("inodes", "Inodes in the volume's file system", |it| it.inodes),
        volumes("inodes_free", "Inodes free in the volume's file system", |it| it.inodes_free),
        volumes("inodes_used", "Inodes used in the volume's file system", |it| it.inodes?.checked_sub(it.inodes_free?)),
        volumes("used_bytes", "Bytes used in the volume's file system", |it| Some(it.used_bytes)),
    ];
    Some(text.concat())
}

pub(crate) async fn counts(node: &Node, sampler: &Sampler) -> Response<Body> {
    let storage = storage_families(node, sampler).await.unwrap_or_default();
    let running: Vec<usize> = node
        .pods
        .all()
        .map(|entry| node::container_statuses(&entry.pod).filter_map(node::running).count())
        .filter(|containers| *containers > 0)
        .collect();
    let containers = format!("{{container_state=\"running\"}} {}", running.iter().sum::<usize>());
    let text = [
        family("kubelet_node_name", "gauge", "The node's name", [format!("{{node=\"{}\"}} 1", node.name)]),
        family("kubelet_running_containers", "gauge", "Containers that are running", [containers]),
        family("kubelet_running_pods", "gauge", "Pods with a running container", [format!(" {}", running.len())]),
        storage,
    ];
    reply::typed(PROMETHEUS, reply::whole(text.concat()))
}
