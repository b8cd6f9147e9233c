//! CPU and memory use.

use std::collections::HashMap;

use davit_sdk::*;
use serde::Deserialize;

use crate::names::{InstanceName, Names};
use crate::{Podman, rootless};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Samples {
    stats: Option<Vec<Sample>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Sample {
    name: String,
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
        let mut by_pod = HashMap::<_, Vec<_>>::new();
        for sample in samples.iter().filter(|sample| sample.system_nano > 0) {
            let Some(name) = InstanceName::parse(&sample.name) else { continue };
            by_pod.entry(name.pod).or_default().push(ContainerUsage {
                name: name.container.into(),
                time: sample.system_nano,
                cpu_nanoseconds: sample.cpu_nanoseconds,
                working_set_bytes: sample.mem_usage,
                memory_bytes: Some(sample.mem_usage),
                rss_bytes: None,
            });
        }
        Ok(ids.iter().map(|id| by_pod.remove(Names::of(id).pod.as_str()).unwrap_or_default()).collect())
    }
}
