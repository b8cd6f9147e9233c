use davit_model::{Capabilities, Description, Polling, Profile};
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

fn admit(features: &[&str], pod: &Pod, usage: &Usage) -> Verdict {
    let gate = Gate {
        name: "n",
        os: "linux",
        labels: &[("size".to_owned(), "4".to_owned())].into(),
        taints: &[],
        allocatable: &[("cpu".to_owned(), 2000), ("pods".to_owned(), 2)].into(),
        namespaces: Some(&["ns".to_owned()]),
        allow: Allowances::default(),
        tokens: false,
        provider: &provider(features),
    };
    gate.admit(pod, usage)
}

fn needs(cpu: &str) -> Value {
    json!({"name": cpu, "resources": {"requests": {"cpu": cpu}}})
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
        assert_eq!(verdict.err().map(|refusal| refusal.reason).as_deref(), reason, "{spec}");
    }
}

#[test]
fn room_and_ports_come_back_when_a_pod_ends() {
    let server = pod(json!({"containers": [{"name": "a", "ports": [{"containerPort": 80, "hostPort": 80}]}]}));
    let mut usage = Usage::default();
    let share = usage.claim(&server);
    assert_eq!(admit(&["*"], &server, &usage).unwrap_err().reason, "NodePorts");
    usage.claim(&pod(json!({})));
    let message = "Node didn't have enough resource: pods, requested: 1, used: 2, capacity: 2";
    assert_eq!(admit(&["*"], &server, &usage).unwrap_err().message, message);
    usage.release(share);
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
    assert_eq!(admit(&["volume.*"], &token("mine"), &usage).unwrap_err().reason, "NotAllowedOnNode");
}

#[test]
fn a_pod_of_another_namespace_is_kept_from_the_provider() {
    let mut stranger = pod(json!({}));
    stranger.metadata.namespace = Some("other".into());
    assert!(admit(&["*"], &stranger, &Usage::default()).unwrap_err().private);
}
