//! A pod as the body of a container group.

use davit_azure::marks::Tags;
use davit_azure::{non_empty, policy_name, without_nulls};
use davit_sdk::*;
use serde_json::{Value, json};

use crate::annotations::{self, Wishes};
use crate::network::Network;
use crate::ports::Ports;
use crate::sizing::{self, Basis};
use crate::{images, volumes};

/// What the node adds to each group.
#[derive(Default)]
pub struct NodeDefaults {
    pub region: String,
    pub windows: bool,
    pub network: Network,
    pub size_by: Basis,
    pub identities: Vec<String>,
    pub diagnostics: Option<Value>,
    pub kube_proxy: Option<Value>,
}

pub fn translate(workload: &Workload, defaults: &NodeDefaults) -> Result<Value> {
    check_counts(workload, defaults.windows)?;
    let wishes = Wishes::of(workload, defaults.windows, &defaults.identities)?;
    let sizes = sizing::resources(workload, defaults.size_by, wishes.ceiling())?;
    let ports = Ports::of(workload, !matches!(defaults.network, Network::None))?;
    let (inits, apps): (Vec<_>, Vec<_>) = workload.containers.iter().partition(|c| c.role == Role::Init);
    let app = |(app, resources): (&Container, Value)| container(app, Some((resources, ports.of_container(&app.name))));
    let mut properties = json!({
        "osType": if defaults.windows { "Windows" } else { "Linux" },
        "restartPolicy": policy_name(workload.restart_policy),
        "containers": apps.into_iter().zip(sizes).map(app).collect::<Result<Vec<_>>>()?,
        "initContainers": non_empty(inits.iter().map(|init| container(init, None)).collect::<Result<_>>()?),
        "volumes": non_empty(workload.volumes.iter().map(volumes::volume).collect::<Result<_>>()?),
        "imageRegistryCredentials": non_empty(images::credentials(workload)),
        "diagnostics": defaults.diagnostics,
        "extensions": defaults.kube_proxy.as_ref().map(|extension| [extension]),
    });
    defaults.network.apply(workload, ports.all(), defaults.windows, &mut properties)?;
    if wishes.is_spot() && !(properties["ipAddress"].is_null() && properties["subnetIds"].is_null()) {
        return Err(Error::unsupported(format!(
            "annotation {} asks for Spot, which has no subnet or public address; use a node that gives neither",
            annotations::PRIORITY
        )));
    }
    let mut group = json!({"location": defaults.region, "tags": Tags::of(workload), "properties": properties});
    wishes.apply(&mut group);
    Ok(without_nulls(group))
}

fn check_counts(workload: &Workload, windows: bool) -> Result<()> {
    let (kind, containers, volumes) =
        if windows { ("Windows container group", 1, 0) } else { ("container group", 60, 20) };
    for (field, count, most) in
        [("containers", workload.containers.len(), containers), ("volumes", workload.volumes.len(), volumes)]
    {
        if count > most {
            return Err(Error::invalid(format!("the pod has {count} {field}; a {kind} holds {most}")));
        }
    }
    Ok(())
}

/// Only an app container has resources and ports, which `app` holds, and probes.
fn container(container: &Container, app: Option<(Value, Vec<Value>)>) -> Result<Value> {
    let properties = || {
        if container.command.is_empty() && !container.args.is_empty() {
            return Err(Error::unsupported("ACI cannot pass args to the image's entrypoint: set command too"));
        }
        let mut properties = json!({
            "image": images::name(container),
            "command": non_empty([&container.command[..], &container.args[..]].concat()),
            "environmentVariables": non_empty(container.env.iter().map(variable).collect::<Result<_>>()?),
            "volumeMounts": non_empty(container.mounts.iter().map(volumes::mount).collect::<Result<_>>()?),
        });
        if let Some((resources, ports)) = app {
            properties["resources"] = resources;
            properties["ports"] = non_empty(ports).into();
            properties["livenessProbe"] = container.liveness.as_ref().map(probe).transpose()?.into();
            properties["readinessProbe"] = container.readiness.as_ref().map(probe).transpose()?.into();
        }
        Ok(properties)
    };
    let properties = properties().map_err(|error| error.context(format!("container {}", container.name)))?;
    Ok(json!({"name": container.name, "properties": properties}))
}

fn variable(variable: &EnvVar) -> Result<Value> {
    let name = &variable.name;
    if name.starts_with(|c: char| c.is_ascii_digit()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Error::unsupported(format!(
            "env {name}: ACI takes only letters, digits and _ in a name, and no digit first; rename it, or set it in \
             the command, as in `env {name}=VALUE PROGRAM`"
        )));
    }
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
