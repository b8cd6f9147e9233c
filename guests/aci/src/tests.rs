use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use davit_sdk::*;
use serde_json::{Value, json};

use crate::group::{NodeDefaults, translate};
use crate::logs::Cursor;
use crate::network::Network;
use crate::sizing::Basis;
use crate::status::Group;
use crate::{Aci, analytics, backoff, capacity, streams};

fn pod(edit: impl FnOnce(&mut Container)) -> Workload {
    let mut workload = testing::workload();
    edit(&mut workload.containers[0]);
    workload
}

fn on(network: Network, workload: &Workload) -> Result<Value> {
    Ok(translate(workload, &NodeDefaults { network, ..NodeDefaults::default() })?["properties"].take())
}

fn main_of(workload: &Workload) -> Value {
    on(Network::None, workload).unwrap()["containers"][0]["properties"].take()
}

fn sized(requests: &[(&str, u64)], limits: &[(&str, u64)]) -> Value {
    let amounts = |amounts: &[(&str, u64)]| amounts.iter().map(|(name, amount)| (name.to_string(), *amount)).collect();
    main_of(&pod(|c| (c.requests, c.limits) = (amounts(requests), amounts(limits))))["resources"].take()
}

fn with_volume(source: VolumeSource) -> Result<Value> {
    let mut workload = pod(|c| c.mounts = vec![Mount { volume: "v".into(), path: "/v".into(), ..Mount::default() }]);
    workload.volumes = vec![Volume { name: "v".into(), source }];
    let mut group = on(Network::None, &workload)?;
    assert_eq!(group["volumes"][0]["name"], group["containers"][0]["properties"]["volumeMounts"][0]["name"]);
    assert!(group["volumes"][0]["name"].as_str().unwrap().len() >= 5);
    Ok(group["volumes"][0].take())
}

fn other(kind: &str, spec: Value, secret: &[(&str, &str)]) -> VolumeSource {
    let secret = secret.iter().map(|(key, value)| (key.to_string(), value.as_bytes().into())).collect();
    VolumeSource::Other(OtherVolume { kind: kind.into(), json: spec.to_string(), secret })
}

fn port(number: u16, protocol: &str) -> Port {
    Port { container_port: number, protocol: protocol.into(), ..Port::default() }
}

fn report(group: Value) -> Report {
    serde_json::from_value::<Group>(group).unwrap().report("g")
}

#[test]
fn args_follow_the_command_and_alone_are_refused() {
    let both = pod(|c| (c.command, c.args) = (strings(["sh", "-c"]), strings(["a b"])));
    assert_eq!(main_of(&both)["command"], json!(["sh", "-c", "a b"]));
    let error = on(Network::None, &pod(|c| c.args = strings(["x"]))).unwrap_err();
    assert!(error.message.starts_with("container main: ACI cannot pass args"), "{error:?}");
}

#[test]
fn absent_requests_get_defaults_and_others_round_up() {
    assert_eq!(sized(&[], &[]), json!({"requests": {"cpu": 1.0, "memoryInGB": 1.5}}));
    assert_eq!(
        sized(&[("cpu", 251), ("memory", 128 << 20)], &[]),
        json!({"requests": {"cpu": 0.26, "memoryInGB": 0.2}})
    );
    assert_eq!(sized(&[("cpu", 0), ("memory", 1)], &[]), json!({"requests": {"cpu": 0.01, "memoryInGB": 0.1}}));
}

#[test]
fn a_group_has_room_for_limits_and_init_containers() {
    use {Basis::*, Role::*};
    // Each container is a role, a request and a limit in GB, where 0 is none. Each result is a request and a limit.
    let check = |size_by, containers: &[(Role, u64, u64)], expected: Value, events: &[&str]| {
        let memory = |gb: u64| Vec::from_iter((gb > 0).then(|| ("memory".to_owned(), gb * 1_000_000_000)));
        let container = |&(role, request, limit): &(Role, u64, u64)| Container {
            role,
            requests: memory(request),
            limits: memory(limit),
            ..testing::container("c")
        };
        let workload = Workload { containers: containers.iter().map(container).collect(), ..testing::workload() };
        let group = translate(&workload, &NodeDefaults { size_by, ..NodeDefaults::default() }).unwrap();
        let apps = group["properties"]["containers"].as_array().unwrap().iter();
        let sizes =
            apps.map(|app| ["requests", "limits"].map(|it| app["properties"]["resources"][it]["memoryInGB"].clone()));
        assert_eq!(json!(sizes.collect::<Vec<_>>()), expected, "{containers:?}");
        assert_eq!(strings(testing::take_events().into_iter().map(|event| event.reason)), events, "{containers:?}");
    };
    check(Limits, &[(App, 1, 2)], json!([[2.0, 2.0]]), &[]);
    check(Requests, &[(App, 1, 2)], json!([[1.0, 1.0]]), &["LimitCapped"]);
    check(Limits, &[(App, 1, 999)], json!([[240.0, 240.0]]), &["LimitCapped"]);
    check(Limits, &[(App, 1, 2), (App, 1, 0)], json!([[2.0, 2.0], [1.0, 3.0]]), &[]);
    check(Limits, &[(Init, 0, 0), (App, 1, 0)], json!([[1.0, null]]), &[]);
    check(Limits, &[(Init, 4, 8), (App, 1, 1), (App, 1, 0)], json!([[1.0, 1.0], [7.0, 8.0]]), &[]);
    check(Requests, &[(Init, 4, 0), (App, 1, 1)], json!([[4.0, 4.0]]), &["LimitRaised"]);
}

#[test]
fn an_annotation_that_cannot_be_honoured_is_refused_by_name() {
    let (sku, priority) = ("virtual-kubelet.io/container-sku", "virtual-kubelet.io/priority");
    let refusal = |annotations: &[(&str, &str)], defaults: NodeDefaults| {
        let workload =
            Workload { annotations: pairs(annotations.to_vec()), ..pod(|c| c.ports = vec![port(80, "TCP")]) };
        let message = translate(&workload, &defaults).unwrap_err().message;
        assert!(message.starts_with(&format!("annotation {} ", annotations[0].0)), "{message}");
    };
    let public =
        || NodeDefaults { network: Network::Public, identities: strings(["/ours"]), ..NodeDefaults::default() };
    refusal(&[(sku, "Confidental")], public());
    refusal(&[(sku, "Confidential")], NodeDefaults { windows: true, ..public() });
    refusal(&[(sku, "Confidential"), (priority, "Spot")], NodeDefaults::default());
    refusal(&[(priority, "Spot")], public());
    refusal(&[(priority, "Spot")], NodeDefaults { network: Network::Subnet("/s".into()), ..public() });
    refusal(&[("virtual-kubelet.io/confidential-compute-cce-policy", "package policy")], public());
    refusal(&[("microsoft.containerinstance.virtualnode.identity", "/theirs")], public());
    refusal(&[("microsoft.containerinstance.virtualnode.subnets.primary", "/other")], public());
    refusal(&[("virtualkubelet.io/dnsnamelabel", "a.b.c")], public());
}

#[test]
fn a_group_with_no_address_leaves_out_ports_that_aci_would_refuse() {
    let workload = pod(|c| c.ports = vec![port(53, "UDP"), port(53, "TCP"), port(22, "TCP")]);
    assert_eq!(main_of(&workload)["ports"], json!([{"port": 53, "protocol": "UDP"}]));
    assert_eq!(testing::take_events().iter().filter(|event| event.reason == "FieldIgnored").count(), 2);
}

#[test]
fn thirty_pods_with_a_wrong_image_spend_few_of_the_hours_creates() {
    let mut sent = 0;
    let mut create = |workload: &Workload| {
        backoff::guard(workload, &translate(workload, &NodeDefaults::default()).unwrap(), || {
            sent += 1;
            Err(Error::unavailable("no such image").with_reason("ErrImagePull"))
        })
    };
    for seconds in (0..3600).step_by(30) {
        testing::set_now(testing::START + seconds * time::SECOND);
        for replica in 0..30 {
            let workload = pod(|c| c.name = format!("c{replica}"));
            assert_eq!(create(&workload).unwrap_err().message, "no such image");
        }
    }
    assert_eq!(create(&pod(|_| {})).unwrap_err().reason, "ImagePullBackOff");
    assert_eq!(create(&pod(|c| c.image = "mended".into())).unwrap_err().reason, "ErrImagePull");
    assert_eq!(sent, 16 + 1);
}

#[test]
fn a_pod_too_large_for_a_group_is_refused() {
    let error = on(Network::None, &pod(|c| c.requests = vec![("memory".into(), u64::MAX)])).unwrap_err();
    assert!(error.message.ends_with("its container group can have 240 GB of memory"), "{error:?}");
}

#[test]
fn secret_values_are_secure_and_empty_values_are_kept() {
    let variable = |name: &str, value| EnvVar { name: name.into(), value };
    let env = vec![variable("A", EnvValue::Plain(String::new())), variable("B", EnvValue::Secret("s".into()))];
    let expected = json!([{"name": "A", "value": ""}, {"name": "B", "secureValue": "s"}]);
    assert_eq!(main_of(&pod(|c| c.env = env))["environmentVariables"], expected);
}

#[test]
fn files_of_every_length_keep_their_last_bytes() {
    for length in 0..8 {
        let content: Vec<u8> = (248..=255).take(length).collect();
        let file = File { path: "f".into(), content: content.clone(), ..File::default() };
        let volume = with_volume(VolumeSource::Files(vec![file])).unwrap();
        assert_eq!(BASE64_STANDARD.decode(volume["secret"]["f"].as_str().unwrap()).unwrap(), content);
    }
}

#[test]
fn a_volume_without_files_still_backs_its_mount() {
    assert_eq!(with_volume(VolumeSource::Files(vec![])).unwrap()["emptyDir"], json!({}));
}

#[test]
fn shares_take_either_spelling_of_their_keys() {
    let expected = json!({"shareName": "s", "readOnly": true, "storageAccountName": "n", "storageAccountKey": "k"});
    let csi = json!({"driver": "file.csi.azure.com", "readOnly": true, "volumeAttributes": {"sharename": "s"}});
    let plain = json!({"shareName": "s", "readOnly": true});
    for source in [
        other("azureFile", plain.clone(), &[("StorageAccountName", "n"), ("StorageAccountKey", "k")]),
        other("csi", csi, &[("azurestorageaccountname", "n\n"), ("azurestorageaccountkey", "k")]),
    ] {
        assert_eq!(with_volume(source).unwrap()["azureFile"], expected);
    }
    assert!(with_volume(other("azureFile", plain, &[])).unwrap_err().message.contains("azurestorageaccountname"));
}

#[test]
fn volumes_that_aci_lacks_are_refused_by_name() {
    let nested = VolumeSource::Files(vec![File { path: "a/b".into(), ..File::default() }]);
    for (source, word) in
        [(other("nfs", json!({}), &[]), "nfs"), (other("csi", json!({"driver": "x.io"}), &[]), "x.io"), (nested, "a/b")]
    {
        let error = with_volume(source).unwrap_err();
        assert!(error.message.starts_with("volume v: ") && error.message.contains(word), "{error:?}");
    }
}

#[test]
fn a_public_address_is_opt_in_and_keeps_udp() {
    let mut workload = pod(|c| c.ports = vec![port(53, "UDP"), port(80, "TCP"), port(80, "TCP")]);
    assert_eq!(on(Network::None, &workload).unwrap().get("ipAddress"), None);
    assert_eq!(testing::take_events()[0].reason, "NoPodAddress");

    workload.annotations = pairs([("virtualkubelet.io/dnsnamelabel", "shop-1")]);
    let ports = json!([{"port": 53, "protocol": "UDP"}, {"port": 80, "protocol": "TCP"}]);
    let expected = json!({"type": "Public", "ports": ports, "dnsNameLabel": "shop-1"});
    assert_eq!(on(Network::Public, &workload).unwrap()["ipAddress"], expected);
    assert!(on(Network::None, &workload).unwrap_err().message.contains("public-ip=true"));
}

#[test]
fn ports_that_aci_cannot_publish_are_refused() {
    let remapped = vec![Port { host_port: Some(8080), ..port(80, "TCP") }];
    let many = (1..=6).map(|number| port(number, "TCP")).collect();
    for (ports, word) in [(vec![port(80, "SCTP")], "SCTP"), (remapped, "hostPort"), (many, "6 ports")] {
        assert!(on(Network::Public, &pod(|c| c.ports = ports)).unwrap_err().message.contains(word));
    }
}

#[test]
fn a_subnet_brings_cluster_dns() {
    let dns = Dns { servers: strings(["10.0.0.10"]), searches: strings(["a", "b"]), options: vec![] };
    let group = on(Network::Subnet("/s".into()), &Workload { dns: Some(dns), ..testing::workload() }).unwrap();
    assert_eq!(group["subnetIds"], json!([{"id": "/s"}]));
    assert_eq!(group["dnsConfig"], json!({"nameServers": ["10.0.0.10"], "searchDomains": "a b"}));
}

#[test]
fn windows_is_kept_and_has_no_volumes() {
    testing::set_settings([("resource-group", "g"), ("region", "r"), ("os", "Windows"), ("reads-per-hour", "12000")]);
    let profile = Aci::configure().unwrap();
    assert_eq!(profile.os, "windows");
    assert!(!profile.features.iter().any(|feature| feature.starts_with("volume.") || feature == "tokens"));
}

#[test]
fn half_a_workspace_is_refused_without_showing_the_key() {
    let error = analytics::files(&Settings::from_pairs([("log-analytics-key", "hush")])).unwrap_err();
    assert!(error.message.contains("log-analytics-id") && !error.message.contains("hush"));
}

#[test]
fn quota_becomes_capacity() {
    let usages = json!({"value": [{"name": {"value": "ContainerGroups"}, "limit": 2000}, {"limit": 1}]});
    let capacity = capacity::from_usages(&usages);
    assert_eq!((amount(&capacity, "pods"), amount(&capacity, "cpu")), (Some(2000), Some(100_000)));
}

#[test]
fn the_provisioning_state_counts_until_it_has_succeeded() {
    for (provisioning, running, state, reason) in [
        ("Creating", "Running", WorkloadState::Pending, ""),
        ("Repairing", "Running", WorkloadState::Pending, "Repairing"),
        ("Failed", "Pending", WorkloadState::Stopped, "ProvisioningFailed"),
        ("Succeeded", "Running", WorkloadState::Active, ""),
        ("Succeeded", "Succeeded", WorkloadState::Stopped, ""),
        ("Succeeded", "Stopped", WorkloadState::Stopped, "Stopped"),
        ("Succeeded", "Novel", WorkloadState::Pending, "Novel"),
    ] {
        let found = report(json!({"provisioningState": provisioning, "instanceView": {"state": running}}));
        assert_eq!((found.state, &*found.reason), (state, reason), "{provisioning} {running}");
    }
}

#[test]
fn a_group_that_says_almost_nothing_is_pending() {
    let found = report(json!({"provisioningState": "Succeeded", "ipAddress": {}, "containers": [{"name": "main"}]}));
    assert_eq!((found.state, found.ips), (WorkloadState::Pending, vec![]));
    assert_eq!(found.containers[0].state, ContainerState::waiting("", ""));
}

#[test]
fn following_sends_each_byte_once() {
    let mut cursor = Cursor::default();
    let mut follow = |lines: &[(u64, &str)]| {
        let lines = lines.iter().map(|(time, text)| LogChunk { time: Some(*time), data: text.as_bytes().into() });
        String::from_utf8(cursor.advance(lines.collect()).into_iter().flat_map(|line| line.data).collect()).unwrap()
    };
    assert_eq!(follow(&[(1, "a\n"), (2, "same\n"), (2, "sa")]), "a\nsame\nsa");
    assert_eq!(follow(&[(1, "a\n"), (2, "same\n"), (2, "same\n"), (1, "late\n")]), "me\nlate\n");
    assert_eq!(follow(&[]), "");
    assert_eq!(follow(&[(2, "same\n"), (2, "same\n"), (1, "late\n"), (3, "b\n")]), "b\n");
    assert_eq!(follow(&[(3, "b\n")]), "");
}

#[test]
fn a_socket_is_matched_to_its_endpoint() {
    let settings = Settings::from_pairs([("stream-origins", streams::settings()[0].default.clone().unwrap())]);
    let endpoint = |url| streams::request_for(&settings, url).map(|request| request.endpoint);
    assert_eq!(endpoint("wss://a.b.atlas.cloudapp.azure.com:19390/x?y").unwrap(), "stream-1");
    assert_eq!(endpoint("wss://bridge.westus.management.azurecontainer.io/exec").unwrap(), "stream-2");
    assert!(endpoint("wss://other.test/.management.azurecontainer.io").unwrap_err().message.contains("stream-origins"));
}
