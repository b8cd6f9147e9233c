//! A pod's job, as sbatch's options.

use davit_sdk::*;

use crate::annotations::Annotations;
use crate::flags;
use crate::options::Options;

/// For the runner and for Apptainer's own processes, which Slurm counts against the job.
const OVERHEAD_MIB: u64 = 32;
/// sbatch takes only one of each group, so a later one replaces the others.
const RIVALS: [&[&str]; 2] = [&["mem", "mem-per-cpu", "mem-per-gpu"], &["gpus", "gpus-per-node", "gpus-per-task"]];

/// A container's limit, or else its request.
pub fn size(container: &Container, resource: &str) -> u64 {
    amount(&container.limits, resource).or(amount(&container.requests, resource)).unwrap_or(0)
}

/// The most that the pod's containers need at one time.
fn peak(workload: &Workload, resource: &str) -> u64 {
    let (mut lasting, mut peak) = (0_u64, 0);
    for container in &workload.containers {
        let with_it = lasting.saturating_add(size(container, resource));
        peak = peak.max(with_it);
        lasting = if container.role == Role::Init { lasting } else { with_it };
    }
    peak
}

/// The options of a pod that asks for nothing but this flavour, or the default one.
pub fn of_node(options: &Options, flavour: Option<&str>) -> Result<Vec<String>> {
    let settings = &options.settings;
    let named = ["partition", "account", "qos"].map(|name| Some(format!("--{name}={}", settings.get(name)?.trim())));
    let flavour = flavour.or(settings.get("default-flavour")).map(|name| options.flavour(name)).transpose()?;
    Ok(named.into_iter().flatten().chain(flavour.unwrap_or_default().iter().cloned()).collect())
}

/// The settings come first, then the flavour, the annotations and the pod's own fields. A later one wins.
pub fn sbatch_options(workload: &Workload, annotations: &Annotations, options: &Options) -> Result<Vec<String>> {
    let gpus = peak(workload, options.gpu_resource()?);
    let flavour = annotations.flavour.as_deref().or(options.settings.get("gpu-flavour").filter(|_| gpus > 0));
    let mut all = [of_node(options, flavour)?, annotations.flags.clone()].concat();

    let (cpus, memory) = (peak(workload, "cpu").div_ceil(1000), peak(workload, "memory").div_ceil(1 << 20));
    all.extend((cpus > 0).then(|| format!("--cpus-per-task={cpus}")));
    let memory = (memory > 0).then(|| memory + OVERHEAD_MIB * workload.containers.len() as u64);
    all.extend(memory.map(|mebibytes| match annotations.has_tasks {
        true => format!("--mem-per-cpu={}M", mebibytes.div_ceil(cpus.max(1))),
        false => format!("--mem={mebibytes}M"),
    }));
    if gpus > 0 {
        let (kind, others) = take_gpus(&mut all);
        all.extend((!others.is_empty() || !annotations.has_tasks).then(|| {
            let own = (!annotations.has_tasks).then(|| format!("gpu:{kind}{gpus}"));
            format!("--gres={}", others.into_iter().chain(own).collect::<Vec<_>>().join(","))
        }));
        all.extend(annotations.has_tasks.then(|| format!("--gpus-per-task={kind}{gpus}")));
    }
    all.extend(workload.deadline_seconds.map(|seconds| format!("--time={}", seconds.div_ceil(60))));
    all.push(if workload.restart_policy == RestartPolicy::Never { "--no-requeue" } else { "--requeue" }.into());
    all.push(format!("--comment={}/{}", workload.id.namespace, workload.id.name));

    let competes =
        |one: &str, other: &str| one == other || RIVALS.iter().any(|it| it.contains(&one) && it.contains(&other));
    let is_replaced =
        |index: usize| all[index + 1..].iter().any(|later| competes(flags::name(&all[index]), flags::name(later)));
    Ok((0..all.len()).filter(|index| !is_replaced(*index)).map(|index| all[index].clone()).collect())
}

/// Removes the options that ask for GPUs. Returns their kind, such as `a100:`, and the other generic resources.
fn take_gpus(options: &mut Vec<String>) -> (String, Vec<String>) {
    let last = options.iter().rev().find_map(|option| option.strip_prefix("--gres=")).unwrap_or_default();
    let (gpus, others): (Vec<_>, Vec<_>) =
        last.split_terminator(',').partition(|it| it.split(':').next() == Some("gpu"));
    let kind = gpus.iter().find_map(|gpus| gpus.split(':').nth(1)).filter(|kind| kind.parse::<u64>().is_err());
    let taken = (kind.map(|kind| format!("{kind}:")).unwrap_or_default(), strings(others));
    options.retain(|option| flags::name(option) != "gres" && !RIVALS[1].contains(&flags::name(option)));
    taken
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::tests::options;

    fn sized(name: &str, role: Role, limits: &[(&str, u64)]) -> Container {
        let limits = limits.iter().map(|(name, amount)| ((*name).into(), *amount)).collect();
        Container { role, limits, ..testing::container(name) }
    }

    fn sbatch(workload: Workload, annotations: &[(&str, &str)], settings: &[(&str, &str)]) -> Result<String> {
        let (workload, options) =
            (Workload { annotations: pairs(annotations.to_vec()), ..workload }, options(settings)?);
        let all = sbatch_options(&workload, &Annotations::read(&workload, &options)?, &options)?;
        Ok(all.join(" ").replace(" --comment=default/web", ""))
    }

    #[test]
    fn the_job_holds_the_pod_at_its_largest() {
        let containers = vec![
            sized("sidecar", Role::Sidecar, &[("cpu", 500), ("memory", 100 << 20)]),
            sized("init", Role::Init, &[("cpu", 3000), ("memory", 10 << 20)]),
            sized("main", Role::App, &[("cpu", 1000), ("memory", 1000 << 20), ("nvidia.com/gpu", 2)]),
        ];
        let workload = Workload { containers, deadline_seconds: Some(61), ..testing::workload() };
        let expected = "--cpus-per-task=4 --mem=1196M --gres=gpu:2 --time=2 --no-requeue";
        assert_eq!(sbatch(workload, &[], &[]).unwrap(), expected);
    }

    #[test]
    fn the_pod_outranks_its_annotations_and_they_outrank_the_flavour() {
        let containers = vec![sized("main", Role::App, &[("memory", 32 << 20), ("nvidia.com/gpu", 2)])];
        let workload = Workload { containers, restart_policy: RestartPolicy::Always, ..testing::workload() };
        let flavours = "gpu: -p gpu --gres=gpu:a100:1,nvme:5 --mem-per-cpu=9G -t 5";
        let settings =
            [("partition", "cpu"), ("flavours", flavours), ("gpu-flavour", "gpu"), ("allow-annotations", "flags")];
        let found = sbatch(workload, &[("slurm-job.vk.io/flags", "--time 9 --mem=1")], &settings).unwrap();
        assert_eq!(found, "--partition=gpu --time=9 --mem=64M --gres=nvme:5,gpu:a100:2 --requeue");
    }

    #[test]
    fn with_tasks_the_sizes_are_each_tasks() {
        let containers = vec![sized("main", Role::App, &[("cpu", 2000), ("memory", 168 << 20), ("nvidia.com/gpu", 1)])];
        let annotations = [("slurm.davit.dev/tasks", "8"), ("slurm.davit.dev/nodes", " 2")];
        let found =
            sbatch(Workload { containers, ..testing::workload() }, &annotations, &[("allow-annotations", "tasks")]);
        let expected = "--ntasks=8 --nodes=2 --cpus-per-task=2 --mem-per-cpu=100M --gpus-per-task=1 --no-requeue";
        assert_eq!(found.unwrap(), expected);
    }

    #[test]
    fn each_annotation_is_off_until_it_is_allowed() {
        for name in crate::options::ALLOWABLE {
            let key = format!("{}/{name}", if name == "tasks" { "slurm.davit.dev" } else { "slurm-job.vk.io" });
            let message = sbatch(testing::workload(), &[(&key, "1")], &[]).unwrap_err().message;
            assert!(message.contains(&key) && message.contains("`allow-annotations`"), "{message}");
        }
        let flags = [("slurm-job.vk.io/flags", "--export=ALL")];
        let message = sbatch(testing::workload(), &flags, &[("allow-annotations", "flags")]).unwrap_err().message;
        assert!(message.contains("--export is off") && message.contains("`allow-flags`"), "{message}");
    }
}
