//! Finds the features that a pod uses, so that no field is dropped silently.

use davit_model::Role;
use k8s_openapi::api::core::v1::{Container, Pod, PodSecurityContext, Volume};

use crate::spec::{PodExt, field_path};
use crate::volumes::{is_automatic_token_mount, volume_kind};

/// Each feature that a pod uses, with the field that uses it.
#[derive(Default)]
pub(super) struct FieldUses {
    pub found: Vec<(String, String)>,
    /// The path of the object whose fields are being looked at.
    within: String,
}

impl FieldUses {
    fn note(&mut self, used: bool, feature: &str, field: &str) {
        if used {
            self.found.push((feature.to_owned(), format!("{}.{field}", self.within)));
        }
    }

    pub fn pod(&mut self, pod: &Pod) {
        let spec = pod.pod_spec();
        self.within = "spec".into();
        self.note(spec.host_network == Some(true), "host-network", "hostNetwork");
        self.note(spec.host_pid == Some(true), "host-pid", "hostPID");
        self.note(spec.host_ipc == Some(true), "host-ipc", "hostIPC");
        self.note(spec.share_process_namespace == Some(true), "share-processes", "shareProcessNamespace");
        self.note(spec.host_users == Some(false), "user-namespaces", "hostUsers");
        self.note(spec.runtime_class_name.is_some(), "runtime-class", "runtimeClassName");
        self.note(any(&spec.resource_claims), "resource-claims", "resourceClaims");
        self.note(spec.resources.as_ref().is_some_and(|pod| pod.limits.is_some()), "pod-limits", "resources.limits");
        self.note(spec.hostname.is_some() || spec.subdomain.is_some(), "hostname", "hostname");
        self.note(any(&spec.host_aliases), "host-aliases", "hostAliases");
        self.note(spec.dns_config.is_some(), "dns", "dnsConfig");
        if let Some(context) = &spec.security_context {
            self.pod_security(context);
        }
        for volume in spec.volumes.iter().flatten().filter(|volume| !is_automatic_token_mount(volume)) {
            self.volume(volume);
        }
        for (role, container) in pod.all_containers() {
            self.container(role, &container);
        }
    }

    fn pod_security(&mut self, context: &PodSecurityContext) {
        self.within = "spec.securityContext".into();
        self.note(context.run_as_user.is_some(), "security.user", "runAsUser");
        self.note(context.run_as_group.is_some(), "security.user", "runAsGroup");
        self.note(context.run_as_non_root == Some(true), "security.user", "runAsNonRoot");
        self.note(context.fs_group.is_some(), "security.groups", "fsGroup");
        self.note(any(&context.supplemental_groups), "security.groups", "supplementalGroups");
        let strict = context.supplemental_groups_policy.as_deref() == Some("Strict");
        self.note(strict, "security.strict-groups", "supplementalGroupsPolicy");
        self.note(context.seccomp_profile.is_some(), "security.seccomp", "seccompProfile");
        self.note(context.se_linux_options.is_some(), "security.selinux", "seLinuxOptions");
        self.note(context.app_armor_profile.is_some(), "security.apparmor", "appArmorProfile");
        self.note(context.windows_options.is_some(), "security.windows", "windowsOptions");
        self.note(any(&context.sysctls), "sysctls", "sysctls");
    }

    fn volume(&mut self, volume: &Volume) {
        self.within = format!("spec.volumes{{{}}}", volume.name);
        let (kind, source) = volume_kind(volume);
        match kind.as_str() {
            "configMap" | "secret" | "downwardAPI" | "projected" => {
                self.note(true, "volume.files", &kind);
                self.note(sets_modes(&source), "volume.modes", &format!("{kind}.defaultMode"));
            }
            "emptyDir" => {
                self.note(true, "volume.empty-dir", &kind);
                self.note(source["medium"] == "Memory", "volume.empty-dir.memory", "emptyDir.medium");
                let limited = source["medium"] != "Memory" && source["sizeLimit"].is_string();
                self.note(limited, "storage-limits", "emptyDir.sizeLimit");
            }
            "hostPath" => self.note(true, "volume.host-path", &kind),
            // What a claim needs is known only once it is bound.
            "persistentVolumeClaim" | "ephemeral" => {}
            _ => self.note(true, &format!("volume.{kind}"), &kind),
        }
        for source in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
            self.note(source.service_account_token.is_some(), "tokens", "projected.serviceAccountToken");
        }
    }

    pub fn container(&mut self, role: Role, container: &Container) {
        self.within = field_path(role, &container.name);
        self.note(role == Role::Init, "init-containers", "name");
        self.note(role == Role::Sidecar, "sidecars", "restartPolicy");
        self.note(role == Role::Ephemeral, "ephemeral-containers", "name");
        self.note(any(&container.args) && !any(&container.command), "args-without-command", "args");
        self.note(container.working_dir.is_some(), "working-dir", "workingDir");
        self.note(container.stdin == Some(true), "stdin", "stdin");
        self.note(container.tty == Some(true), "tty", "tty");
        self.note(
            container.ports.iter().flatten().any(|port| port.host_port.is_some()),
            "host-ports",
            "ports.hostPort",
        );
        self.note(any(&container.volume_devices), "volume.devices", "volumeDevices");
        let message_path = container.termination_message_path.as_deref();
        self.note(
            message_path.is_some_and(|path| path != "/dev/termination-log"),
            "termination-message",
            "terminationMessagePath",
        );
        let fields = container.env.iter().flatten().filter_map(|env| env.value_from.as_ref()?.field_ref.as_ref());
        self.note(fields.into_iter().any(|field| field.field_path.starts_with("status.podIP")), "env.pod-ip", "env");
        for mount in container.volume_mounts.iter().flatten() {
            self.note(
                mount.sub_path.is_some() || mount.sub_path_expr.is_some(),
                "volume.sub-path",
                "volumeMounts.subPath",
            );
            let propagates = mount.mount_propagation.as_deref().is_some_and(|mode| mode != "None");
            self.note(propagates, "volume.propagation", "volumeMounts.mountPropagation");
            let recursive = mount.recursive_read_only.as_deref() == Some("Enabled");
            self.note(recursive, "volume.recursive-read-only", "volumeMounts.recursiveReadOnly");
        }
        for name in
            container.resources.iter().flat_map(|resources| resources.limits.iter().flatten()).map(|(name, _)| name)
        {
            let feature = match name.as_str() {
                "cpu" | "memory" => "limits".into(),
                "ephemeral-storage" => "storage-limits".into(),
                _ => format!("resource.{name}"),
            };
            self.note(true, &feature, &format!("resources.limits.{name}"));
        }
        self.checks(container);
        self.container_security(container);
    }

    fn checks(&mut self, container: &Container) {
        self.note(container.startup_probe.is_some(), "probe.startup", "startupProbe");
        for (field, probe) in [
            ("livenessProbe", &container.liveness_probe),
            ("readinessProbe", &container.readiness_probe),
            ("startupProbe", &container.startup_probe),
        ] {
            let Some(probe) = probe else { continue };
            self.note(probe.exec.is_some(), "probe.exec", field);
            self.note(probe.http_get.is_some(), "probe.http", field);
            self.note(probe.tcp_socket.is_some(), "probe.tcp", field);
            self.note(probe.grpc.is_some(), "probe.grpc", field);
        }
        let hooks = container.lifecycle.as_ref();
        self.note(
            hooks.is_some_and(|hooks| hooks.post_start.is_some() || hooks.pre_stop.is_some()),
            "hooks",
            "lifecycle",
        );
    }

    fn container_security(&mut self, container: &Container) {
        let Some(context) = &container.security_context else { return };
        self.within.push_str(".securityContext");
        self.note(context.run_as_user.is_some(), "security.user", "runAsUser");
        self.note(context.run_as_group.is_some(), "security.user", "runAsGroup");
        self.note(context.run_as_non_root == Some(true), "security.user", "runAsNonRoot");
        self.note(
            context.capabilities.as_ref().is_some_and(|set| any(&set.add) || any(&set.drop)),
            "security.capabilities",
            "capabilities",
        );
        self.note(context.privileged == Some(true), "security.privileged", "privileged");
        self.note(
            context.allow_privilege_escalation == Some(false),
            "security.no-new-privileges",
            "allowPrivilegeEscalation",
        );
        self.note(context.read_only_root_filesystem == Some(true), "security.read-only-root", "readOnlyRootFilesystem");
        self.note(context.seccomp_profile.is_some(), "security.seccomp", "seccompProfile");
        self.note(context.se_linux_options.is_some(), "security.selinux", "seLinuxOptions");
        self.note(context.app_armor_profile.is_some(), "security.apparmor", "appArmorProfile");
        self.note(context.windows_options.is_some(), "security.windows", "windowsOptions");
        self.note(context.proc_mount.as_deref() == Some("Unmasked"), "security.proc-mount", "procMount");
    }
}

fn any<T>(list: &Option<Vec<T>>) -> bool {
    list.as_ref().is_some_and(|list| !list.is_empty())
}

/// The API server fills in 0644, so only another mode is the author's wish.
fn sets_modes(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::Array(items) => items.iter().any(sets_modes),
        serde_json::Value::Object(fields) => fields
            .iter()
            .any(|(key, value)| if key == "mode" || key == "defaultMode" { value != 0o644 } else { sets_modes(value) }),
        _ => false,
    }
}
