use super::*;
use crate::config::tests::config;
use crate::files::{FileSetting, PodFiles};
use crate::script::Script;

struct Case {
    settings: Vec<(&'static str, &'static str)>,
    workload: Workload,
    spec: Value,
    script: Option<&'static str>,
    pod_files: PodFiles,
    has_disk: bool,
    metadata: Value,
    ticket: Option<network::Ticket>,
}

impl Default for Case {
    fn default() -> Self {
        let (workload, spec) = (testing::workload(), main_with(json!({})));
        Self {
            settings: Vec::new(),
            workload,
            spec,
            script: None,
            pod_files: PodFiles::default(),
            has_disk: true,
            metadata: Value::Null,
            ticket: None,
        }
    }
}

impl Case {
    fn try_plan(&self) -> Result<Plan> {
        let config = config(&self.settings)?;
        let script = self.script.map(|text| Script::new(text, &config, !self.workload.annotations.is_empty()));
        plan(&Inputs {
            config: &config,
            marks: &Marks::of(&self.workload.id),
            workload: &self.workload,
            local: &json!({"metadata": self.metadata, "spec": self.spec}),
            script: script.as_ref(),
            pod_files: &self.pod_files,
            has_disk: self.has_disk,
            ticket: self.ticket.as_ref(),
        })
    }

    fn spec(&self) -> Value {
        self.try_plan().unwrap().pod["spec"].take()
    }

    fn main(&self) -> Value {
        self.spec()["containers"][0].take()
    }

    fn warnings(&self) -> Vec<&str> {
        self.try_plan().unwrap().warnings.iter().map(|(reason, _)| *reason).collect()
    }
}

fn main_with(mut fields: Value) -> Value {
    fields["name"] = "main".into();
    json!({"containers": [fields]})
}

fn with_files(files: Vec<File>) -> Case {
    let volumes = vec![Volume { name: "v".into(), source: VolumeSource::Files(files) }];
    Case { workload: Workload { volumes, ..testing::workload() }, ..Case::default() }
}

#[test]
fn local_placement_and_identity_stay_behind() {
    let mut case =
        Case { spec: main_with(json!({"volumeMounts": [{"name": "kube-api-access-x"}]})), ..Case::default() };
    for field in ["nodeName", "serviceAccountName", "tolerations", "priorityClassName", "affinity", "imagePullSecrets"]
    {
        case.spec[field] = "local".into();
    }
    case.spec["restartPolicy"] = "Never".into();
    let spec = case.spec();
    assert!(!spec.to_string().contains("local") && !spec.to_string().contains("kube-api-access"), "{spec}");
    assert_eq!((&spec["restartPolicy"], &spec["automountServiceAccountToken"]), (&json!("Never"), &json!(false)));
}

#[test]
fn secrets_stay_out_of_the_spec_and_nothing_is_expanded_twice() {
    let written = json!({"args": ["$(KEY)"], "env": [{"name": "URL", "value": "http://$(IP)"}], "envFrom": [{}]});
    let mut case = Case { spec: main_with(written), ..Case::default() };
    let env = [
        ("IP", EnvValue::PodIp),
        ("URL", EnvValue::Plain("http://$(IP)".into())),
        ("KEY", EnvValue::Secret("hunter2".into())),
        ("TEXT", EnvValue::Plain("$(KEY) $$".into())),
    ];
    case.workload.containers[0].env = env.map(|(name, value)| EnvVar { name: name.into(), value }).into();
    case.workload.containers[0].args = strings(["hunter2"]);
    let (plan, main) = (case.try_plan().unwrap(), case.main());
    assert!(!plan.pod.to_string().contains("hunter2"));
    assert_eq!(plan.secrets[0]["data"], json!({"KEY": "aHVudGVyMg=="}));
    assert_eq!((&main["args"], &main["envFrom"]), (&json!(["$(KEY)"]), &Value::Null));
    assert_eq!((&main["env"][2]["value"], &main["env"][3]["value"]), (&json!("$$(KEY) $$$$"), &json!("http://$(IP)")));
}

#[test]
fn a_limit_is_read_where_the_pod_runs() {
    let env = json!([{"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}}]);
    let mut case = Case { spec: main_with(json!({"env": env})), ..Case::default() };
    case.workload.containers[0].env.push(EnvVar { name: "CPUS".into(), value: EnvValue::Plain("100000".into()) });
    assert_eq!(case.main()["env"], env);
}

#[test]
fn a_host_name_gets_its_domain_only_once() {
    let mut case = Case::default();
    case.workload.hostname = "db-0.db.default.svc.cluster.local".into();
    case.spec["setHostnameAsFQDN"] = true.into();
    assert_eq!(case.spec()["hostname"], "db-0");
}

#[test]
fn files_are_listed_only_where_they_must_be() {
    let file = |path: &str, mode, uid| File { path: path.into(), mode, uid, ..File::default() };
    let source = |files| with_files(files).spec()["volumes"][0]["secret"].take();
    let flat = source(vec![file("a", 0o400, 0), file("b", 0o400, 0)]);
    assert_eq!((&flat["defaultMode"], &flat["items"]), (&json!(0o400), &Value::Null));
    let nested = source(vec![file("x/é", 0o600, 1000)]);
    assert_eq!((&nested["items"][0]["path"], &nested["items"][0]["mode"]), (&json!("x/é"), &json!(0o644)));
}

#[test]
fn headroom_then_debug_shape_the_resources() {
    let requests = json!({"cpu": "500m", "memory": "1000Mi", "ephemeral-storage": "2Gi"});
    let mut case = Case { spec: main_with(json!({"resources": {"requests": requests}})), ..Case::default() };
    assert_eq!(case.main()["resources"], json!({"requests": requests}));
    case.settings.push(("limit-headroom", "true"));
    assert_eq!(case.main()["resources"], json!({"requests": requests, "limits": {"cpu": "1500m", "memory": "1200Mi"}}));
    case.settings.push(("debug", "true"));
    let scaled = json!({"cpu": "50m", "memory": "1000Mi", "ephemeral-storage": "2Mi"});
    assert_eq!(case.main()["resources"], json!({"requests": scaled, "limits": {"cpu": "150m", "memory": "1200Mi"}}));
    case.has_disk = false;
    assert_eq!(case.main()["resources"]["requests"], json!({"cpu": "50m", "memory": "1000Mi"}));
    assert_eq!(case.warnings(), ["EphemeralStorageUnsupported"]);
}

#[test]
fn defaults_fill_only_what_the_pod_left_open() {
    let settings =
        vec![("default-memory", "1Gi"), ("user", "ann:7:8"), ("dns-servers", "192.0.2.1"), ("image", "base")];
    let mut case = Case { settings, ..Case::default() };
    case.workload.containers[0].image = "default".into();
    let main = case.main();
    assert_eq!(main["securityContext"], json!({"runAsUser": 7, "runAsGroup": 8}));
    assert_eq!((&main["image"], &main["resources"]["requests"]["memory"]), (&json!("base"), &json!("1Gi")));
    assert_eq!(case.spec()["dnsConfig"], json!({"nameservers": ["192.0.2.1"]}));

    case.spec = main_with(json!({"securityContext": {"runAsUser": 1}, "resources": {"requests": {"memory": "5Mi"}}}));
    case.workload.annotations = pairs([(IMAGE_ANNOTATION, "own")]);
    let main = case.main();
    assert_eq!(main["securityContext"], json!({"runAsUser": 1}));
    assert_eq!((&main["image"], &main["resources"]["requests"]["memory"]), (&json!("own"), &json!("5Mi")));
}

#[test]
fn a_script_goes_before_the_command_and_needs_one() {
    let mut case = Case { script: Some("setup"), ..Case::default() };
    assert_eq!(case.warnings(), ["ScriptSkipped"]);
    case.workload.annotations = pairs([(crate::script::ANNOTATION, "setup")]);
    assert_eq!(case.try_plan().err().unwrap().kind, ErrorKind::Invalid);
    case.spec = main_with(json!({"command": ["echo", "it's one word"]}));
    assert_eq!(case.main()["command"], json!(["sh", "/davit-scripts/boot", "echo", "it's one word"]));
}

#[test]
fn scripts_are_named_by_content_however_they_were_saved() {
    let name = |text| Script::new(text, &Config::default(), false).name();
    assert_eq!(name("\u{feff}a\r\nb\r\n"), name("a\nb\n"));
    assert_ne!(name("a"), name("b"));
}

#[test]
fn large_files_bring_a_receiver_and_small_ones_do_not() {
    let item = |destination: &str| FileSetting { source: "x".into(), destination: destination.into(), mode: 0o644 };
    let mut case = Case { settings: vec![("files", "x")], ..Case::default() };
    case.pod_files.small.push((item("/shared/x"), b"x".into()));
    assert_eq!(case.spec()["initContainers"], Value::Null);
    case.pod_files.large = vec![item("/shared/big"), item("/shared-not/big")];
    assert_eq!(case.spec()["initContainers"][0]["name"], crate::remote_pod::RECEIVER);
    let main = case.main();
    let paths: Vec<_> = main["volumeMounts"].as_array().unwrap().iter().map(|mount| &mount["mountPath"]).collect();
    assert_eq!(paths, ["/shared", "/shared/x", "/shared-not/big"]);
}

#[test]
fn a_misspelt_annotation_is_refused() {
    let workload = Workload { annotations: pairs([("kubernetes.davit.dev/scripts", "x")]), ..testing::workload() };
    assert!(
        Case { workload, ..Case::default() }.try_plan().err().unwrap().message.contains("kubernetes.davit.dev/script")
    );
}

#[test]
fn only_what_the_operator_names_is_passed_and_the_operators_values_win() {
    let settings = vec![
        ("pass-labels", "*"),
        ("labels", "team=fixed"),
        ("pass-annotations", "volcano.sh/*"),
        ("pass-tolerations", "gpu"),
        ("pass-node-selectors", "zone,pool"),
        ("node-selector", "pool=batch"),
        ("pass-priority-classes", "low"),
        ("priority-class", "usual"),
        ("scheduler", "volcano"),
    ];
    let mut case = Case { settings, ..Case::default() };
    let forged = json!({"queue": "q", "team": "own", "davit.dev/owner": "x", "user.davit.dev/y": ""});
    case.metadata = json!({"labels": forged, "annotations": {"volcano.sh/group": "g", "private": "p"}});
    case.spec["tolerations"] = json!([{"key": "gpu", "value": "a"}, {"key": "other"}, {"operator": "Exists"}]);
    case.spec["nodeSelector"] = json!({"zone": "z", "pool": "own", "type": "virtual-kubelet"});
    case.spec["priorityClassName"] = "low".into();

    let pod = case.try_plan().unwrap().pod;
    let (labels, annotations, spec) = (&pod["metadata"]["labels"], &pod["metadata"]["annotations"], &pod["spec"]);
    assert_eq!((&labels["queue"], &labels["team"]), (&json!("q"), &json!("fixed")));
    assert!(labels["davit.dev/owner"] == crate::marks::owner() && labels.get("user.davit.dev/y").is_none());
    assert!(annotations["volcano.sh/group"] == "g" && annotations.get("private").is_none());
    assert_eq!(spec["tolerations"], json!([{"key": "gpu", "value": "a"}]));
    assert_eq!(spec["nodeSelector"], json!({"zone": "z", "pool": "batch"}));
    assert!(spec["priorityClassName"] == "low" && spec["schedulerName"] == "volcano");

    case.spec["priorityClassName"] = "system-node-critical".into();
    assert_eq!(case.spec()["priorityClassName"], "usual");
}

#[test]
fn the_agent_comes_first_and_alone_has_the_ticket_and_the_remote_resolver() {
    let ticket = Some(network::Ticket { address: "10.244.1.7".into(), secret: "the-token".into() });
    let settings = vec![("user", "1000"), ("agent-image", "agent"), ("agent-proxy", "http://ann:the-password@p:1")];
    let mut case = Case { ticket, settings, ..Case::default() };
    case.spec["dnsPolicy"] = "None".into();
    case.spec["dnsConfig"] = json!({"nameservers": ["10.96.0.10"]});
    case.spec["containers"][0]["resources"] = json!({"limits": {"cpu": "1"}, "requests": {"memory": "1Gi"}});

    let spec = case.spec();
    assert!(!spec.to_string().contains("the-token") && !spec.to_string().contains("the-password"));
    let (agent, main) = (&spec["initContainers"][0], &spec["containers"][0]);
    assert!(agent["securityContext"]["runAsUser"] == 0 && agent["volumeMounts"].is_null());
    assert_eq!(agent["resources"], json!({"limits": {"cpu": "250m"}, "requests": {"memory": "64Mi"}}));
    assert!(spec["dnsPolicy"] == "ClusterFirst" && spec["dnsConfig"].is_null());
    assert!(main["volumeMounts"][1]["mountPath"] == "/etc/resolv.conf" && !main.to_string().contains("DAVIT_TICKET"));
}
