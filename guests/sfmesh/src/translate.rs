//! A pod as the bodies of a network, an application and a gateway, which all bear one name.

use std::collections::BTreeSet;

use davit_azure::marks::Tags;
use davit_azure::size::{self, GIGABYTE, MEMORY_STEP, Size};
use davit_azure::{non_empty, policy_name, without_nulls};
use davit_sdk::*;
use serde_json::{Value, json};

/// Mesh restarts every container. This tag says after which exits the pod should end instead.
pub const POLICY_TAG: &str = "RestartPolicy";

const CPU_STEP: u64 = 500;
const MOST_CPU: u64 = 4_000;
const MOST_MEMORY: u64 = 16 * GIGABYTE;

pub struct ResourceBodies {
    pub network: Value,
    pub application: Value,
    /// Only for a pod with ports.
    pub gateway: Option<Value>,
}

pub fn service_name(application: &str) -> String {
    format!("{application}-service")
}

fn listener(port: u16) -> String {
    format!("{port}Listener")
}

pub fn translate(workload: &Workload, name: &str, network_id: &str, region: &str) -> Result<ResourceBodies> {
    if workload.restart_policy != RestartPolicy::Always && workload.containers.len() > 1 {
        return Err(Error::unsupported(
            "Mesh restarts every container that ends, so a pod with several needs restartPolicy: Always",
        ));
    }
    let tags = Tags::of(workload).with(POLICY_TAG, policy_name(workload.restart_policy));
    let resource =
        |properties: Value| without_nulls(json!({"location": region, "tags": tags, "properties": properties}));

    let mut ports = BTreeSet::new();
    let package = |container: &Container| {
        code_package(container, &mut ports).map_err(|error| error.context(format!("container {}", container.name)))
    };
    let packages = workload.containers.iter().map(package).collect::<Result<Vec<_>>>()?;
    let endpoints = ports.iter().map(|port| json!({"name": listener(*port)})).collect();
    let service = json!({
        "osType": "Linux",
        "replicaCount": 1,
        "codePackages": packages,
        "networkRefs": [{"name": network_id, "endpointRefs": non_empty(endpoints)}],
    });
    let rule = |port: &u16| {
        let destination =
            json!({"applicationName": name, "serviceName": service_name(name), "endpointName": listener(*port)});
        json!({"name": format!("{}Ingress", listener(*port)), "port": port, "destination": destination})
    };
    Ok(ResourceBodies {
        network: resource(json!({"kind": "Local", "networkAddressPrefix": "10.0.0.4/22"})),
        application: resource(json!({"services": [{"name": service_name(name), "properties": service}]})),
        gateway: non_empty(ports.iter().map(rule).collect()).map(|rules| {
            resource(
                json!({"sourceNetwork": {"name": "Open"}, "destinationNetwork": {"name": network_id}, "tcp": rules}),
            )
        }),
    })
}

/// Adds the container's ports to those that the pod has `published`.
fn code_package(container: &Container, published: &mut BTreeSet<u16>) -> Result<Value> {
    if let Some(port) = container.ports.iter().find(|port| port.protocol != "TCP") {
        return Err(Error::unsupported(format!(
            "port {} is {}; Mesh has only TCP",
            port.container_port, port.protocol
        )));
    }
    let ports = container.ports.iter().map(|port| port.container_port).filter(|port| published.insert(*port));
    let variable = |variable: &EnvVar| match &variable.value {
        EnvValue::Plain(value) | EnvValue::Secret(value) => Ok(json!({"name": variable.name, "value": value})),
        EnvValue::PodIp => Err(Error::unsupported(format!("Mesh cannot put the pod's IP in {}", variable.name))),
    };
    let login = container.credentials.first();
    Ok(json!({
        "name": container.name,
        "image": container.image,
        "imageRegistryCredential": login.map(|l| json!({"server": l.server, "username": l.username, "password": l.password})),
        // One word, so that nothing depends on how Mesh would split it.
        "entrypoint": container.command.first(),
        "commands": non_empty(container.command.iter().skip(1).chain(&container.args).collect()),
        "environmentVariables": non_empty(container.env.iter().map(variable).collect::<Result<_>>()?),
        "endpoints": non_empty(ports.map(|port| json!({"name": listener(port), "port": port})).collect()),
        "resources": resources(container)?,
    }))
}

fn resources(container: &Container) -> Result<Value> {
    let cpu = Size::of(container, "cpu", CPU_STEP, 1_000);
    let memory = Size::of(container, "memory", MEMORY_STEP, GIGABYTE);
    if cpu.limit.unwrap_or(cpu.request) > MOST_CPU || memory.limit.unwrap_or(memory.request) > MOST_MEMORY {
        return Err(Error::invalid("Mesh gives a container at most 4 CPUs and 16 GB"));
    }
    // Mesh takes both limits or neither.
    let limited = cpu.limit.or(memory.limit).is_some();
    let complete = |size: Size, most| Size { limit: size.limit.or(limited.then_some(most)), ..size };
    Ok(size::resources(complete(cpu, MOST_CPU), complete(memory, MOST_MEMORY)))
}
