//! A workload, as the pod that the runner is to run.

use davit_sdk::*;
use davit_slurm_protocol::login::Submission;
use davit_slurm_protocol::spec::{self, Launcher, Source, is_plain_path};
use serde_json::Value;

use crate::annotations::Annotations;
use crate::handlers::{self, items};
use crate::options::Options;
use crate::{job, site};

/// `json` is the pod's.
pub fn submission(workload: &Workload, json: &Value, options: &Options) -> Result<Submission> {
    let annotations = Annotations::read(workload, options)?;
    Ok(Submission {
        pod: site::key(&workload.id),
        spec: pod(workload, json, &annotations, options)?,
        files: files(&workload.volumes),
        options: job::sbatch_options(workload, &annotations, options)?,
        prologue: [options.settings.get("setup").unwrap_or_default(), &annotations.pre_exec].join("\n"),
        has_deadline: workload.deadline_seconds.is_some(),
    })
}

pub fn files(volumes: &[Volume]) -> Vec<spec::Files> {
    let file = |file: &File| spec::File { path: file.path.clone(), content: file.content.clone(), mode: file.mode };
    let of = |volume: &Volume| match &volume.source {
        VolumeSource::Files(files) => {
            Some(spec::Files { volume: volume.name.clone(), files: files.iter().map(file).collect() })
        }
        _ => None,
    };
    volumes.iter().filter_map(of).collect()
}

fn pod(workload: &Workload, json: &Value, annotations: &Annotations, options: &Options) -> Result<spec::Pod> {
    let private = (options.private_network || network::tunnel_address().is_some()) && !workload.host_network;
    if annotations.has_tasks && private {
        return Err(Error::unsupported("a pod with several tasks needs the compute nodes' network: set hostNetwork"));
    }
    let mut containers = (workload.containers.iter())
        .map(|it| {
            container(workload, it, json, annotations, options)
                .map_err(|error| error.context(format!("container {}", it.name)))
        })
        .collect::<Result<Vec<_>>>()?;
    if let Some(first) = containers.iter_mut().find(|it| it.role == spec::Role::App).filter(|_| annotations.has_tasks) {
        let for_srun = options.settings.get("mpi").map(|kind| format!("--mpi={}", kind.trim()));
        let mpiexec = annotations.mpiexec_options.clone().map(Launcher::Mpiexec);
        first.launcher = mpiexec.or(Some(Launcher::Srun(for_srun.into_iter().collect())));
    }
    let WorkloadId { name, namespace, uid, .. } = &workload.id;
    Ok(spec::Pod {
        title: format!("{name}_{namespace}({uid})"),
        runtime: spec::Runtime { options: annotations.apptainer_options.clone(), ..options.runtime.clone() },
        restart_policy: match workload.restart_policy {
            RestartPolicy::Always => spec::RestartPolicy::Always,
            RestartPolicy::OnFailure => spec::RestartPolicy::OnFailure,
            RestartPolicy::Never => spec::RestartPolicy::Never,
        },
        grace_seconds: workload.grace_seconds,
        containers,
        volumes: workload.volumes.iter().map(|it| volume(it, options)).collect::<Result<_>>()?,
        network: spec::Network {
            private,
            tunnel: None,
            hostname: if workload.host_network { String::new() } else { workload.hostname.clone() },
            domain: workload.domain.clone(),
            host_aliases: workload.host_aliases.clone(),
            dns: workload.dns.clone().map(|Dns { servers, searches, options }| spec::Dns {
                servers,
                searches,
                options,
            }),
        },
    })
}

fn volume(volume: &Volume, options: &Options) -> Result<spec::Volume> {
    let source = match (&volume.source, volume.provisioned()) {
        (VolumeSource::Files(_), _) => Source::Files,
        (VolumeSource::EmptyDir(dir), _) => Source::EmptyDir { in_memory: dir.in_memory },
        (VolumeSource::HostPath(HostPath { path, kind }), _) => {
            Source::HostPath { path: path.clone(), kind: kind.clone() }
        }
        (_, Some(claim)) => Source::Claim { volume_dir: options.volume_dir.clone(), name: claim.name },
        (VolumeSource::Other(other), None) => {
            return Err(Error::unsupported(format!(
                "volume {} is of kind {}, which Slurm lacks",
                volume.name, other.kind
            )));
        }
    };
    Ok(spec::Volume { name: volume.name.clone(), source })
}

fn mount(workload: &Workload, mount: &Mount, options: &Options) -> Result<spec::Mount> {
    let volume = workload.volume(&mount.volume);
    let has_files = volume.is_some_and(|volume| matches!(volume.source, VolumeSource::Files(_)));
    if !options.runtime.user_namespaces && !(is_plain_path(&mount.path) && (mount.sub_path.is_empty() || has_files)) {
        let what = "a subPath of a writable volume, or a path with a quote, a comma or a control character,";
        return Err(Error::unsupported(format!("mount {:?}: {what} needs setting `user-namespaces`", mount.path)));
    }
    let read_only = mount.read_only || volume.and_then(Volume::provisioned).is_some_and(|claim| claim.read_only);
    Ok(spec::Mount {
        volume: mount.volume.clone(),
        path: mount.path.clone(),
        sub_path: mount.sub_path.clone(),
        read_only,
    })
}

fn image(container: &Container, root: &str) -> spec::Image {
    let name = container.image.clone();
    spec::Image {
        source: if name.starts_with('/') || name.contains("://") { name.clone() } else { format!("{root}{name}") },
        name,
        policy: match container.pull_policy {
            PullPolicy::Always => spec::PullPolicy::Always,
            PullPolicy::IfNotPresent => spec::PullPolicy::IfNotPresent,
            PullPolicy::Never => spec::PullPolicy::Never,
        },
        logins: container.credentials.iter().map(|login| (login.username.clone(), login.password.clone())).collect(),
    }
}

fn container(
    workload: &Workload,
    container: &Container,
    pod: &Value,
    annotations: &Annotations,
    options: &Options,
) -> Result<spec::Container> {
    let lists = ["initContainers", "containers", "ephemeralContainers"].map(|list| &pod["spec"][list]);
    let json = lists.into_iter().flat_map(items).find(|it| it["name"] == container.name).unwrap_or(&Value::Null);
    let non_root = [json, &pod["spec"]].into_iter().find_map(|it| it["securityContext"]["runAsNonRoot"].as_bool());
    let value = |value: &EnvValue| match value {
        EnvValue::Plain(text) | EnvValue::Secret(text) => Some(text.clone()),
        EnvValue::PodIp => None,
    };
    let (security, gpu) = (&container.security, options.gpu_resource()?);
    Ok(spec::Container {
        name: container.name.clone(),
        role: match container.role {
            Role::Init => spec::Role::Init,
            Role::Sidecar => spec::Role::Sidecar,
            Role::App => spec::Role::App,
            Role::Ephemeral => spec::Role::Ephemeral,
        },
        image: image(container, &annotations.image_root),
        command: container.command.clone(),
        args: container.args.clone(),
        working_dir: container.working_dir.clone(),
        env: container.env.iter().map(|variable| (variable.name.clone(), value(&variable.value))).collect(),
        mounts: container.mounts.iter().map(|it| mount(workload, it, options)).collect::<Result<_>>()?,
        security: spec::Security {
            user: security.run_as_user,
            group: security.run_as_group,
            non_root: non_root.unwrap_or(false),
            read_only_root: security.read_only_root,
            add_capabilities: security.add_capabilities.iter().map(|name| name.to_uppercase()).collect(),
            drop_capabilities: security.drop_capabilities.iter().map(|name| name.to_uppercase()).collect(),
        },
        stdin: container.stdin,
        stdin_once: json["stdinOnce"] == true,
        tty: container.tty,
        termination_message_path: container.termination_message_path.clone(),
        startup: handlers::probe(json, "startupProbe")?,
        liveness: handlers::probe(json, "livenessProbe")?,
        readiness: handlers::probe(json, "readinessProbe")?,
        post_start: handlers::hook(json, "postStart")?,
        pre_stop: handlers::hook(json, "preStop")?,
        gpu_option: (job::size(container, gpu) > 0)
            .then(|| if gpu.starts_with("amd") { "--rocm" } else { "--nv" }.into()),
        launcher: None,
    })
}

/// What the pod asks for and will not get, each in a sentence.
pub fn ignored(workload: &Workload) -> Vec<&'static str> {
    let any = |test: fn(&Container) -> bool| workload.containers.iter().any(test);
    let notes = [
        (
            any(|it| !it.security.groups.is_empty()),
            "fsGroup and supplementalGroups are ignored: the container's user owns its volumes",
        ),
        (any(|it| !["", "Unconfined"].contains(&&*it.security.seccomp)), "seccompProfile is ignored"),
        (any(|it| !it.target.is_empty()), "targetContainerName is ignored: each container sees only its own processes"),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}
