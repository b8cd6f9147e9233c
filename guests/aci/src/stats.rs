//! Containers' CPU and memory, from Azure Monitor.
//!
//! Monitor gives each minute's average, while Kubernetes wants a running total of CPU time. The total is therefore
//! built here from the newest average. It starts again if the cache loses it, which readers take for a restart.

use std::collections::BTreeMap;

use davit_azure::arm::{self, Collection, Scope};
use davit_sdk::time::SECOND;
use davit_sdk::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Aci;
use crate::service::{groups, reads_per_minute};

const MINUTE: Timestamp = 60 * SECOND;
/// An older reading is no longer shown.
const LONGEST_AGE: Timestamp = 10 * MINUTE;
/// metrics-server gives up on a node after 10 s.
const TIME_FOR_READS: Timestamp = 3 * SECOND;
const NEXT_TURN: &str = "next turn for metrics";
const KEEP_MS: u32 = 60 * 60 * 1000;

#[derive(Default, Deserialize, Serialize)]
struct GroupUsage {
    asked: Timestamp,
    answered: Timestamp,
    /// When the group may ask next, once it has joined the queue.
    turn: Option<Timestamp>,
    totalled: Timestamp,
    containers: BTreeMap<String, Reading>,
}

#[derive(Deserialize, Serialize)]
struct Reading {
    millicores: f64,
    bytes: u64,
    cpu_nanoseconds: u64,
}

impl Stats for Aci {
    fn read(ids: Vec<WorkloadId>) -> Result<Vec<Vec<ContainerUsage>>> {
        let scope = Scope::load()?;
        let groups = groups(&scope)?;
        // Half of what polling leaves of the read budget.
        let spacing = MINUTE * 8 / u64::from(reads_per_minute(&scope.settings)?);
        let now = host::now();
        let read = |id: &WorkloadId| {
            let Some(name) = &id.handle else { return Vec::new() };
            let key = format!("usage {}/{}", id.uid, id.attempt);
            let mut usage: GroupUsage = cache::get(&key).unwrap_or_default();
            usage.total_up_to(now);
            let is_due = now >= usage.asked + MINUTE && *usage.turn.get_or_insert_with(|| book(now, spacing)) <= now;
            if is_due && host::now() < now + TIME_FOR_READS {
                (usage.asked, usage.turn) = (now, None);
                match fetch(&groups, name, now) {
                    Ok(metrics) => usage.take_in(&metrics, now),
                    Err(error) => host::warn(format!("cannot read the metrics of group {name}: {}", error.message)),
                }
            }
            cache::set(&key, &usage, KEEP_MS);
            usage.report(now)
        };
        Ok(ids.iter().map(read).collect())
    }
}

/// Turns are given in order of asking, so that no pod starves when there are too few for all.
fn book(now: Timestamp, spacing: Timestamp) -> Timestamp {
    let turn = cache::get(NEXT_TURN).unwrap_or(0).max(now.saturating_sub(MINUTE / 4));
    cache::set(NEXT_TURN, &(turn + spacing), KEEP_MS);
    turn
}

fn fetch(groups: &Collection, name: &str, now: Timestamp) -> Result<Value> {
    let monitor = Collection { path: groups.path.clone(), api_version: "2018-01-01" };
    let end = now - now % SECOND;
    let request = (monitor.request("GET", name).path("/providers/Microsoft.Insights/metrics"))
        .query("metricnames", "CpuUsage,MemoryUsage")
        .query("aggregation", "average")
        .query("interval", "PT1M")
        .query("timespan", format!("{}/{}", time::format(end.saturating_sub(5 * MINUTE)), time::format(end)))
        .query("$filter", "containerName eq '*'")
        // Otherwise only ten containers are listed.
        .query("top", 60);
    arm::call(&request)?.json()
}

/// By container. The last minutes are listed before they have a value.
fn newest_averages<'a>(metrics: &'a Value, name: &str) -> BTreeMap<&'a str, f64> {
    let items = |list: &'a Value| list.as_array().into_iter().flatten();
    let named =
        |item: &Value, name: &str| item["name"]["value"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(name));
    let newest = |series: &'a Value| {
        let container =
            items(&series["metadatavalues"]).find(|item| named(item, "containerName"))?["value"].as_str()?;
        Some((container, items(&series["data"]).rev().find_map(|point| point["average"].as_f64())?))
    };
    let wanted = items(&metrics["value"]).filter(|metric| named(metric, name));
    wanted.flat_map(|metric| items(&metric["timeseries"])).filter_map(newest).collect()
}

fn cpu_time(millicores: f64, during: Timestamp) -> u64 {
    (millicores / 1000.0 * during as f64) as u64
}

impl GroupUsage {
    fn total_up_to(&mut self, now: Timestamp) {
        for reading in self.containers.values_mut() {
            let used = cpu_time(reading.millicores, now.saturating_sub(self.totalled));
            reading.cpu_nanoseconds = reading.cpu_nanoseconds.saturating_add(used);
        }
        self.totalled = now;
    }

    fn take_in(&mut self, metrics: &Value, now: Timestamp) {
        let memory = newest_averages(metrics, "MemoryUsage");
        for (name, millicores) in newest_averages(metrics, "CpuUsage") {
            let Some(bytes) = memory.get(name) else { continue };
            let first = || cpu_time(millicores, MINUTE);
            let cpu_nanoseconds = self.containers.get(name).map_or_else(first, |before| before.cpu_nanoseconds);
            self.containers.insert(name.into(), Reading { millicores, bytes: *bytes as u64, cpu_nanoseconds });
            self.answered = now;
        }
    }

    fn report(&self, now: Timestamp) -> Vec<ContainerUsage> {
        let usage = |(name, reading): (&String, &Reading)| ContainerUsage {
            name: name.clone(),
            time: now,
            cpu_nanoseconds: reading.cpu_nanoseconds,
            working_set_bytes: reading.bytes,
            memory_bytes: None,
            rss_bytes: None,
        };
        self.containers.iter().filter(|_| now < self.answered + LONGEST_AGE).map(usage).collect()
    }
}
