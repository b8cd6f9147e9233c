//! CPU and memory use.

use std::collections::HashMap;

use davit_sdk::*;
use serde::Deserialize;

use crate::meter::Meter;
use crate::names::{InstanceName, Names};
use crate::translate::readings::{self, Memory};
use crate::{Podman, api, rootless};

/// So many paths always fit in one question.
const CGROUPS_PER_QUESTION: usize = 8;
const CGROUP_LIFETIME_MS: u32 = 3_600_000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Samples {
    stats: Option<Vec<Sample>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Sample {
    name: String,
    #[serde(default, rename = "ContainerID")]
    id: String,
    #[serde(rename = "CPUNano")]
    cpu_nanoseconds: u64,
    mem_usage: u64,
    /// When the sample was taken; 0 for a container that is not running.
    system_nano: Timestamp,
}

impl Stats for Podman {
    fn read(ids: Vec<WorkloadId>) -> Result<Vec<Vec<ContainerUsage>>> {
        // Naming containers would fail the whole request when one of them ends.
        let Some(response) = rootless::stats()? else { return Ok(vec![Vec::new(); ids.len()]) };
        let samples: Samples = response.json()?;
        let samples =
            samples.stats.ok_or_else(|| Error::unavailable("Podman could not read its containers' cgroups"))?;
        let places: HashMap<_, _> = ids.iter().enumerate().map(|(place, id)| (Names::of(id).pod, place)).collect();
        let wanted = samples.iter().filter(|sample| sample.system_nano > 0).filter_map(|sample| {
            let name = InstanceName::parse(&sample.name)?;
            Some((*places.get(name.pod)?, name.container, sample))
        });
        let wanted: Vec<_> = wanted.collect();
        // Podman's own figure serves if the meter fails, which `usage` reports.
        let memories = memories(wanted.iter().map(|(_, _, sample)| sample.id.as_str())).unwrap_or_default();
        let mut usage = vec![Vec::new(); ids.len()];
        for (place, name, sample) in wanted {
            let memory = memories.get(sample.id.as_str());
            usage[place].push(ContainerUsage {
                name: name.into(),
                time: sample.system_nano,
                cpu_nanoseconds: sample.cpu_nanoseconds,
                working_set_bytes: memory.map_or(sample.mem_usage, |memory| memory.working_set),
                memory_bytes: Some(memory.map_or(sample.mem_usage, |memory| memory.used)),
                rss_bytes: memory.map(|memory| memory.rss),
            });
        }
        Ok(usage)
    }
}

/// By the containers' IDs, from their cgroups.
fn memories<'a>(ids: impl Iterator<Item = &'a str>) -> Result<HashMap<&'a str, Memory>> {
    let (mut known, mut cgroups, mut found) = (Vec::new(), Vec::new(), HashMap::new());
    for id in ids {
        if let Some(cgroup) = cgroup(id)? {
            known.push(id);
            cgroups.push(cgroup);
        }
    }
    if known.is_empty() {
        return Ok(found);
    }
    let meter = Meter::connect()?;
    for (ids, cgroups) in known.chunks(CGROUPS_PER_QUESTION).zip(cgroups.chunks(CGROUPS_PER_QUESTION)) {
        let answer = meter.ask("memory", cgroups)?;
        found.extend(ids.iter().zip(readings::memories(&answer)).filter_map(|(id, memory)| Some((*id, memory?))));
    }
    Ok(found)
}

fn cgroup(id: &str) -> Result<Option<String>> {
    let key = format!("cgroup/{id}");
    if let Some(path) = cache::get(&key) {
        return Ok(Some(path));
    }
    let path = api::inspect(id)?.map(|container| container.state.cgroup_path).filter(|path| path.starts_with('/'));
    Ok(path.inspect(|path| cache::set(&key, path, CGROUP_LIFETIME_MS)))
}
