//! Joins a remote pod to the local cluster's network, with the agent as its first sidecar.

use davit_sdk::network::Ticket;
use davit_sdk::*;
use serde_json::{Value, json};

use super::json::{each_container, push};
use super::secrets;
use super::types::{Inputs, Plan};
use crate::agent;
use crate::config::Config;
use crate::marks::digest;
use crate::remote_pod::{AGENT, TUNNEL_ADDRESS};

const NAMES: &str = "davit-names";
const MEMORY: &str = "64Mi";
const CPU_REQUEST: &str = "10m";

pub fn add(plan: &mut Plan, inputs: &Inputs, ticket: &Ticket) -> Result<()> {
    let Inputs { config, marks, .. } = *inputs;
    give_local_names(plan, inputs, ticket);
    plan.pod["metadata"]["annotations"][TUNNEL_ADDRESS] = ticket.address.as_str().into();

    let name = marks.secret_name("tunnel", AGENT);
    let proxy = config.agent_proxy.as_deref().unwrap_or_default();
    let variables = [("DAVIT_TICKET", ticket.secret.as_str()), ("DAVIT_PROXY", proxy)];
    plan.secrets.push(secrets::secret(marks, &name, variables.map(|(key, value)| (key.into(), value.as_bytes()))));
    let env = variables.map(|(key, _)| json!({"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}));
    // The agent may run in the pod's own image, which must not be able to lay a volume over it.
    let folder = format!("/.davit-{}", digest(&[&ticket.secret]));
    add_sidecar(&mut plan.pod["spec"], config, &folder, json!(env))
}

/// Without `agent-image`, the sidecar has the pod's first image, and runs nothing of it.
pub fn add_sidecar(spec: &mut Value, config: &Config, folder: &str, env: Value) -> Result<()> {
    let mut sidecar = json!({
        "name": AGENT,
        "restartPolicy": "Always",
        "env": env,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": resources(spec, config),
        "securityContext": {
            "runAsUser": 0,
            "runAsNonRoot": false,
            "readOnlyRootFilesystem": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "MKNOD", "SETUID"]},
        },
    });
    let program = if let Some(image) = &config.agent_image {
        sidecar["image"] = image.as_str().into();
        "/davit-agent".to_owned()
    } else if !agent::is_embedded() {
        return Err(Error::unsupported("this provider was built without davit-agent; set `agent-image`"));
    } else {
        for field in ["image", "imagePullPolicy"] {
            sidecar[field] = spec["containers"][0][field].clone();
        }
        sidecar["workingDir"] = folder.into();
        sidecar["volumeMounts"] = json!([{"name": AGENT, "mountPath": folder, "readOnly": true}]);
        push(&mut spec["volumes"], json!({"name": AGENT, "projected": agent::projection()}));
        require_architecture(spec)?;
        format!("{folder}/{}", agent::LOADER_NAME)
    };
    sidecar["command"] = json!([program, "sidecar"]);
    // It holds back the pod's own containers for as long as it takes, and never restarts the agent.
    sidecar["startupProbe"] = json!({
        "exec": {"command": [program, "ready"]}, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": i32::MAX,
    });
    let others = spec["initContainers"].as_array().into_iter().flatten().cloned();
    spec["initContainers"] = std::iter::once(sidecar).chain(others).collect();
    Ok(())
}

fn require_architecture(spec: &mut Value) -> Result<()> {
    let wanted = std::mem::replace(&mut spec["nodeSelector"]["kubernetes.io/arch"], agent::ARCHITECTURE.into());
    match wanted.as_str().filter(|wanted| *wanted != agent::ARCHITECTURE) {
        Some(other) => Err(Error::unsupported(format!("the provider has no agent for {other}; set `agent-image`"))),
        None => Ok(()),
    }
}

/// Takes after the first container, so that the pod keeps its class of service and meets the same quotas.
fn resources(spec: &Value, config: &Config) -> Value {
    let (first, mut resources) = (&spec["containers"][0]["resources"], json!({}));
    let amounts = [("cpu", CPU_REQUEST, config.agent_cpu.as_str()), ("memory", MEMORY, MEMORY)];
    for (resource, request, limit) in amounts.into_iter().filter(|_| spec["resources"].is_null()) {
        if !first["limits"][resource].is_null() {
            resources["limits"][resource] = limit.into();
        } else if !first["requests"][resource].is_null() {
            resources["requests"][resource] = request.into();
        }
    }
    resources
}

/// The remote kubelet's `/etc/hosts` would name the pod's remote address, and the agent needs the remote resolver to
/// find Davit. So the pod's own containers get both files as mounts.
fn give_local_names(plan: &mut Plan, inputs: &Inputs, ticket: &Ticket) {
    let spec = &mut plan.pod["spec"];
    let mut files = vec![("hosts", hosts(inputs.workload, &ticket.address))];
    if spec["dnsPolicy"] == "None" {
        files.push(("resolv.conf", resolv_conf(&spec["dnsConfig"].take())));
        spec["dnsPolicy"] = "ClusterFirst".into();
    }
    for container in each_container(spec) {
        for (name, _) in &files {
            let (mounts, path) = (&mut container["volumeMounts"], format!("/etc/{name}"));
            if !mounts.as_array().into_iter().flatten().any(|mount| mount["mountPath"] == path) {
                push(mounts, json!({"name": NAMES, "mountPath": path, "subPath": name}));
            }
        }
    }
    let file =
        |(name, text): (&str, String)| File { path: name.into(), content: text.into(), mode: 0o644, ..File::default() };
    let files: Vec<_> = files.into_iter().map(file).collect();
    let secret = secrets::files_secret(inputs.marks, NAMES, &files);
    push(&mut spec["volumes"], secrets::files_volume(NAMES, &secret, &files, 0o644));
    plan.secrets.push(secret);
}

/// As a kubelet writes it.
fn hosts(workload: &Workload, address: &str) -> String {
    let Workload { hostname, domain, host_aliases, .. } = workload;
    let mut text = String::from(
        "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n\
         fe00::0\tip6-localnet\nfe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n",
    );
    text += &match hostname.split_once('.') {
        _ if !domain.is_empty() => format!("{address}\t{hostname}.{domain}\t{hostname}\n"),
        Some((short, rest)) if rest.contains(".svc.") => format!("{address}\t{hostname}\t{short}\n"),
        _ => format!("{address}\t{hostname}\n"),
    };
    if !host_aliases.is_empty() {
        text += "\n# Entries added by HostAliases.\n";
        text.extend(host_aliases.iter().map(|(address, names)| format!("{address}\t{}\n", names.join("\t"))));
    }
    text
}

fn resolv_conf(dns: &Value) -> String {
    let list = |field: &str| dns[field].as_array().into_iter().flatten();
    let option = |option: &Value| {
        let name = option["name"].as_str().unwrap_or_default();
        option["value"].as_str().map_or(name.to_owned(), |value| format!("{name}:{value}"))
    };
    let line = |keyword, words: Vec<String>| (!words.is_empty()).then(|| format!("{keyword} {}\n", words.join(" ")));
    let searches = line("search", strings(list("searches").filter_map(Value::as_str)));
    let servers = list("nameservers").filter_map(Value::as_str).map(|server| format!("nameserver {server}\n"));
    searches.into_iter().chain(servers).chain(line("options", list("options").map(option).collect())).collect()
}

/// Whether the remote cluster's refusal of a pod is about the agent.
pub fn is_forbidden(error: &Error) -> bool {
    ["violates PodSecurity", "NET_ADMIN", AGENT].iter().all(|phrase| error.message.contains(phrase))
}

pub fn explain(error: Error) -> Error {
    if !is_forbidden(&error) {
        return error;
    }
    error.context(
        "the remote namespace's Pod Security level forbids NET_ADMIN, which the tunnel's agent needs; label it \
         pod-security.kubernetes.io/enforce=privileged, or use network `backend`",
    )
}
