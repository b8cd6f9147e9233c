//! From a workload to a job. Nothing here sends a request.

use base64::prelude::{BASE64_STANDARD, Engine};
use davit_sdk::*;
use serde_json::{Map, Value, json};

use crate::options::{Driver, Options};
use crate::{first_run, marks};

const MIB: u64 = 1 << 20;
/// The least that Nomad accepts.
const LEAST_MEMORY_MIB: u64 = 10;
const UNREQUESTED_MILLICORES: u64 = 50;

/// Nomad expands `${NAME}` in an environment value, in one pass and with no escape. A variable holds the dollar sign.
const DOLLAR: (&str, &str) = ("davit_dollar", "${NOMAD_META_davit_dollar}{");

pub fn translate(workload: &Workload, options: &Options) -> Result<Value> {
    if workload.containers.iter().filter(|container| container.role == Role::Init).count() > 1 {
        return Err(Error::unsupported("Nomad would run the init containers all at once; merge them into one"));
    }
    let tasks = workload.containers.iter().map(|container| {
        task(workload, container, options).map_err(|error| error.context(format!("container {}", container.name)))
    });
    let mut meta = marks::meta(&workload.id);
    meta.insert(DOLLAR.0.into(), "$".into());
    meta.insert(first_run::META.into(), "guarded".into());
    Ok(json!({
        "ID": marks::job_id(&workload.id),
        "Name": format!("{}.{}", workload.id.namespace, workload.id.name),
        "Type": "batch",
        "Datacenters": options.datacenters,
        "NodePool": options.node_pool,
        "Meta": meta,
        "TaskGroups": [{
            "Name": "pod",
            "Count": 1,
            "Networks": [{"Mode": options.network}],
            // The host restarts pods, so Nomad must run each task once.
            "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
            "Disconnect": {"Replace": false},
            "Tasks": tasks.collect::<Result<Vec<_>>>()?,
        }],
    }))
}

fn task(workload: &Workload, container: &Container, options: &Options) -> Result<Value> {
    let (driver, mut config) = match options.driver {
        Driver::Docker => ("docker", docker_config(container)),
        Driver::Exec => ("exec", exec_config(container)?),
    };
    if !container.working_dir.is_empty() {
        config["work_dir"] = container.working_dir.clone().into();
    }
    escape_templates(&mut config);
    Ok(json!({
        "Name": container.name,
        "Driver": driver,
        "Config": config,
        "Env": environment(container)?,
        "Lifecycle": (container.role == Role::Init).then(|| json!({"Hook": "prestart"})),
        "Resources": resources(container, options),
        "Templates": templates(workload, container, options.driver)?,
        // Nomad's own default is SIGINT.
        "KillSignal": "SIGTERM",
        "KillTimeout": u64::from(workload.grace_seconds.max(1)) * time::SECOND,
    }))
}

fn docker_config(container: &Container) -> Value {
    let bind =
        |mount: &Mount| json!({"type": "bind", "source": staging(mount), "target": mount.path, "readonly": true});
    let mut config = json!({"image": container.image, "force_pull": container.pull_policy == PullPolicy::Always});
    let lists = [
        ("entrypoint", json!(container.command)),
        ("args", json!(container.args)),
        ("mount", container.mounts.iter().map(bind).collect()),
    ];
    for (key, list) in lists.into_iter().filter(|(_, list)| *list != json!([])) {
        config[key] = list;
    }
    if let Some(RegistryCredential { server, username, password }) = container.credentials.first() {
        config["auth"] = json!([{"server_address": server, "username": username, "password": password}]);
    }
    config
}

fn exec_config(container: &Container) -> Result<Value> {
    let Some((program, rest)) = container.command.split_first() else {
        return Err(Error::invalid("the exec driver runs no image, so give it a `command`"));
    };
    Ok(json!({"command": program, "args": ([rest, &container.args].concat())}))
}

/// Every string in a driver's configuration is read as an HCL template.
fn escape_templates(config: &mut Value) {
    match config {
        Value::String(text) => *text = text.replace("${", "$${").replace("%{", "%%{"),
        Value::Array(items) => {
            for item in items {
                escape_templates(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                escape_templates(field);
            }
        }
        _ => {}
    }
}

fn environment(container: &Container) -> Result<Map<String, Value>> {
    let entry = |EnvVar { name, value }: &EnvVar| match value {
        EnvValue::Plain(text) | EnvValue::Secret(text) => Ok((name.clone(), text.replace("${", DOLLAR.1).into())),
        EnvValue::PodIp => Err(Error::unsupported(format!("Nomad cannot put the pod's IP in {name}"))),
    };
    container.env.iter().map(entry).collect()
}

/// Nomad's one figure for memory is both reserved and enforced.
fn resources(container: &Container, options: &Options) -> Value {
    let millicores = amount(&container.requests, "cpu").unwrap_or(UNREQUESTED_MILLICORES);
    let mib = |amounts| amount(amounts, "memory").map(|bytes| bytes.div_ceil(MIB));
    let unlimited = mib(&container.requests).unwrap_or(0).max(options.memory_mib.into());
    json!({
        "CPU": millicores.saturating_mul(options.mhz_per_core.into()).div_ceil(1000).max(1),
        "MemoryMB": mib(&container.limits).unwrap_or(unlimited).max(LEAST_MEMORY_MIB),
    })
}

/// Where in the task's folder Docker finds a volume.
fn staging(mount: &Mount) -> String {
    format!("local/volumes/{}", mount.volume)
}

/// A template for each mounted file, and `first_run`'s. An exec task's folder is its root, so there the files are written
/// in place.
fn templates(workload: &Workload, container: &Container, driver: Driver) -> Result<Vec<Value>> {
    let placeholder = [File { path: ".empty".into(), ..File::default() }];
    let mut templates = std::collections::BTreeMap::new();
    for mount in &container.mounts {
        let Some(VolumeSource::Files(files)) = workload.volume(&mount.volume).map(|volume| &volume.source) else {
            return Err(Error::unsupported(format!("volume {} is not made of files", mount.volume)));
        };
        let folder = if driver == Driver::Docker { staging(mount) } else { mount.path.clone() };
        // A template is the only way to make a folder.
        for file in if files.is_empty() { &placeholder[..] } else { files } {
            let path = format!("{folder}/{}", file.path).trim_start_matches('/').to_owned();
            if path.contains("${") || path.split('/').any(|part| part == "..") {
                return Err(Error::invalid(format!("Nomad cannot write {path}; leave `${{` and `..` out of the path")));
            }
            let template = json!({
                "DestPath": path,
                "EmbeddedTmpl": format!("{{{{ {:?} | base64Decode }}}}", BASE64_STANDARD.encode(&file.content)),
                "Perms": format!("{:04o}", file.mode),
                "ChangeMode": "noop",
            });
            templates.insert(path, template);
        }
    }
    Ok(templates.into_values().chain([first_run::template(&marks::job_id(&workload.id))]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(driver: Driver) -> Options {
        Options { driver, network: "bridge", datacenters: vec![], node_pool: None, mhz_per_core: 2000, memory_mib: 300 }
    }

    fn task_of(container: Container, driver: Driver) -> Result<Value> {
        let volumes = vec![Volume { name: "empty".into(), source: VolumeSource::Files(vec![]) }];
        let workload = Workload { containers: vec![container], volumes, ..testing::workload() };
        Ok(translate(&workload, &options(driver))?["TaskGroups"][0]["Tasks"][0].take())
    }

    #[test]
    fn memory_is_the_limit_or_else_at_least_the_default() {
        let memory = |mib: Option<u64>| mib.iter().map(|mib| ("memory".to_owned(), mib * MIB)).collect();
        for (request, limit, expected) in [
            (None, None, 300),
            (Some(64), None, 300),
            (Some(900), None, 900),
            (Some(8), Some(64), 64),
            (None, Some(1), 10),
        ] {
            let container = Container { requests: memory(request), limits: memory(limit), ..testing::container("c") };
            assert_eq!(task_of(container, Driver::Docker).unwrap()["Resources"]["MemoryMB"], expected);
        }
    }

    #[test]
    fn a_path_that_nomad_would_expand_or_leave_the_task_by_is_refused() {
        for (path, accepted) in [("/etc/a", true), ("/${NOMAD_ALLOC_DIR}", false), ("/../other", false)] {
            let mounts = vec![Mount { volume: "empty".into(), path: path.into(), ..Mount::default() }];
            let container = Container { mounts, command: strings(["true"]), ..testing::container("c") };
            assert_eq!(task_of(container, Driver::Exec).is_ok(), accepted, "{path}");
        }
    }

    #[test]
    fn an_exec_task_needs_a_command() {
        let error = task_of(testing::container("c"), Driver::Exec).unwrap_err();
        assert_eq!(error, Error::invalid("container c: the exec driver runs no image, so give it a `command`"));
    }
}
