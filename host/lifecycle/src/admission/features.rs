//! Compares what a pod uses with what its provider declares, so that no field is dropped silently.

use davit_model::{ProviderInfo, RestartPolicy, Role};
use k8s_openapi::api::core::v1::{Container, Pod, PodSecurityContext, Volume};

use super::{Gate, Refusal, Verdict};
use crate::PodExt;
use crate::spec::field_path;

/// What happens to a pod that uses a feature which its provider lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Refuse,
    Warn,
}

#[derive(Debug)]
pub struct Feature {
    pub name: &'static str,
    pub severity: Severity,
    /// The host provides it for a provider that exports `containers`.
    pub supervised: bool,
}

const fn refuse(name: &'static str) -> Feature {
    Feature { name, severity: Severity::Refuse, supervised: false }
}

const fn warn(name: &'static str) -> Feature {
    Feature { severity: Severity::Warn, ..refuse(name) }
}

const fn supervised(name: &'static str) -> Feature {
    Feature { supervised: true, ..refuse(name) }
}

/// Besides these there are `resource.NAME` and `volume.KIND`, which refuse.
pub const FEATURES: &[Feature] = &[
    supervised("init-containers"),
    supervised("sidecars"),
    supervised("ephemeral-containers"),
    supervised("image-edits"),
    supervised("probe.exec"),
    supervised("probe.http"),
    supervised("probe.tcp"),
    supervised("probe.grpc"),
    supervised("probe.startup"),
    supervised("hooks"),
    supervised("env.pod-ip"),
    refuse("args-without-command"),
    refuse("working-dir"),
    warn("stdin"),
    warn("tty"),
    refuse("host-ports"),
    warn("limits"),
    warn("pod-limits"),
    warn("storage-limits"),
    refuse("resource-claims"),
    refuse("volume.files"),
    warn("volume.modes"),
    refuse("volume.empty-dir"),
    warn("volume.empty-dir.memory"),
    refuse("volume.host-path"),
    refuse("volume.sub-path"),
    refuse("volume.propagation"),
    refuse("volume.recursive-read-only"),
    refuse("volume.devices"),
    refuse("tokens"),
    refuse("security.user"),
    refuse("security.groups"),
    refuse("security.strict-groups"),
    refuse("security.capabilities"),
    refuse("security.privileged"),
    refuse("security.no-new-privileges"),
    refuse("security.read-only-root"),
    refuse("security.seccomp"),
    refuse("security.selinux"),
    refuse("security.apparmor"),
    refuse("security.proc-mount"),
    refuse("security.windows"),
    refuse("sysctls"),
    refuse("host-network"),
    refuse("host-pid"),
    refuse("host-ipc"),
    refuse("share-processes"),
    refuse("user-namespaces"),
    refuse("runtime-class"),
    warn("hostname"),
    refuse("host-aliases"),
    refuse("dns"),
    warn("termination-message"),
];

fn lookup(name: &str) -> Option<&'static Feature> {
    FEATURES.iter().find(|feature| feature.name == name)
}

pub fn supports(provider: &ProviderInfo, feature: &str) -> bool {
    let exports = provider.capabilities;
    let by_host = exports.containers
        && lookup(feature).is_some_and(|feature| feature.supervised)
        && (feature != "probe.exec" || exports.exec || provider.profile.backend_probes);
    by_host || provider.declares(feature)
}

/// Whether this is the volume that the API server adds to nearly every pod.
pub fn is_automatic_token_mount(volume_name: &str) -> bool {
    volume_name.starts_with("kube-api-access-")
}

/// The name of a volume's source field, and its value.
pub fn volume_kind(volume: &Volume) -> (String, serde_json::Value) {
    let fields = match serde_json::to_value(volume) {
        Ok(serde_json::Value::Object(fields)) => fields,
        _ => serde_json::Map::new(),
    };
    fields.into_iter().find(|(key, _)| key != "name").unwrap_or_else(|| ("unknown".into(), serde_json::Value::Null))
}

/// Each feature that a pod uses, with the field that uses it.
#[derive(Default)]
struct Uses {
    found: Vec<(String, String)>,
    /// The path of the object whose fields are being looked at.
    within: String,
}

impl Uses {
    fn note(&mut self, used: bool, feature: &str, field: &str) {
        if used {
            self.found.push((feature.to_owned(), format!("{}.{field}", self.within)));
        }
    }

    fn pod(&mut self, pod: &Pod) {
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
        for volume in spec.volumes.iter().flatten().filter(|volume| !is_automatic_token_mount(&volume.name)) {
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
            _ => self.note(true, &format!("volume.{kind}"), &kind),
        }
        for source in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
            self.note(source.service_account_token.is_some(), "tokens", "projected.serviceAccountToken");
        }
    }

    fn container(&mut self, role: Role, container: &Container) {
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

impl Gate<'_> {
    /// Checks a container that was added to a pod after its admission.
    pub fn check_added(&self, role: Role, container: &Container) -> Verdict {
        let mut uses = Uses::default();
        uses.container(role, container);
        self.judge(uses)
    }

    pub(super) fn check_features(&self, pod: &Pod) -> Verdict {
        let mut uses = Uses::default();
        uses.pod(pod);
        let reruns_whole = !self.provider.capabilities.containers && !self.provider.profile.backend_restarts;
        if reruns_whole && pod.restart_policy() == RestartPolicy::OnFailure && pod.pod_spec().containers.len() > 1 {
            let message = format!(
                "provider {} can only restart a pod whole, which under spec.restartPolicy OnFailure would run a finished \
                 container again; use Never, or one container",
                self.provider.description.name
            );
            return Err(Refusal::lasting("UnsupportedByProvider", message));
        }
        self.judge(uses)
    }

    fn judge(&self, uses: Uses) -> Verdict {
        let provider = &self.provider.description.name;
        let (mut refused, mut warnings) = (Vec::new(), Vec::new());
        for (feature, field) in uses.found {
            if let Some(allowance) = self.missing_allowance(&feature) {
                let message =
                    format!("{field} is not allowed on node {}; an operator can allow it with {allowance}", self.name);
                return Err(Refusal::lasting("NotAllowedOnNode", message));
            }
            if feature != "tokens" && !supports(self.provider, &feature) {
                let resource = feature.strip_prefix("resource.");
                let field = format!("{} (feature {feature})", field.trim_end_matches(".name"));
                // Like the kubelet, run a pod whose extended resource is somebody else's to provide.
                let uncounted = resource.is_some_and(|resource| !self.allocatable.contains_key(resource));
                let otherwise = if uncounted { Severity::Warn } else { Severity::Refuse };
                match lookup(&feature).map_or(otherwise, |feature| feature.severity) {
                    Severity::Refuse => refused.push(field),
                    Severity::Warn => warnings.push(format!("provider {provider} ignores {field}")),
                }
            }
        }
        refused.dedup();
        warnings.dedup();
        if refused.is_empty() {
            return Ok(warnings);
        }
        let message =
            format!("provider {provider} does not support {}; remove that, or use another node", refused.join(", "));
        Err(Refusal::lasting("UnsupportedByProvider", message))
    }

    fn missing_allowance(&self, feature: &str) -> Option<&'static str> {
        match feature {
            "volume.host-path" if !self.allow.host_path => Some("--allow host-path"),
            "host-network" | "host-pid" | "host-ipc" if !self.allow.host_namespaces => Some("--allow host-namespaces"),
            "security.privileged" if !self.allow.privileged => Some("--allow privileged"),
            "tokens" if !self.tokens => Some("--service-account-tokens"),
            _ => None,
        }
    }
}
