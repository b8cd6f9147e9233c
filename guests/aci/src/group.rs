//! A pod as the body of a container group.

use std::collections::BTreeMap;

use davit_azure::marks::Tags;
use davit_azure::size::{self, GIGABYTE, MEMORY_STEP, Size};
use davit_azure::{non_empty, policy_name, without_nulls};
use davit_sdk::*;
use serde_json::{Value, json};

use crate::network::{self, Network};
use crate::volumes;

const CPU_STEP: u64 = 10;

/// What the node adds to each group.
#[derive(Default)]
pub struct NodeDefaults {
    pub region: String,
    pub windows: bool,
    pub network: Network,
    pub diagnostics: Option<Value>,
}

pub fn translate(workload: &Workload, defaults: &NodeDefaults) -> Result<Value> {
    let (inits, apps): (Vec<_>, Vec<_>) = workload.containers.iter().partition(|c| c.role == Role::Init);
    let sizes: Vec<_> = apps
        .iter()
        .map(|app| (Size::of(app, "cpu", CPU_STEP, 1000), Size::of(app, "memory", MEMORY_STEP, 15 * MEMORY_STEP)))
        .collect();
    let total_cpu = sizes.iter().fold(0, |sum: u64, (cpu, _)| sum.saturating_add(cpu.request));
    let total_memory = sizes.iter().fold(0, |sum: u64, (_, memory)| sum.saturating_add(memory.request));
    for (what, wanted, most) in [
        ("containers", workload.containers.len() as u64, 60),
        ("volumes", workload.volumes.len() as u64, 20),
        ("CPUs", total_cpu.div_ceil(1000), 31),
        ("GB of memory", total_memory.div_ceil(GIGABYTE), 240),
    ] {
        if wanted > most {
            return Err(Error::invalid(format!("the pod needs {wanted} {what}; a container group holds {most}")));
        }
    }

    let app = |(app, (cpu, memory)): (&&Container, &(Size, Size))| {
        let cap = |size: Size, total: u64, unit: &str, scale: fn(u64) -> f64| {
            if size.limit.is_some_and(|limit| limit > total) {
                let (name, total) = (&app.name, scale(total));
                let message = format!("container {name} is limited to {total} {unit}, the sum of the pod's requests");
                host::pod_event(&workload.id.uid, true, "LimitCapped", &message);
            }
            Size { limit: size.limit.map(|limit| limit.min(total)), ..size }
        };
        let (cpu, memory) =
            (cap(*cpu, total_cpu, "CPUs", size::cores), cap(*memory, total_memory, "GB", size::gigabytes));
        container(app, Some(size::resources(cpu, memory)))
    };
    let mut properties = json!({
        "osType": if defaults.windows { "Windows" } else { "Linux" },
        "restartPolicy": policy_name(workload.restart_policy),
        "containers": apps.iter().zip(&sizes).map(app).collect::<Result<Vec<_>>>()?,
        "initContainers": non_empty(inits.iter().map(|init| container(init, None)).collect::<Result<_>>()?),
        "volumes": non_empty(workload.volumes.iter().map(volumes::volume).collect::<Result<_>>()?),
        "imageRegistryCredentials": non_empty(credentials(workload)),
        "diagnostics": defaults.diagnostics,
    });
    defaults.network.apply(workload, &mut properties)?;
    Ok(without_nulls(json!({"location": defaults.region, "tags": Tags::of(workload), "properties": properties})))
}

/// An init container has no resources, ports or probes.
fn container(container: &Container, resources: Option<Value>) -> Result<Value> {
    let properties = || {
        if container.command.is_empty() && !container.args.is_empty() {
            return Err(Error::unsupported("ACI cannot pass args to the image's entrypoint: set command too"));
        }
        let mut properties = json!({
            "image": container.image,
            "command": non_empty([&container.command[..], &container.args[..]].concat()),
            "environmentVariables": non_empty(container.env.iter().map(variable).collect::<Result<_>>()?),
            "volumeMounts": non_empty(container.mounts.iter().map(volumes::mount).collect::<Result<_>>()?),
        });
        if let Some(resources) = resources {
            properties["resources"] = resources;
            properties["ports"] = non_empty(network::container_ports(container)?).into();
            properties["livenessProbe"] = container.liveness.as_ref().map(probe).transpose()?.into();
            properties["readinessProbe"] = container.readiness.as_ref().map(probe).transpose()?.into();
        }
        Ok(properties)
    };
    let properties = properties().map_err(|error| error.context(format!("container {}", container.name)))?;
    Ok(json!({"name": container.name, "properties": properties}))
}

fn variable(variable: &EnvVar) -> Result<Value> {
    match &variable.value {
        EnvValue::Plain(value) => Ok(json!({"name": variable.name, "value": value})),
        EnvValue::Secret(value) => Ok(json!({"name": variable.name, "secureValue": value})),
        EnvValue::PodIp => Err(Error::unsupported(format!("ACI cannot put the pod's IP in {}", variable.name))),
    }
}

fn probe(probe: &Probe) -> Result<Value> {
    let mut described = match &probe.action {
        ProbeAction::Exec(command) => json!({"exec": {"command": command}}),
        ProbeAction::HttpGet(get) if get.host.is_empty() => {
            let headers = get.headers.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
            json!({"httpGet": {"scheme": get.scheme, "port": get.port, "path": get.path, "httpHeaders": non_empty(headers)}})
        }
        _ => return Err(Error::unsupported("ACI's probes are exec, or httpGet without a host")),
    };
    described["initialDelaySeconds"] = probe.initial_delay_seconds.into();
    described["periodSeconds"] = probe.period_seconds.into();
    described["timeoutSeconds"] = probe.timeout_seconds.into();
    described["successThreshold"] = probe.success_threshold.into();
    described["failureThreshold"] = probe.failure_threshold.into();
    Ok(described)
}

/// A group takes one credential for each registry.
fn credentials(workload: &Workload) -> Vec<Value> {
    let mut by_server = BTreeMap::new();
    for best in workload.containers.iter().filter_map(|container| container.credentials.first()) {
        let described = json!({"server": best.server, "username": best.username, "password": best.password});
        by_server.entry(&best.server).or_insert(described);
    }
    by_server.into_values().collect()
}
