//! One container, resolved.

use davit_lifecycle::{PodExt, amounts, capability_name, pull_policy};
use davit_model::{Container, Mount, Port, Role, Security};
use k8s_openapi::api::core::v1 as core;

use super::expansion::Environment;
use super::handlers::resolve_probe;
use super::pod_inputs::Inputs;
use super::volumes::holds_files;

impl Inputs {
    /// All but env, command, arguments, credentials and `subPathExpr`, and so needs only the claims fetched.
    pub fn container_outline(&self, role: Role, spec: &core::Container) -> Container {
        let resources = spec.resources.clone().unwrap_or_default();
        let mut ephemeral = self.pod.pod_spec().ephemeral_containers.iter().flatten();
        let probe = |probe: &Option<core::Probe>| resolve_probe(spec, probe.as_ref()?);
        Container {
            name: spec.name.clone(),
            role,
            image: spec.image.clone().unwrap_or_default(),
            pull_policy: pull_policy(spec),
            credentials: Vec::new(),
            command: Vec::new(),
            args: Vec::new(),
            working_dir: spec.working_dir.clone().unwrap_or_default(),
            env: Vec::new(),
            mounts: self.kept_mounts(spec).map(|mount| self.mount(mount)).collect(),
            ports: spec.ports.iter().flatten().filter_map(port).collect(),
            requests: amounts(resources.requests.as_ref()).into_iter().collect(),
            limits: amounts(resources.limits.as_ref()).into_iter().collect(),
            security: self.security(spec),
            stdin: spec.stdin == Some(true),
            tty: spec.tty == Some(true),
            termination_message_path: spec.termination_message_path.clone().unwrap_or_default(),
            target: ephemeral
                .find(|added| added.name == spec.name)
                .and_then(|added| added.target_container_name.clone())
                .unwrap_or_default(),
            liveness: probe(&spec.liveness_probe),
            readiness: probe(&spec.readiness_probe),
        }
    }

    /// `image_user` is none where the image cannot be inspected.
    pub fn container(&self, role: Role, spec: &core::Container, image_user: Option<&str>) -> Result<Container, String> {
        let mut mounted = spec.volume_mounts.iter().flatten().map(|mount| &mount.name);
        if let Some(name) = mounted.find(|name| self.is_claimed(name) && !self.keeps_volume(name)) {
            return Err(format!("volume {name} is a claim that the pod did not mount when it started"));
        }
        let mut container = self.container_outline(role, spec);
        let mut env = self.environment(spec)?;
        self.check_non_root(spec, container.security.run_as_user, image_user)?;
        for (mount, wanted) in container.mounts.iter_mut().zip(self.kept_mounts(spec)) {
            if let Some(expression) = wanted.sub_path_expr.as_deref().filter(|expression| !expression.is_empty()) {
                mount.sub_path = sub_path(&mut env, expression)?;
            }
        }
        container.command = env.expand_all(spec.command.as_ref())?;
        container.args = env.expand_all(spec.args.as_ref())?;
        container.env = env.into_list();
        container.credentials = self.credentials(&container.image);

        let words = container.command.iter().chain(&container.args);
        let sub_paths = container.mounts.iter().map(|mount| &mount.sub_path);
        let secrets = container.credentials.iter().flat_map(|credential| [&credential.username, &credential.password]);
        self.budget.charge(words.chain(sub_paths).chain(secrets).map(String::len).sum())?;
        Ok(container)
    }

    fn kept_mounts<'a>(&'a self, spec: &'a core::Container) -> impl Iterator<Item = &'a core::VolumeMount> {
        spec.volume_mounts.iter().flatten().filter(|mount| self.keeps_volume(&mount.name))
    }

    fn mount(&self, mount: &core::VolumeMount) -> Mount {
        let mut volumes = self.pod.pod_spec().volumes.iter().flatten();
        let root = if mount.mount_path.starts_with('/') || mount.mount_path.contains('\\') { "" } else { "/" };
        Mount {
            volume: mount.name.clone(),
            path: format!("{root}{}", mount.mount_path),
            sub_path: mount.sub_path.clone().unwrap_or_default(),
            read_only: mount.read_only == Some(true)
                || self.fetched.claims.get(&mount.name).is_some_and(|bound| bound.read_only)
                || volumes.any(|volume| volume.name == mount.name && holds_files(volume)),
        }
    }

    pub(super) fn security(&self, spec: &core::Container) -> Security {
        let own = spec.security_context.clone().unwrap_or_default();
        let pod = self.pod.pod_spec().security_context.clone().unwrap_or_default();
        let id = |id: i64| u32::try_from(id).ok();
        let capabilities = own.capabilities.unwrap_or_default();
        let names = |names: Option<Vec<String>>| names.iter().flatten().map(|name| capability_name(name)).collect();
        let seccomp = own.seccomp_profile.or(pod.seccomp_profile).map(|profile| match profile.localhost_profile {
            Some(file) => format!("Localhost/{file}"),
            None => profile.type_,
        });
        Security {
            run_as_user: own.run_as_user.or(pod.run_as_user).and_then(id),
            run_as_group: own.run_as_group.or(pod.run_as_group).and_then(id),
            groups: pod
                .fs_group
                .into_iter()
                .chain(pod.supplemental_groups.into_iter().flatten())
                .filter_map(id)
                .chain(self.fetched.claims.values().filter_map(|bound| bound.group))
                .collect(),
            privileged: own.privileged == Some(true),
            no_new_privileges: own.allow_privilege_escalation == Some(false),
            read_only_root: own.read_only_root_filesystem == Some(true),
            add_capabilities: names(capabilities.add),
            drop_capabilities: names(capabilities.drop),
            seccomp: seccomp.unwrap_or_default(),
        }
    }

    fn check_non_root(
        &self,
        spec: &core::Container,
        user: Option<u32>,
        image_user: Option<&str>,
    ) -> Result<(), String> {
        let for_pod = self.pod.pod_spec().security_context.as_ref().and_then(|pod| pod.run_as_non_root);
        if spec.security_context.as_ref().and_then(|own| own.run_as_non_root).or(for_pod) != Some(true) {
            return Ok(());
        }
        let why = match (user, image_user.and_then(|user| user.split(':').next())) {
            (Some(0), _) => "container's runAsUser breaks non-root policy".into(),
            (None, Some(name)) if name.is_empty() || name.parse() == Ok(0_u64) => {
                "container has runAsNonRoot and image will run as root".into()
            }
            (None, Some(name)) if name.parse::<u64>().is_err() => {
                format!(
                    "container has runAsNonRoot and image has non-numeric user ({name}), cannot verify user is non-root"
                )
            }
            _ => return Ok(()),
        };
        Err(format!("{why} (pod: {:?}, container: {})", self.pod.label(), spec.name))
    }
}

fn sub_path(env: &mut Environment, expression: &str) -> Result<String, String> {
    let mut unset = Vec::new();
    let path = env.expand_text(expression, &mut unset)?;
    if !unset.is_empty() {
        return Err(format!("missing value for {}", unset.join(", ")));
    }
    // The expression is named rather than its value, which may come from a Secret.
    if path.starts_with('/') {
        return Err(format!("error SubPath `{expression}` must not be an absolute path"));
    }
    if path.split('/').any(|part| part == "..") {
        return Err(format!("unable to provision SubPath `{expression}`: must not contain '..'"));
    }
    Ok(path)
}

fn port(port: &core::ContainerPort) -> Option<Port> {
    Some(Port {
        name: port.name.clone().unwrap_or_default(),
        container_port: port.container_port.try_into().ok()?,
        host_port: port.host_port.and_then(|port| port.try_into().ok()).filter(|port| *port > 0),
        host_ip: port.host_ip.clone().unwrap_or_default(),
        protocol: port.protocol.clone().unwrap_or_else(|| "TCP".into()),
    })
}
