//! The kubelet's summary and its Prometheus text. The text is written by hand because each sample needs its own time.

use davit_model::{DiskUsage, InterfaceUsage, Timestamp};
use http::Response;
use serde_json::{Value, json};

use super::sample::{PodSample, Sample, Usage};
use crate::node::{self, Node};
use crate::reply::{self, Body, Reply};
use crate::route::Query;
use crate::time;

const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

fn text_time(time: Timestamp) -> String {
    format!("{:.0}", time::calendar(time))
}

fn with_usage(mut object: Value, usage: Option<&Usage>) -> Value {
    if let Some(usage) = usage {
        let time = text_time(usage.time);
        object["cpu"] =
            json!({"time": time, "usageNanoCores": usage.nanocores, "usageCoreNanoSeconds": usage.cpu_nanoseconds});
        object["memory"] = json!({"time": time, "workingSetBytes": usage.working_set});
        for (name, bytes) in [("usageBytes", usage.memory), ("rssBytes", usage.rss)] {
            if let Some(bytes) = bytes {
                object["memory"][name] = bytes.into();
            }
        }
    }
    object
}

fn interface(usage: &InterfaceUsage) -> Value {
    let mut object = json!({"name": usage.name, "rxBytes": usage.rx_bytes, "txBytes": usage.tx_bytes});
    for (name, count) in [("rxErrors", usage.rx_errors), ("txErrors", usage.tx_errors)] {
        if let Some(count) = count {
            object[name] = count.into();
        }
    }
    object
}

/// The main interface's figures, and then each one's.
fn network(interfaces: &[InterfaceUsage]) -> Option<Value> {
    let main = interfaces.first()?;
    let mut object = interface(main);
    object["time"] = text_time(main.time).into();
    object["interfaces"] = interfaces.iter().map(interface).collect();
    Some(object)
}

fn file_system(disk: &DiskUsage) -> Value {
    json!({
        "time": text_time(disk.time),
        "availableBytes": disk.available_bytes,
        "capacityBytes": disk.capacity_bytes,
        "usedBytes": disk.used_bytes,
    })
}

pub(crate) async fn summary(node: &Node, sample: &Sample, query: &Query) -> Reply {
    let is_brief = query.first("only_cpu_and_memory") == Some("true");
    let io = if is_brief || sample.node.is_none() { None } else { Some(sample.io(node).await) };
    let pods = sample.pods.iter().map(|PodSample { pod, usage, containers }| {
        let containers = containers.iter().map(|container| {
            with_usage(
                json!({"name": container.name, "startTime": text_time(container.started)}),
                Some(&container.usage),
            )
        });
        let mut object = json!({
            "podRef": {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid},
            "startTime": pod.start_time,
            "containers": containers.collect::<Vec<_>>(),
        });
        if let Some(network) = io.and_then(|io| network(io.networks.get(&pod.uid)?)) {
            object["network"] = network;
        }
        with_usage(object, Some(usage))
    });
    let mut totals =
        with_usage(json!({"nodeName": node.name, "startTime": text_time(sample.started)}), sample.node.as_ref());
    if let Some(disk) = io.and_then(|io| io.disk.as_ref()) {
        totals["fs"] = file_system(disk);
    }
    reply::json(&json!({"node": totals, "pods": pods.collect::<Vec<_>>()}))
}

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

pub(crate) fn counts(node: &Node) -> Response<Body> {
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
    ];
    reply::typed(PROMETHEUS, reply::whole(text.concat()))
}
