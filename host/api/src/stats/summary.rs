//! The kubelet's summary.

use davit_model::{DiskUsage, FileSystem, FilesUsage, InterfaceUsage, Timestamp};
use serde_json::{Value, json};

use super::files::MeasuredPod;
use super::sample::{PodSample, Sampler, Usage};
use crate::node::Node;
use crate::reply::{self, Reply};
use crate::route::Query;
use crate::time;

fn text_time(time: Timestamp) -> String {
    format!("{:.0}", time::calendar(time))
}

fn with_usage(mut object: Value, usage: Option<&Usage>) -> Value {
    if let Some(usage) = usage {
        let time = text_time(usage.time);
        object["cpu"] =
            json!({"time": time, "usageNanoCores": usage.nanocores, "usageCoreNanoSeconds": usage.cpu_nanoseconds});
        object["memory"] = json!({"time": time, "workingSetBytes": usage.working_set});
        for (name, bytes) in
            [("usageBytes", usage.memory), ("rssBytes", usage.rss), ("availableBytes", usage.available)]
        {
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

/// A tree of files, with the room that is left on the file system that holds it.
fn files(time: Timestamp, bytes: u64, inodes: Option<u64>, holder: Option<&FileSystem>) -> Value {
    let figures = [
        ("usedBytes", Some(bytes)),
        ("inodesUsed", inodes),
        ("availableBytes", holder.map(|it| it.available_bytes)),
        ("capacityBytes", holder.map(|it| it.capacity_bytes)),
        ("inodes", holder.and_then(|it| it.inodes)),
        ("inodesFree", holder.and_then(|it| it.inodes_free)),
    ];
    let known = figures.into_iter().filter_map(|(name, figure)| Some((name, Value::from(figure?))));
    known.chain([("time", text_time(time).into())]).collect()
}

fn file_system(time: Timestamp, whole: &FileSystem) -> Value {
    let inodes = whole.inodes.zip(whole.inodes_free).map(|(all, free)| all.saturating_sub(free));
    files(time, whole.used_bytes, inodes, Some(whole))
}

fn plain_disk(&DiskUsage { time, capacity_bytes, used_bytes, available_bytes }: &DiskUsage) -> Value {
    file_system(time, &FileSystem { capacity_bytes, used_bytes, available_bytes, ..FileSystem::default() })
}

fn pod(sample: &PodSample, measured: Option<&MeasuredPod>, disk: Option<&FileSystem>) -> Value {
    let PodSample { pod, usage, containers } = sample;
    let time = measured.map_or(0, |measured| measured.files.time);
    let tree = |used: FilesUsage, holder| files(time, used.bytes, Some(used.inodes), holder);
    let containers = containers.iter().map(|container| {
        let mut object = json!({"name": container.name, "startTime": text_time(container.started)});
        if let Some(own) = measured.and_then(|measured| measured.files.container(&container.name)) {
            object["logs"] = tree(own.logs, disk);
            if let Some(rootfs) = own.rootfs {
                object["rootfs"] = tree(rootfs, disk);
            }
        }
        with_usage(object, Some(&container.usage))
    });
    let mut object = json!({
        "podRef": {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid},
        "startTime": pod.start_time,
        "containers": containers.collect::<Vec<_>>(),
    });
    if let Some(measured) = measured {
        object["ephemeral-storage"] = tree(measured.ephemeral_storage, disk);
        let volumes = measured.files.volumes.iter().map(|volume| {
            let mut object = tree(volume.used, volume.file_system.as_ref().or(disk));
            object["name"] = volume.name.as_str().into();
            if let Some(claim) = measured.claims.get(&volume.name) {
                object["pvcRef"] = json!({"name": claim, "namespace": pod.namespace});
            }
            object
        });
        if !measured.files.volumes.is_empty() {
            object["volume"] = volumes.collect();
        }
    }
    with_usage(object, Some(usage))
}

pub(crate) async fn summary(node: &Node, sampler: &Sampler, query: &Query) -> Reply {
    let sample = sampler.sample(node).await?;
    let mut totals =
        with_usage(json!({"nodeName": node.name, "startTime": text_time(sample.started)}), sample.node.as_ref());
    if query.first("only_cpu_and_memory") == Some("true") || sample.node.is_none() {
        let pods: Vec<_> = sample.pods.iter().map(|sample| pod(sample, None, None)).collect();
        return reply::json(&json!({"node": totals, "pods": pods}));
    }
    let (io, measured) = tokio::join!(sample.io(node), sampler.files(node, &sample));
    let (time, disk) = (sample.machine.time, sample.machine.disk.as_ref());
    if let Some(disk) = disk {
        totals["fs"] = file_system(time, disk);
        if let Some(bytes) = measured.image_bytes() {
            let images = files(time, bytes, None, Some(disk));
            totals["runtime"] = json!({"imageFs": images, "containerFs": images});
        }
    } else if let Some(disk) = &io.disk {
        totals["fs"] = plain_disk(disk);
    }
    let pods = sample.pods.iter().map(|sample| {
        let mut object = pod(sample, measured.pod(&sample.pod.uid), disk);
        if let Some(network) = io.networks.get(&sample.pod.uid).and_then(|interfaces| network(interfaces)) {
            object["network"] = network;
        }
        object
    });
    reply::json(&json!({"node": totals, "pods": pods.collect::<Vec<_>>()}))
}
