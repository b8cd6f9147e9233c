use davit_model::{Capabilities, Description, Polling, Profile, ProviderInfo};
use serde_json::{Value, json};

use super::*;

fn provider(features: &[&str]) -> ProviderInfo {
    let profile = Profile {
        features: features.iter().map(ToString::to_string).collect(),
        endpoints: Vec::new(),
        files: Vec::new(),
        os: "linux".into(),
        deduplicates: true,
        backend_restarts: false,
        backend_probes: true,
        polling: Polling { changing_ms: 0, resting_ms: 0, batch: 1, per_minute: 0 },
    };
    let description =
        Description { name: "test".into(), version: "1".into(), summary: String::new(), settings: Vec::new() };
    ProviderInfo { description, profile, capabilities: Capabilities::default(), digest: String::new() }
}

fn pod(mut spec: Value) -> Pod {
    spec.as_object_mut().unwrap().entry("containers").or_insert(json!([{"name": "a"}]));
    serde_json::from_value(json!({"metadata": {"namespace": "ns"}, "spec": spec})).unwrap()
}

fn judge(features: &[&str], allow: Allowances, pod: &Pod, usage: &Usage) -> Verdict {
    let gate = Gate {
        pressure: Default::default(),
        name: "n",
        os: "linux",
        labels: &[("size".to_owned(), "4".to_owned())].into(),
        taints: &[],
        allocatable: &[("cpu".to_owned(), 2000), ("pods".to_owned(), 2)].into(),
        advertised: &[],
        namespaces: Some(&["ns".to_owned()]),
        allow,
        tokens: false,
        provider: &provider(features),
    };
    gate.admit(pod, usage)
}

/// The warnings, or the refusal.
fn admit(features: &[&str], pod: &Pod, usage: &Usage) -> Result<Vec<String>, Refusal> {
    match judge(features, Allowances::default(), pod, usage) {
        Verdict::Admitted { warnings, .. } => Ok(warnings),
        refused => Err(refused.refusal().unwrap().clone()),
    }
}

fn needs(cpu: &str) -> Value {
    json!({"name": cpu, "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn a_backend_that_queues_is_limited_only_in_its_number_of_pods() {
    let (large, mut usage) = (pod(json!({"containers": [needs("64")]})), Usage::default());
    assert_eq!(admit(&["*"], &large, &usage).unwrap_err().reason.to_string(), "OutOfcpu");
    for _ in 0..2 {
        admit(&["queue"], &large, &usage).unwrap();
        usage.reserve(&large);
    }
    assert_eq!(admit(&["queue"], &large, &usage).unwrap_err().reason.to_string(), "OutOfpods");
}

#[test]
fn pods_are_refused_for_the_kubelets_reasons() {
    let affinity = |operator: &str| {
        let terms = json!([{"matchExpressions": [{"key": "size", "operator": operator, "values": ["3"]}]}]);
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
    };
    let sidecar = json!({"name": "s", "restartPolicy": "Always", "resources": {"requests": {"cpu": "600m"}}});
    for (spec, reason) in [
        (json!({"initContainers": [needs("2")], "containers": [needs("1500m")]}), None),
        (json!({"initContainers": [sidecar, needs("1500m")]}), Some("OutOfcpu")),
        (json!({"initContainers": [needs("1500m"), sidecar]}), None),
        (json!({"containers": [needs("2")], "overhead": {"cpu": "1m"}}), Some("OutOfcpu")),
        (json!({"resources": {"requests": {"cpu": "3"}}}), Some("OutOfcpu")),
        (json!({"nodeSelector": {"size": "5"}}), Some("NodeAffinity")),
        (affinity("Gt"), None),
        (affinity("Lt"), Some("NodeAffinity")),
        (json!({"os": {"name": "windows"}}), Some("PodOSNotSupported")),
        (json!({"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}}), Some("SysctlForbidden")),
        (json!({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}), Some("NotAllowedOnNode")),
        (json!({"hostPID": true}), Some("NotAllowedOnNode")),
        (json!({"containers": [{"name": "a", "securityContext": {"privileged": true}}]}), Some("NotAllowedOnNode")),
        (
            json!({"restartPolicy": "OnFailure", "containers": [{"name": "a"}, {"name": "b"}]}),
            Some("UnsupportedByProvider"),
        ),
    ] {
        let verdict = admit(&["*"], &pod(spec.clone()), &Usage::default());
        assert_eq!(verdict.err().map(|refusal| refusal.reason.to_string()).as_deref(), reason, "{spec}");
    }
}

#[test]
fn room_and_ports_come_back_when_a_pod_ends() {
    let server = pod(json!({"containers": [{"name": "a", "ports": [{"containerPort": 80, "hostPort": 8080}]}]}));
    let mut usage = Usage::default();
    let reservation = usage.reserve(&server);
    assert_eq!(admit(&["*"], &server, &usage).unwrap_err().reason, RefusalReason::NodePorts);
    usage.reserve(&pod(json!({})));
    let message = "Node didn't have enough resource: pods, requested: 1, used: 2, capacity: 2";
    assert_eq!(admit(&["*"], &server, &usage).unwrap_err().message, message);
    usage.release(reservation);
    assert_eq!(admit(&["*"], &server, &usage), Ok(Vec::new()));
}

#[test]
fn what_a_provider_lacks_is_named() {
    let usage = Usage::default();
    let nfs = pod(json!({"volumes": [{"name": "v", "nfs": {"server": "s", "path": "/"}}]}));
    assert!(
        admit(&[], &nfs, &usage).unwrap_err().message.contains("provider test does not support spec.volumes{v}.nfs")
    );
    let terminal = pod(json!({"containers": [{"name": "a", "tty": true}]}));
    assert_eq!(
        admit(&[], &terminal, &usage),
        Ok(vec!["provider test ignores spec.containers{a}.tty (feature tty)".into()])
    );
    let projected = json!({"sources": [{"serviceAccountToken": {"path": "token"}}]});
    let token = |name: &str| pod(json!({"volumes": [{"name": name, "projected": projected}]}));
    assert_eq!(admit(&[], &token("kube-api-access-x7k2p"), &usage), Ok(Vec::new()));
    assert_eq!(admit(&["volume.*"], &token("mine"), &usage).unwrap_err().reason, RefusalReason::NotAllowedOnNode);
}

#[test]
fn each_privilege_needs_the_allowance_that_its_refusal_names() {
    let secured = |context: Value| json!({"containers": [{"name": "a", "securityContext": context}]});
    let volume = |kind: &str, source: Value| json!({"volumes": [{"name": "kube-api-access-x", kind: source}]});
    let probe = json!({"httpGet": {"host": "192.0.2.1", "port": 80}});
    let none = Allowances::default();
    let host_path = ("host-path", Allowances { host_path: true, ..none });
    let capabilities = ("capabilities", Allowances { capabilities: true, ..none });
    let unconfined = ("unconfined", Allowances { unconfined: true, ..none });
    for (spec, (flag, allow)) in [
        (volume("hostPath", json!({"path": "/"})), host_path),
        (volume("gitRepo", json!({"repository": "r"})), host_path),
        (volume("flexVolume", json!({"driver": "d"})), host_path),
        (secured(json!({"capabilities": {"add": ["ALL"]}})), capabilities),
        (secured(json!({"capabilities": {"add": ["KILL", "cap_sys_admin"]}})), capabilities),
        (secured(json!({"seccompProfile": {"type": "Unconfined"}})), unconfined),
        (secured(json!({"procMount": "Unmasked"})), unconfined),
        (json!({"securityContext": {"seLinuxOptions": {"type": "spc_t"}}}), unconfined),
        (
            json!({"containers": [{"name": "a", "ports": [{"containerPort": 22, "hostPort": 22}]}]}),
            ("host-ports", Allowances { host_ports: true, ..none }),
        ),
        (
            json!({"containers": [{"name": "a", "livenessProbe": probe}]}),
            ("host-namespaces", Allowances { host_namespaces: true, ..none }),
        ),
    ] {
        let judge = |allow| judge(&["*"], allow, &pod(spec.clone()), &Usage::default());
        let Verdict::Forbidden(refusal) = judge(none) else { panic!("{spec} is not forbidden") };
        assert!(refusal.message.ends_with(&format!("--allow {flag}")), "{}", refusal.message);
        assert_eq!(judge(allow).refusal(), None, "{spec}");
    }
    let baseline = pod(secured(json!({"capabilities": {"add": ["NET_BIND_SERVICE", "chown"], "drop": ["ALL"]}})));
    assert_eq!(admit(&["*"], &baseline, &Usage::default()), Ok(Vec::new()));
}

#[test]
fn a_pod_past_a_limit_is_refused_and_one_at_it_is_not() {
    let naming = |count: usize| {
        let sources: Vec<_> = (0..count).map(|n| json!({"configMapRef": {"name": format!("m{n}")}})).collect();
        admit(&["*"], &pod(json!({"containers": [{"name": "a", "envFrom": sources}]})), &Usage::default())
    };
    assert_eq!(naming(256), Ok(Vec::new()));
    assert_eq!(naming(257).unwrap_err().reason, RefusalReason::PodTooLarge);
}

#[test]
fn only_a_status_that_shows_a_start_gets_a_forbidden_pod_a_permit() {
    let with_status = |status: Value| {
        let mut stranger = pod(json!({}));
        stranger.metadata.namespace = Some("other".into());
        stranger.status = serde_json::from_value(status).unwrap();
        judge(&["*"], Allowances::default(), &stranger, &Usage::default())
    };
    let container = |state: Value| json!([{"name": "a", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}]);
    assert!(matches!(with_status(json!({"phase": "Pending"})), Verdict::Forbidden(_)));
    let refused_and_deleted = json!({
        "reason": "NamespaceNotAllowed",
        "message": "Pod was rejected: no",
        "containerStatuses": container(json!({"terminated": {"exitCode": 137}})),
    });
    assert!(matches!(with_status(refused_and_deleted), Verdict::Forbidden(_)));
    let running = with_status(json!({"containerStatuses": container(json!({"running": {}}))}));
    assert!(matches!(running, Verdict::Adopted { objection: Some(_), .. }));
}
