use std::collections::BTreeMap;
use std::sync::Arc;

use davit_lifecycle::{Gate, ObjectKind, PodExt, Usage, Verdict};
use davit_model::{
    Capabilities, Container, Description, EnvValue, File, Polling, Profile, ProviderInfo, Role, VolumeSource,
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{Inputs, NodeInputs};
use crate::config::NodeConfig;
use crate::sources::Object;

/// Runs pods whole, and takes no tokens.
fn provider() -> ProviderInfo {
    let profile = Profile {
        features: vec!["volume.*".into()],
        endpoints: Vec::new(),
        files: Vec::new(),
        os: "linux".into(),
        deduplicates: true,
        backend_restarts: true,
        backend_probes: true,
        polling: Polling { changing_ms: 0, resting_ms: 0, batch: 1, per_minute: 0 },
    };
    let description =
        Description { name: "test".into(), version: "1".into(), summary: String::new(), settings: Vec::new() };
    ProviderInfo { description, profile, capabilities: Capabilities::default(), digest: String::new() }
}

/// A pod that has begun, so that the gate adopts it whatever it holds.
struct Fixture {
    pod: Pod,
    config: NodeConfig,
    allocatable: BTreeMap<String, u64>,
    objects: Vec<(ObjectKind, &'static str, Value)>,
}

impl Fixture {
    fn new(spec: Value) -> Self {
        let metadata =
            json!({"name": "p", "namespace": "ns", "uid": "u", "labels": {"b": "2", "a": "say \"hi\"\n\u{1}é"}});
        let status = json!({"conditions": [{"type": "PodReadyToStartContainers", "status": "True"}]});
        Self {
            pod: serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap(),
            config: NodeConfig::new("n".into(), [192, 0, 2, 1].into(), 10250),
            allocatable: [("cpu".to_owned(), 4000)].into(),
            objects: vec![
                (ObjectKind::ConfigMap, "map", json!({"K": "$(A)", "L": "l"})),
                (ObjectKind::Secret, "secret", json!({"S": "hush"})),
            ],
        }
    }

    fn with(container: Value) -> Self {
        Self::new(json!({"containers": [container]}))
    }

    fn inputs(&self) -> Inputs {
        let provider = provider();
        let gate = Gate {
            pressure: Default::default(),
            name: "n",
            os: "linux",
            labels: &BTreeMap::new(),
            taints: &[],
            allocatable: &self.allocatable,
            advertised: &[],
            namespaces: None,
            allow: self.config.allow.everywhere,
            tokens: false,
            provider: &provider,
        };
        let Verdict::Adopted { permit, .. } = gate.admit(&self.pod, &Usage::default()) else { panic!("not adopted") };
        let node = NodeInputs { config: Arc::new(self.config.clone()), allocatable: self.allocatable.clone() };
        let mut inputs = Inputs::new(permit.admit(Arc::new(self.pod.clone())).unwrap(), node, &provider, Vec::new());
        let fetched = &mut inputs.fetched;
        fetched.service_variables = vec![("SVC".into(), "svc".into())];
        for (kind, name, data) in &self.objects {
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into).into_bytes();
            let data = data.as_object().unwrap().iter().map(|(key, value)| (key.clone(), text(value))).collect();
            let object = Object { data, secret_type: "kubernetes.io/dockerconfigjson".into(), ..Object::default() };
            fetched.objects.insert((*kind, (*name).into()), Ok(Some(Arc::new(object))));
        }
        fetched.objects.insert((ObjectKind::Secret, "forbidden".into()), Err("403".into()));
        fetched.tokens.insert(("v".into(), "token".into()), Ok("jwt".into()));
        inputs.read_pull_secrets();
        inputs
    }

    fn container(&self) -> Result<Container, String> {
        self.inputs().container(Role::App, &self.pod.pod_spec().containers[0], Some(""))
    }

    fn files(&self) -> Result<Vec<File>, String> {
        match self.inputs().volumes().next().unwrap()?.source {
            VolumeSource::Files(files) => Ok(files),
            _ => Err("not files".into()),
        }
    }
}

fn value_of(variable: Value) -> Result<Option<EnvValue>, String> {
    let earlier = [json!({"name": "A", "value": "a"}), json!({"name": "EMPTY"})];
    let from = json!([{"configMapRef": {"name": "map"}, "prefix": "M_"}, {"secretRef": {"name": "secret"}}]);
    let env = json!([earlier[0], earlier[1], variable, {"name": "LATER", "value": "z"}]);
    let container = json!({"name": "c", "envFrom": from, "env": env, "resources": {"requests": {"cpu": "250m"}}});
    Ok(Fixture::with(container).container()?.env.into_iter().find(|found| found.name == "X").map(|found| found.value))
}

#[test]
fn references_expand_once_from_earlier_variables() {
    for (text, expanded) in [
        ("$(A)$(SVC)$(EMPTY)", "asvc"),
        ("$$(A) $$$(A) $$ $", "$(A) $a $ $"),
        ("$(LATER) $(A $A", "$(LATER) $(A $A"),
        ("$($(A))", "$($(A))"),
        ("$(M_K)", "$(A)"),
    ] {
        assert_eq!(value_of(json!({"name": "X", "value": text})), Ok(Some(EnvValue::Plain(expanded.into()))), "{text}");
    }
    assert_eq!(value_of(json!({"name": "X", "value": "is $(S)"})), Ok(Some(EnvValue::Secret("is hush".into()))));
}

#[test]
fn expansion_that_doubles_is_refused() {
    let doubling = (0..64).map(|step| json!({"name": "A", "value": if step == 0 { "x" } else { "$(A)$(A)" }}));
    let error = Fixture::with(json!({"name": "c", "env": doubling.collect::<Vec<_>>()})).container().unwrap_err();
    assert!(error.contains("more than 4 MiB"), "{error}");
}

#[test]
fn values_come_from_fields_resources_and_objects() {
    let plain = |text: &str| Ok(Some(EnvValue::Plain(text.into())));
    for (source, expected) in [
        (json!({"fieldRef": {"fieldPath": "metadata.labels['b']"}}), plain("2")),
        (json!({"fieldRef": {"fieldPath": "status.hostIP"}}), plain("192.0.2.1")),
        (json!({"fieldRef": {"fieldPath": "status.podIP"}}), Ok(Some(EnvValue::PodIp))),
        (json!({"resourceFieldRef": {"resource": "requests.cpu", "divisor": "0"}}), plain("1")),
        (json!({"resourceFieldRef": {"resource": "limits.cpu", "divisor": "1m"}}), plain("4000")),
        (json!({"secretKeyRef": {"name": "none", "key": "k", "optional": true}}), Ok(None)),
        (json!({"secretKeyRef": {"name": "none", "key": "k"}}), Err("secret \"none\" not found".into())),
        (
            json!({"secretKeyRef": {"name": "secret", "key": "k"}}),
            Err("couldn't find key k in Secret ns/secret".into()),
        ),
        (
            json!({"secretKeyRef": {"name": "forbidden", "key": "k", "optional": true}}),
            Err("failed to sync secret cache: 403".into()),
        ),
    ] {
        assert_eq!(value_of(json!({"name": "X", "valueFrom": source})), expected, "{source}");
    }
}

#[test]
fn a_sub_path_cannot_leave_its_volume() {
    let mounted = |value: &str| {
        let mounts = json!([{"name": "v", "mountPath": "/m", "subPathExpr": "$(A)"}]);
        let container =
            Fixture::with(json!({"name": "c", "env": [{"name": "A", "value": value}], "volumeMounts": mounts}))
                .container();
        container.map(|container| container.mounts[0].sub_path.clone()).ok()
    };
    assert_eq!(["a/b", "", "/etc", "a/../.."].map(mounted), [Some("a/b".into()), None, None, None]);
}

#[test]
fn projected_files_get_their_modes_and_owners() {
    let sources = json!([
        {"configMap": {"name": "map", "items": [{"key": "L", "path": "./dir/l", "mode": 0o400}, {"key": "no", "path": "no"}], "optional": true}},
        {"downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
        {"serviceAccountToken": {"path": "token"}},
    ]);
    let volumes = json!([{"name": "v", "projected": {"sources": sources}}]);
    let fixture = Fixture::new(
        json!({"containers": [{"name": "c"}], "securityContext": {"runAsUser": 7, "fsGroup": 9}, "volumes": volumes}),
    );
    let listed = |file: File| {
        format!("{} {:o} {}:{} {}", file.path, file.mode, file.uid, file.gid, String::from_utf8(file.content).unwrap())
    };
    let expected = ["dir/l 440 0:9 l", "labels 644 0:9 a=\"say \\\"hi\\\"\\n\\x01é\"\nb=\"2\"", "token 640 7:9 jwt"];
    assert_eq!(fixture.files().unwrap().into_iter().map(listed).collect::<Vec<_>>(), expected);
}

#[test]
fn a_missing_key_holds_back_only_a_volume_that_is_mounted() {
    let volumes = json!([{"name": "v", "secret": {"secretName": "secret", "items": [{"key": "no", "path": "p"}]}}]);
    assert_eq!(Fixture::new(json!({"containers": [], "volumes": volumes})).files(), Ok(Vec::new()));
    let containers = json!([{"name": "c", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}]);
    let error = Fixture::new(json!({"containers": containers, "volumes": volumes})).files().unwrap_err();
    assert_eq!(error, "MountVolume.SetUp failed for volume \"v\" : references non-existent secret key: no");
}

#[test]
fn pull_secrets_match_by_host_port_and_path() {
    let keys = ["host:443", "https://*.example.com/v2/", "a.example.com/team", "https://index.docker.io/v1/"];
    let mut auths: serde_json::Map<_, _> =
        keys.iter().map(|key| ((*key).into(), json!({"username": key, "password": "p"}))).collect();
    auths.insert("encoded.io".into(), json!({"auth": "dTpwOnE="}));
    let mut fixture = Fixture::new(json!({"containers": [], "imagePullSecrets": [{"name": "pull"}, {"name": "none"}]}));
    fixture.objects.push((ObjectKind::Secret, "pull", json!({".dockerconfigjson": {"auths": auths}})));
    let inputs = fixture.inputs();
    for (image, users) in [
        ("host:443/app:1", vec![keys[0]]),
        ("host:444/app", vec![]),
        ("a.example.com/team/app", vec![keys[2], keys[1]]),
        ("a.b.example.com/app", vec![]),
        ("nginx", vec![keys[3]]),
    ] {
        assert_eq!(
            inputs.credentials(image).iter().map(|found| found.username.clone()).collect::<Vec<_>>(),
            users,
            "{image}"
        );
    }
    assert_eq!(inputs.credentials("encoded.io/app")[0].password, "p:q");
    assert_eq!(inputs.unusable_pull_secrets(), ["none"]);
}

#[test]
fn cluster_dns_is_merged_with_the_pods_own() {
    let own = json!({"nameservers": ["192.0.2.9"], "options": [{"name": "ndots", "value": "2"}, {"name": "edns0"}]});
    let mut fixture = Fixture::new(json!({"containers": [], "dnsConfig": own}));
    fixture.config.cluster_dns = vec![[192, 0, 2, 53].into()];
    let dns = fixture.inputs().dns().unwrap();
    assert_eq!(dns.servers, ["192.0.2.53", "192.0.2.9"]);
    assert_eq!(dns.searches, ["ns.svc.cluster.local", "svc.cluster.local", "cluster.local"]);
    assert_eq!(dns.options, ["ndots:2", "edns0"]);
}

#[test]
fn a_large_key_that_is_named_many_times_stops_at_the_budget() {
    let many = |entry: fn(usize) -> Value| (0..1000).map(entry).collect::<Vec<_>>();
    let mounts = json!([{"name": "v", "mountPath": "/v"}]);
    let items = many(|n| json!({"key": "k", "path": format!("f{n}")}));
    let keys = many(|n| json!({"name": format!("V{n}"), "valueFrom": {"secretKeyRef": {"name": "big", "key": "k"}}}));
    let prefixed = many(|n| json!({"prefix": format!("P{n}"), "secretRef": {"name": "big"}}));
    let shares = many(|n| json!({"name": format!("v{n}"), "azureFile": {"secretName": "big", "shareName": "s"}}));
    for (container, volumes) in [
        (
            json!({"name": "c", "volumeMounts": mounts}),
            json!([{"name": "v", "secret": {"secretName": "big", "items": items}}]),
        ),
        (json!({"name": "c", "env": keys}), json!([])),
        (json!({"name": "c", "envFrom": prefixed}), json!([])),
        (json!({"name": "c"}), json!(shares)),
    ] {
        let mut fixture = Fixture::new(json!({"containers": [container], "volumes": volumes}));
        fixture.objects.push((ObjectKind::Secret, "big", json!({"k": "x".repeat(1 << 20)})));
        let inputs = fixture.inputs();
        let holds_the_key = |source: &VolumeSource| matches!(source, VolumeSource::Other(it) if !it.secret.is_empty());
        assert!(inputs.volumes().flatten().filter(|volume| holds_the_key(&volume.source)).count() < 16);
        let error = inputs.container(Role::App, &fixture.pod.pod_spec().containers[0], None).unwrap_err();
        assert!(error.contains("more than 16 MiB"), "{error}");
    }
}

#[test]
fn only_the_token_and_what_hid_under_its_name_are_left_out() {
    let volumes = json!([
        {"name": "kube-api-access-real", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
        {"name": "kube-api-access-host", "hostPath": {"path": "/"}},
        {"name": "kube-api-access-scratch", "emptyDir": {}},
    ]);
    let mut fixture = Fixture::new(json!({"containers": [], "volumes": volumes}));
    let kept = |fixture: &Fixture| fixture.inputs().volume_outlines().into_iter().map(|it| it.name).collect::<Vec<_>>();
    assert_eq!(kept(&fixture), ["kube-api-access-scratch"]);
    fixture.config.allow.everywhere.host_path = true;
    assert_eq!(kept(&fixture), ["kube-api-access-host", "kube-api-access-scratch"]);
}
