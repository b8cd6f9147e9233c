//! A pod as a list of calls to the functions of `runner.sh`.
//!
//! The plan runs as root. A pod's text enters it only through [`quote`], and reaches Docker only inside one
//! `--option=value` word or after `--`. `--mount` is avoided because Docker splits its value at commas.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use davit_azure::{marks, policy_name};
use davit_sdk::*;
use serde_json::Value;

pub const GPU: &str = "nvidia.com/gpu";

/// One word of a shell command.
pub fn quote(text: &str) -> Result<String> {
    if text.contains('\0') {
        return Err(Error::invalid("a command, path or environment variable holds a NUL byte"));
    }
    Ok(format!("'{}'", text.replace('\'', r"'\''")))
}

/// One line of the plan.
struct Call(String);

impl Call {
    fn new<S: AsRef<str>>(function: &'static str, words: impl IntoIterator<Item = S>) -> Result<Self> {
        Self(function.into()).words(words)
    }

    fn words<S: AsRef<str>>(mut self, words: impl IntoIterator<Item = S>) -> Result<Self> {
        for word in words {
            self.0 += &format!(" {}", quote(word.as_ref())?);
        }
        Ok(self)
    }

    /// Sets only the group. Left empty, the user would be root and not the image's, which only the runner knows.
    fn group(mut self, group: Option<u32>) -> Self {
        self.0.extend(group.map(|group| format!(" \"--user=${{user:-0}}:{group}\"")));
        self
    }

    /// Mounts one of the pod's Docker volumes, whose full name only the runner knows.
    fn volume(mut self, name: &str, target: &str, mode: &str) -> Result<Self> {
        self.0 += &format!(" \"--volume=$pod\"{}", quote(&format!("_{name}:{target}:{mode},nocopy"))?);
        Ok(self)
    }
}

pub fn write(workload: &Workload, pause_image: &str) -> Result<String> {
    let mut calls = vec![Call::new("begin", [&*marks::name(&workload.id), policy_name(workload.restart_policy)])?];
    for volume in &workload.volumes {
        calls.extend(prepare(volume).map_err(|error| error.context(format!("volume {}", volume.name)))?);
    }
    calls.push(sandbox(workload, pause_image)?);
    let mut apps = Vec::new();
    for container in &workload.containers {
        calls.push(pull(container)?);
        calls.extend(check_user(workload, container)?);
        calls
            .push(create(workload, container).map_err(|error| error.context(format!("container {}", container.name)))?);
        match container.role {
            Role::Init => calls.push(Call::new("run init", [&container.name])?),
            _ => apps.push(&container.name),
        }
    }
    calls.push(Call::new("run app", apps)?);
    Ok(calls.into_iter().map(|call| call.0 + "\n").collect())
}

fn prepare(volume: &Volume) -> Result<Vec<Call>> {
    let make = |mode| Call::new("make_volume", [&*volume.name, mode]);
    match &volume.source {
        VolumeSource::EmptyDir(EmptyDir { in_memory: false, .. }) => Ok(vec![make("777")?]),
        VolumeSource::EmptyDir(EmptyDir { size_limit, .. }) => {
            let size = size_limit.map(|bytes| format!(",size={bytes}")).unwrap_or_default();
            Ok(vec![make("777")?.words([
                "--opt=type=tmpfs",
                "--opt=device=tmpfs",
                &format!("--opt=o=mode=777{size}"),
            ])?])
        }
        VolumeSource::Files(files) => {
            let write = |file: &File| {
                let (mode, owner) = (format!("{:o}", file.mode & 0o777), format!("{}:{}", file.uid, file.gid));
                Call::new("write_file", [&file.path, &mode, &owner, &BASE64_STANDARD.encode(&file.content)])
            };
            [make("755")].into_iter().chain(files.iter().map(write)).collect()
        }
        VolumeSource::HostPath(host) => Ok(vec![Call::new("host_path", [&host.kind, &docker_path(&host.path)?])?]),
        VolumeSource::Other(other) => Err(Error::unsupported(format!("Batch has no {} volumes", other.kind))),
    }
}

/// Docker splits `--volume` at colons, and takes a relative source for a volume's name.
fn docker_path(path: &str) -> Result<String> {
    if path.contains(':') {
        return Err(Error::invalid(format!("Docker allows no colon in the path {path}")));
    }
    Ok(format!("/{}", path.trim_start_matches('/')))
}

fn sandbox(workload: &Workload, pause_image: &str) -> Result<Call> {
    let aliases = workload.host_aliases.iter().flat_map(|(ip, names)| names.iter().map(move |name| (name, ip)));
    let mut call = Call::new("sandbox", [format!("--hostname={}", workload.hostname)])?
        .words(aliases.map(|(name, ip)| format!("--add-host={name}:{ip}")))?;
    // Docker empties a volume in memory whenever no container has it mounted, as after an init container.
    for volume in &workload.volumes {
        if matches!(volume.source, VolumeSource::EmptyDir(EmptyDir { in_memory: true, .. })) {
            call = call.volume(&volume.name, &format!("/volumes/{}", volume.name), "rw")?;
        }
    }
    call.words(["--", pause_image])
}

fn pull(container: &Container) -> Result<Call> {
    let policy = match container.pull_policy {
        PullPolicy::Always => "Always",
        PullPolicy::IfNotPresent => "IfNotPresent",
        PullPolicy::Never => "Never",
    };
    let logins = container.credentials.iter().flat_map(|login| [&login.server, &login.username, &login.password]);
    Call::new("pull", [&*container.name, policy, &container.image])?.words(logins)
}

/// The host has checked any `runAsUser`, but cannot see the image.
fn check_user(workload: &Workload, container: &Container) -> Result<Vec<Call>> {
    let mut calls = Vec::new();
    if container.security.run_as_user.is_none() {
        let non_root = runs_as_non_root(&workload.id, &container.name);
        if non_root || container.security.run_as_group.is_some() {
            calls.push(Call::new("image_user", [&container.image])?);
        }
        if non_root {
            calls.push(Call::new("require_non_root", [&container.name])?);
        }
    }
    Ok(calls)
}

fn runs_as_non_root(id: &WorkloadId, container: &str) -> bool {
    let pod: Value = host::pod(&id.uid).unwrap_or_default();
    let mut all =
        ["initContainers", "containers"].into_iter().filter_map(|list| pod["spec"][list].as_array()).flatten();
    let asks = |spec: &Value| spec["securityContext"]["runAsNonRoot"].as_bool();
    all.find(|spec| spec["name"] == container).and_then(asks).or(asks(&pod["spec"])).unwrap_or(false)
}

fn create(workload: &Workload, container: &Container) -> Result<Call> {
    let mut call = Call::new("create", [&container.name, &format!("--stop-timeout={}", workload.grace_seconds)])?
        .words(resources(container))?
        .words(security(&container.security))?
        .group(container.security.run_as_group.filter(|_| container.security.run_as_user.is_none()));
    for variable in &container.env {
        let (EnvValue::Plain(value) | EnvValue::Secret(value)) = &variable.value else {
            return Err(Error::unsupported(format!("Batch cannot put the pod's IP in {}", variable.name)));
        };
        call = call.words([format!("--env={}={value}", variable.name)])?;
    }
    for mount in &container.mounts {
        let (target, mode) = (docker_path(&mount.path)?, if mount.read_only { "ro" } else { "rw" });
        call = match workload.volume(&mount.volume).map(|volume| &volume.source) {
            Some(VolumeSource::HostPath(host)) => {
                call.words([format!("--volume={}:{target}:{mode}", docker_path(&host.path)?)])?
            }
            _ => call.volume(&mount.volume, &target, mode)?,
        };
    }
    let folder = Some(&container.working_dir).filter(|folder| !folder.is_empty());
    call.words(folder.map(|folder| format!("--workdir={folder}")))?
        .words(container.command.first().map(|program| format!("--entrypoint={program}")))?
        .words(["--", &container.image])?
        .words(container.command.iter().skip(1).chain(&container.args))
}

fn resources(container: &Container) -> Vec<String> {
    let limit = |resource| amount(&container.limits, resource).filter(|limit| *limit > 0);
    let mut options = Vec::new();
    // Unlike --cpus, a quota may exceed what the VM has.
    if let Some(millicores) = limit("cpu") {
        options
            .extend(["--cpu-period=100000".into(), format!("--cpu-quota={}", millicores.max(10).saturating_mul(100))]);
    }
    options.extend(limit("memory").map(|bytes| format!("--memory={bytes}")));
    if limit(GPU).is_some() {
        options.extend(strings(["--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all"]));
    }
    options
}

fn security(security: &Security) -> Vec<String> {
    let group = security.run_as_group.map(|group| format!(":{group}")).unwrap_or_default();
    let user = security.run_as_user.map(|user| format!("--user={user}{group}"));
    let switches = [
        (security.privileged, "--privileged"),
        (security.no_new_privileges, "--security-opt=no-new-privileges"),
        (security.read_only_root, "--read-only"),
    ];
    user.into_iter()
        .chain(security.groups.iter().map(|group| format!("--group-add={group}")))
        .chain(security.drop_capabilities.iter().map(|name| format!("--cap-drop={name}")))
        .chain(security.add_capabilities.iter().map(|name| format!("--cap-add={name}")))
        .chain(switches.into_iter().filter(|(on, _)| *on).map(|(_, option)| option.into()))
        .collect()
}
