//! What the site has, and whether pods can run there.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use davit_slurm_protocol::login::Site;
use davit_slurm_protocol::spec::Runtime;

use super::node::{LONGEST_CALL, NodeFolder};
use crate::{command, files};

pub fn describe(partition: Option<&str>) -> Result<Site> {
    let mut sinfo = command::slurm("sinfo");
    sinfo
        .args(["--noheader", "--Node", "--format=%N|%c|%m|%v|%G"])
        .args(partition.map(|name| format!("--partition={name}")));
    let site = add_up(&command::stdout(&mut sinfo, "", LONGEST_CALL)?);
    ensure!(
        site.cpus > 0,
        "sinfo lists no node in partition {:?}: check setting `partition`",
        partition.unwrap_or("any")
    );
    Ok(site)
}

fn add_up(sinfo: &str) -> Site {
    // A node is listed once for each of its partitions.
    let nodes: BTreeMap<_, _> = sinfo.lines().filter_map(|line| line.split_once('|')).collect();
    let mut site = Site { architecture: std::env::consts::ARCH.into(), ..Site::default() };
    let number = |text: &str| text.trim().trim_end_matches('+').parse::<u64>().unwrap_or(0);
    for fields in nodes.values() {
        let [cpus, mebibytes, version, resources] = fields.splitn(4, '|').collect::<Vec<_>>()[..] else { continue };
        site.cpus += number(cpus);
        site.memory_bytes += number(mebibytes) << 20;
        // Such as `gpu:a100:4(S:0,1),shard:8`.
        let gpus = resources.split(',').filter_map(|resource| resource.split('(').next()?.strip_prefix("gpu:"));
        site.gpus += gpus.filter_map(|gpus| gpus.rsplit(':').next()).map(number).sum::<u64>();
        if version.starts_with(|c: char| c.is_ascii_digit()) {
            site.slurm_version = version.into();
        }
    }
    site
}

/// Compute nodes may differ from the login node, so what it lacks is only a warning.
pub fn preflight(
    node: &NodeFolder,
    runtime: &Runtime,
    options: &[String],
    private_network: bool,
) -> Result<Vec<String>> {
    node.make()?;
    let trial = node.dir.join("trial.json");
    files::write_json(&trial, &"")?;
    std::fs::remove_file(trial)?;
    let mut sbatch = command::slurm("sbatch");
    let tried = command::stdout(sbatch.args(options).arg("--test-only"), "#!/bin/sh\n", LONGEST_CALL);
    tried.context("Slurm would refuse a pod: check settings `partition`, `account`, `qos` and `flavours`")?;

    let trials = [
        (true, command::apptainer(runtime), &["--version"][..], "Containers need Apptainer or Singularity"),
        (true, Command::new("curl"), &["--version"], "Images from registries need curl"),
        (
            runtime.user_namespaces,
            Command::new("unshare"),
            &["--user", "true"],
            "If the compute nodes forbid user namespaces too, set `user-namespaces` to false",
        ),
        (
            private_network,
            Command::new("unshare"),
            &["--user", "--net", "true"],
            "A pod's own network needs user and network namespaces, which the site may forbid",
        ),
    ];
    let warnings = trials.into_iter().filter(|trial| trial.0).filter_map(|(_, mut command, words, advice)| {
        let error = command::stdout(command.args(words), "", LONGEST_CALL).err()?;
        Some(format!("{advice}. On the login node: {error:#}"))
    });
    Ok(warnings.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_counts_once() {
        let site = add_up(
            "a|4|1024|23.02.1|gpu:a100:2(S:0,1),gpu:1,shard:8\na|4|1024|23.02.1|gpu:a100:2(S:0,1),gpu:1,shard:8\nb|2+|1024|N/A|(null)\n",
        );
        assert_eq!((site.cpus, site.memory_bytes, site.gpus, site.slurm_version.as_str()), (6, 2 << 30, 3, "23.02.1"));
    }
}
