//! No generated pod gets more of the machine than its node allows.
//!
//! Each pod goes through admission and resolution, and what would reach the provider is then searched for host access.
//! The search shares no code with admission.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

use std::collections::BTreeSet;

use davit_kubelet::{Allowances, Offline, Resolved};
use davit_model::{Capabilities, Description, Polling, Profile, ProviderInfo, VolumeSource};
use fastrand::Rng;
use serde_json::{Value, json};

/// Those that a container runtime gives by default, less NET_RAW.
const HARMLESS_CAPABILITIES: &str =
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    HostPath,
    HostNamespaces,
    HostPorts,
    Privileged,
    Capabilities,
    Unconfined,
}

impl Access {
    fn is_allowed(self, allow: Allowances) -> bool {
        match self {
            Self::HostPath => allow.host_path,
            Self::HostNamespaces => allow.host_namespaces,
            Self::HostPorts => allow.host_ports || allow.host_namespaces,
            Self::Privileged => allow.privileged,
            Self::Capabilities => allow.capabilities || allow.privileged,
            Self::Unconfined => allow.unconfined || allow.privileged,
        }
    }
}

fn one_of(random: &mut Rng, choices: Value) -> Value {
    random.choice(choices.as_array().unwrap()).unwrap().clone()
}

/// Mostly null, so that many pods have only one thing for admission to find.
fn rarely(random: &mut Rng, choices: Value) -> Value {
    if random.u8(..14) == 0 { one_of(random, choices) } else { Value::Null }
}

fn security_context(random: &mut Rng) -> Value {
    let named = |name: &str| json!({"type": "Localhost", "localhostProfile": name});
    json!({
        "seccompProfile": rarely(random, json!([{"type": "Unconfined"}, {"type": "RuntimeDefault"}])),
        "appArmorProfile": rarely(random, json!([{"type": "Unconfined"}, named("unconfined"), named("web")])),
        "seLinuxOptions": rarely(random, json!([{"type": "spc_t"}, {"type": "container_t"}, {"level": "s0"}])),
        "windowsOptions": rarely(random, json!([{"hostProcess": true}, {"hostProcess": false}])),
    })
}

fn container(random: &mut Rng, name: &str, volume: &Value) -> Value {
    let capabilities = json!([["ALL"], ["all"], ["SYS_ADMIN"], ["cap_sys_module"], ["KILL", "CAP_CAP_BPF"], ["chown"]]);
    let mut context = security_context(random);
    context["privileged"] = rarely(random, json!([true, false]));
    context["procMount"] = rarely(random, json!(["Unmasked", "Default"]));
    context["capabilities"] = json!({"add": rarely(random, capabilities)});
    json!({
        "name": name,
        "image": "image",
        "securityContext": context,
        "ports": [{"containerPort": 80, "hostPort": rarely(random, json!([22, 1023, 1024, 8080]))}],
        "volumeMounts": [{"name": volume, "mountPath": "/v"}],
    })
}

fn random_pod(random: &mut Rng) -> Value {
    let name = one_of(random, json!(["v", "kube-api-access-x", "kube-api-access-", "default-token-x"]));
    let token = json!({"sources": [{"serviceAccountToken": {"path": "token"}}]});
    let mut volume = one_of(random, json!([{"emptyDir": {}}, {"projected": token}, {"hostPath": {"path": "/"}}]));
    volume["name"] = name.clone();
    let mut spec = json!({
        "hostNetwork": rarely(random, json!([true, false])),
        "hostPID": rarely(random, json!([true, false])),
        "hostIPC": rarely(random, json!([true, false])),
        "securityContext": security_context(random),
        "volumes": [volume],
        "containers": [container(random, "app", &name)],
    });
    if let Some(list) = random.choice(["initContainers", "ephemeralContainers", ""]).filter(|list| !list.is_empty()) {
        spec[list] = json!([container(random, "other", &name)]);
    }
    let profile = one_of(random, json!(["unconfined", "localhost/unconfined", "localhost/web"]));
    let app_armor = json!([{"container.apparmor.security.beta.kubernetes.io/app": profile}]);
    json!({"metadata": {"name": "p", "namespace": "ns", "uid": "u", "annotations": rarely(random, app_armor)}, "spec": spec})
}

fn random_provider(random: &mut Rng) -> ProviderInfo {
    let features = "init-containers ephemeral-containers volume.* security.* host-*".split(' ');
    let profile = Profile {
        features: features.chain(random.bool().then_some("tokens")).map(Into::into).collect(),
        endpoints: Vec::new(),
        files: Vec::new(),
        os: "linux".into(),
        deduplicates: true,
        backend_restarts: true,
        backend_probes: false,
        polling: Polling { changing_ms: 0, resting_ms: 0, batch: 1, per_minute: 0 },
    };
    let description =
        Description { name: "test".into(), version: "1".into(), summary: String::new(), settings: Vec::new() };
    let capabilities = Capabilities { containers: random.bool(), ..Capabilities::default() };
    ProviderInfo { description, profile, capabilities, digest: String::new() }
}

fn access_of(resolved: &Resolved, pod: &Value) -> BTreeSet<Access> {
    let workload = &resolved.workload;
    let containers = || workload.containers.iter().chain(&resolved.containers);
    let mut added = containers().flat_map(|container| &container.security.add_capabilities);
    let mut host_ports = containers().flat_map(|container| &container.ports).filter_map(|port| port.host_port);
    // A provider can also read the pod itself, for the fields that a workload lacks.
    let text = pod.to_string().to_lowercase();
    let found = [
        (Access::HostPath, workload.volumes.iter().any(|volume| matches!(volume.source, VolumeSource::HostPath(_)))),
        (Access::HostNamespaces, workload.host_network || workload.host_pid || workload.host_ipc),
        (Access::HostPorts, host_ports.any(|port| port < 1024)),
        (Access::Privileged, containers().any(|it| it.security.privileged) || text.contains("\"hostprocess\":true")),
        (Access::Capabilities, added.any(|name| !HARMLESS_CAPABILITIES.split(' ').any(|harmless| harmless == name))),
        (Access::Unconfined, ["unconfined", "unmasked", "spc_t"].iter().any(|word| text.contains(word))),
    ];
    found.into_iter().filter(|(_, is_found)| *is_found).map(|(access, _)| access).collect()
}

#[test]
fn no_pod_gets_host_access_past_its_nodes_allowances() {
    let mut granted = BTreeSet::new();
    for seed in 0..5000 {
        let random = &mut Rng::with_seed(seed);
        let allow = Allowances {
            host_path: random.bool(),
            host_namespaces: random.bool(),
            privileged: random.bool(),
            capabilities: random.bool(),
            unconfined: random.bool(),
            host_ports: random.bool(),
        };
        let pod = random_pod(random);
        let node = Offline { allow, ..Offline::default() };
        let Ok(resolved) = node.resolve(&serde_json::from_value(pod.clone()).unwrap(), &random_provider(random)) else {
            continue;
        };
        for access in access_of(&resolved, &pod) {
            assert!(access.is_allowed(allow), "seed {seed} gets {access:?} under {allow:?}: {pod}");
            granted.insert(access);
        }
    }
    assert_eq!(granted.len(), 6, "every kind of access is had where it is allowed, but only these were: {granted:?}");
}
