use davit_sdk::*;
use serde_json::{Value, from_value, json};

use crate::status;
use crate::translate::{ResourceBodies, translate};

fn bodies(containers: Vec<Container>) -> Result<ResourceBodies> {
    let workload = Workload { containers, restart_policy: RestartPolicy::Always, ..testing::workload() };
    translate(&workload, "app", "/networks/app", "westus")
}

fn packages(containers: Vec<Container>) -> Result<Value> {
    Ok(bodies(containers)?.application["properties"]["services"][0]["properties"]["codePackages"].take())
}

fn report(policy: &str, properties: Value, view: Value) -> Report {
    let application = json!({"name": "app", "tags": {"RestartPolicy": policy}, "properties": properties});
    let replica = json!({"codePackages": [{"name": "main", "instanceView": view}]});
    status::report(&from_value(application).unwrap(), &from_value(replica).unwrap(), None)
}

#[test]
fn each_container_keeps_its_own_values_and_registry() {
    let container = |name: &str| Container {
        command: strings([name, "one word"]),
        args: strings(["x"]),
        env: vec![EnvVar { name: "WHO".into(), value: EnvValue::Plain(name.into()) }],
        credentials: vec![RegistryCredential { server: name.into(), ..RegistryCredential::default() }],
        ..testing::container(name)
    };
    let found = packages(vec![container("a"), container("b")]).unwrap();
    for (package, name) in [(&found[0], "a"), (&found[1], "b")] {
        let server = &package["imageRegistryCredential"]["server"];
        assert_eq!([&package["entrypoint"], &package["environmentVariables"][0]["value"], server], [name; 3]);
        assert_eq!(package["commands"], json!(["one word", "x"]));
    }
}

#[test]
fn only_a_pod_with_ports_gets_a_gateway() {
    let listening = |protocol: &str| {
        let port = Port { container_port: 80, protocol: protocol.into(), ..Port::default() };
        bodies(vec![Container { ports: vec![port.clone(), port], ..testing::container("main") }])
    };
    assert_eq!(bodies(vec![testing::container("main")]).unwrap().gateway, None);
    let destination = json!({"applicationName": "app", "serviceName": "app-service", "endpointName": "80Listener"});
    let rules = json!([{"name": "80ListenerIngress", "port": 80, "destination": destination}]);
    assert_eq!(listening("TCP").unwrap().gateway.unwrap()["properties"]["tcp"], rules);
    assert!(listening("UDP").err().unwrap().message.contains("only TCP"));
}

#[test]
fn cpu_is_never_changed_silently() {
    let sized = |request, limit: Option<u64>| {
        let limits = limit.map(|limit| ("cpu".into(), limit)).into_iter().collect();
        let container = Container { requests: vec![("cpu".into(), request)], limits, ..testing::container("main") };
        packages(vec![container]).map(|mut packages| packages[0]["resources"].take())
    };
    assert_eq!(sized(500, None).unwrap(), json!({"requests": {"cpu": 0.5, "memoryInGB": 1.0}}));
    assert_eq!(sized(500, Some(1000)).unwrap()["limits"], json!({"cpu": 1.0, "memoryInGB": 16.0}));
    assert!(sized(4500, None).unwrap_err().message.contains("at most 4 CPUs"));
}

#[test]
fn a_policy_that_would_rerun_a_finished_container_is_refused() {
    let workload =
        Workload { containers: vec![testing::container("a"), testing::container("b")], ..testing::workload() };
    assert!(translate(&workload, "app", "n", "r").err().unwrap().message.contains("restartPolicy"));
}

#[test]
fn the_restart_policy_decides_which_run_ends_the_pod() {
    for (policy, code, ends) in
        [("Always", "0", false), ("OnFailure", "2", false), ("OnFailure", "0", true), ("Never", "2", true)]
    {
        let previous = json!({"state": "Terminated", "exitCode": code});
        let view = json!({"restartCount": 1, "currentState": {"state": "Running"}, "previousState": previous});
        let found = &report(policy, json!({}), view).containers[0];
        assert_eq!(
            (matches!(found.state, ContainerState::Terminated(_)), found.ready),
            (ends, !ends),
            "{policy} {code}"
        );
    }
}

#[test]
fn a_failed_status_counts_though_provisioning_succeeded() {
    let properties = json!({"provisioningState": "Succeeded", "status": "Failed", "statusDetails": "No image."});
    let found = report("Always", properties, json!({"currentState": {"state": "Running"}}));
    assert_eq!((found.state, &*found.message), (WorkloadState::Stopped, "No image."));
    // With no time of its own, the end keeps the one at which the host first saw it.
    let end = Termination { exit_code: 1, message: "No image.".into(), ..Termination::default() };
    assert_eq!(found.containers[0].state, ContainerState::Terminated(end));
}
