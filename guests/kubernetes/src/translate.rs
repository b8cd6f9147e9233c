//! A local pod as remote objects.
//!
//! The spec is the local pod's own, less whatever names something in the local cluster. The host's resolved values
//! take the place of those references.

mod additions;
mod json;
pub mod resources;
mod scheduling;
pub mod secrets;
#[cfg(test)]
mod tests;
pub mod tunnel;
mod types;

use davit_sdk::*;
use serde_json::{Value, json};

use self::json::named;
pub use self::json::push;
pub use self::scheduling::place;
pub use self::types::{Inputs, Plan};
use crate::config::{Config, MOST_DNS_SERVERS};
use crate::marks::Marks;

const ANNOTATION_PREFIX: &str = "kubernetes.davit.dev/";
const IMAGE_ANNOTATION: &str = "kubernetes.davit.dev/image";
/// Set by `davit submit` when the user named no image.
const DEFAULT_IMAGE_ANNOTATION: &str = "davit.dev/default-image";

/// Fields that mean the same in any cluster. Scheduling and identity do not.
const PORTABLE_FIELDS: &str = "restartPolicy terminationGracePeriodSeconds securityContext hostNetwork hostPID hostIPC \
    hostUsers shareProcessNamespace hostAliases subdomain setHostnameAsFQDN runtimeClassName os resources dnsPolicy dnsConfig";

/// The whole JSON, because the remote spec is a copy of it, with fields that this provider has never heard of.
pub fn local_pod(id: &WorkloadId) -> Result<Value> {
    host::pod(&id.uid).ok_or_else(|| Error::unavailable("the local pod has gone"))
}

pub fn plan(inputs: &Inputs) -> Result<Plan> {
    let Inputs { config, marks, workload, local, .. } = *inputs;
    check_annotations(workload)?;
    let mut plan = Plan::default();
    // Under `setHostnameAsFQDN` the resolved name has its domain, which the remote kubelet would add again.
    let qualified = workload.hostname.split_once('.').filter(|_| local["spec"]["setHostnameAsFQDN"] == true);
    let hostname = qualified.map_or(workload.hostname.as_str(), |(host, _)| host);
    let mut spec = json!({
        "hostname": hostname.replace('.', "-"),
        // The pod must neither get the remote ServiceAccount's token nor hear of remote Services.
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
    });
    for field in PORTABLE_FIELDS.split_whitespace() {
        if let Some(value) = local["spec"].get(field) {
            spec[field] = value.clone();
        }
    }
    for resolved in workload.containers.iter().filter(|container| container.role != Role::Ephemeral) {
        let (container, secret) = container(config, marks, workload, local, resolved)?;
        push(&mut spec[if resolved.role == Role::App { "containers" } else { "initContainers" }], container);
        plan.secrets.extend(secret);
    }
    for volume in &workload.volumes {
        let (volume, secret) = secrets::volume(marks, volume, named(&local["spec"]["volumes"], &volume.name))?;
        push(&mut spec["volumes"], volume);
        plan.secrets.extend(secret);
    }
    for secret in secrets::pull_secrets(marks, workload) {
        push(&mut spec["imagePullSecrets"], json!({"name": secret["metadata"]["name"]}));
        plan.secrets.push(secret);
    }
    resolve_names(&mut spec, inputs, &mut plan);
    resources::apply(&mut spec, inputs, &mut plan);
    plan.pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": marks.metadata(&marks.name), "spec": spec});
    place(&mut plan.pod, local, config);
    additions::add(&mut plan, inputs)?;
    if let Some(ticket) = inputs.ticket {
        tunnel::add(&mut plan, inputs, ticket)?;
    }
    Ok(plan)
}

fn check_annotations(workload: &Workload) -> Result<()> {
    let known = [IMAGE_ANNOTATION, crate::script::ANNOTATION];
    let mut names = workload.annotations.iter().map(|(name, _)| name.as_str());
    match names.find(|name| name.starts_with(ANNOTATION_PREFIX) && !known.contains(name)) {
        Some(name) => Err(Error::invalid(format!("annotation {name} is unknown; there are {}", known.join(" and ")))),
        None => Ok(()),
    }
}

/// The remote container, and the Secret that holds its secret variables.
///
/// The command and arguments stay unexpanded, for the remote kubelet to expand, so that no secret lands in the spec.
pub fn container(
    config: &Config,
    marks: &Marks,
    workload: &Workload,
    local: &Value,
    resolved: &Container,
) -> Result<(Value, Option<Value>)> {
    let lists = ["containers", "initContainers", "ephemeralContainers"];
    let original = lists.into_iter().find_map(|list| named(&local["spec"][list], &resolved.name));
    let original =
        original.ok_or_else(|| Error::unavailable(format!("the local pod has no container {}", resolved.name)))?;
    let mut container = original.clone();
    // An edited spec may ask for a resize that has not been granted.
    if local["metadata"]["generation"].as_i64() > Some(1) {
        resources::set_size(&mut container, &resolved.requests, &resolved.limits);
    }
    let (env, secret) = secrets::env(marks, resolved, original);
    container["env"] = env.into();
    container["envFrom"] = Value::Null;
    if let Some(mounts) = container["volumeMounts"].as_array_mut() {
        // The host leaves out the automatic token where the operator has withheld tokens.
        mounts.retain(|mount| mount["name"].as_str().is_some_and(|name| workload.volume(name).is_some()));
    }
    let image = image(config, workload, resolved);
    if image != resolved.image && resolved.pull_policy == PullPolicy::Always {
        // That was the default for the replaced name; let the new name decide.
        container["imagePullPolicy"] = Value::Null;
    }
    container["image"] = image.into();
    Ok((container, secret))
}

pub fn image<'a>(config: &'a Config, workload: &'a Workload, container: &'a Container) -> &'a str {
    let is_first = workload
        .containers
        .iter()
        .find(|other| other.role == Role::App)
        .is_some_and(|first| first.name == container.name);
    let annotation = |name| workload.annotation(name).map(str::trim).filter(|value| is_first && !value.is_empty());
    match annotation(IMAGE_ANNOTATION) {
        Some(image) => image,
        None if container.image == "default" || annotation(DEFAULT_IMAGE_ANNOTATION) == Some("true") => &config.image,
        None => &container.image,
    }
}

fn resolve_names(spec: &mut Value, inputs: &Inputs, plan: &mut Plan) {
    let policy = spec["dnsPolicy"].as_str().unwrap_or("ClusterFirst");
    let wants_cluster =
        policy == "ClusterFirstWithHostNet" || policy == "ClusterFirst" && !inputs.workload.host_network;
    // The local cluster's DNS is used only if the operator named it, which shows in the search list.
    let is_local = |dns: &&Dns| {
        dns.searches.iter().any(|domain| domain.starts_with(&format!("{}.svc.", inputs.workload.id.namespace)))
    };
    if let Some(dns) =
        inputs.workload.dns.as_ref().filter(|dns| wants_cluster && !dns.servers.is_empty()).filter(is_local)
    {
        let option = |text: &String| match text.split_once(':') {
            Some((name, value)) => json!({"name": name, "value": value}),
            None => json!({"name": text}),
        };
        let options: Vec<_> = dns.options.iter().map(option).collect();
        spec["dnsPolicy"] = "None".into();
        spec["dnsConfig"] = json!({"nameservers": dns.servers, "searches": dns.searches, "options": options});
    }
    for server in &inputs.config.dns_servers {
        let servers = &mut spec["dnsConfig"]["nameservers"];
        match servers.as_array() {
            Some(present) if present.iter().any(|other| other == server) => {}
            Some(present) if present.len() >= MOST_DNS_SERVERS => {
                plan.warnings.push((
                    "DNSConfigForming",
                    format!("name server {server} was left out: a pod can have only three"),
                ));
            }
            _ => push(servers, server.as_str().into()),
        }
    }
}
