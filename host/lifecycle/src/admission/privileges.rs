//! Finds the fields through which a pod reaches past its own containers, following the Pod Security baseline.
//!
//! Values are compared with lists of what is safe, so a spelling that nobody thought of needs the allowance.

use davit_model::Role;
use k8s_openapi::api::core::v1::{
    AppArmorProfile, Container, Pod, SELinuxOptions, SeccompProfile, Volume, WindowsSecurityContextOptions,
};

use super::allowances::Privilege;
use super::gate::Gate;
use super::refusal::{Refusal, RefusalReason};
use crate::claims::PROVISIONED_DRIVER;
use crate::spec::{PodExt, capability_name, field_path};
use crate::volumes::is_automatic_token_mount;

const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const BASELINE_SELINUX_TYPES: [&str; 5] =
    ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
const CONFINING_PROFILES: [&str; 2] = ["RuntimeDefault", "Localhost"];
const APP_ARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
const ROOTS_PORTS: std::ops::Range<i32> = 1..1024;

pub(super) fn check_pod(gate: &Gate<'_>, pod: &Pod) -> Result<(), Refusal> {
    let spec = pod.pod_spec();
    let fields = Fields { gate, path: "spec".into() };
    fields.require(spec.host_network == Some(true), Privilege::HostNamespaces, "hostNetwork")?;
    fields.require(spec.host_pid == Some(true), Privilege::HostNamespaces, "hostPID")?;
    fields.require(spec.host_ipc == Some(true), Privilege::HostNamespaces, "hostIPC")?;
    if let Some(context) = &spec.security_context {
        fields.within("securityContext").check_confinement(Confinement {
            seccomp: context.seccomp_profile.as_ref(),
            app_armor: context.app_armor_profile.as_ref(),
            se_linux: context.se_linux_options.as_ref(),
            windows: context.windows_options.as_ref(),
        })?;
    }
    let metadata = Fields { gate, path: "metadata".into() };
    for (key, profile) in pod.metadata.annotations.iter().flatten() {
        let is_named = profile.strip_prefix("localhost/").is_some_and(|name| !names_no_profile(name));
        let confines = profile.is_empty() || profile == "runtime/default" || is_named;
        if key.starts_with(APP_ARMOR_ANNOTATION) {
            metadata.require(!confines, Privilege::Unconfined, &format!("annotations[{key}]"))?;
        }
    }
    for volume in spec.volumes.iter().flatten() {
        fields.within(&format!("volumes{{{}}}", volume.name)).check_volume(volume)?;
    }
    for (role, container) in pod.all_containers() {
        check_container(gate, role, &container)?;
    }
    Ok(())
}

pub(super) fn check_container(gate: &Gate<'_>, role: Role, container: &Container) -> Result<(), Refusal> {
    let fields = Fields { gate, path: field_path(role, &container.name) };
    let mut host_ports = container.ports.iter().flatten().filter_map(|port| port.host_port);
    fields.require(host_ports.any(|port| ROOTS_PORTS.contains(&port)), Privilege::HostPorts, "ports.hostPort")?;
    let mut propagations = container.volume_mounts.iter().flatten().map(|mount| mount.mount_propagation.as_deref());
    let mounts_on_host = propagations.any(|mode| mode == Some("Bidirectional"));
    fields.require(mounts_on_host, Privilege::Privileged, "volumeMounts.mountPropagation")?;
    fields.check_probe_hosts(container)?;

    let Some(context) = &container.security_context else { return Ok(()) };
    let fields = fields.within("securityContext");
    fields.require(context.privileged == Some(true), Privilege::Privileged, "privileged")?;
    let mut added = context.capabilities.iter().flat_map(|capabilities| capabilities.add.iter().flatten());
    let beyond_baseline = added.any(|name| !BASELINE_CAPABILITIES.contains(&capability_name(name).as_str()));
    fields.require(beyond_baseline, Privilege::Capabilities, "capabilities.add")?;
    let unmasks_proc = context.proc_mount.as_deref().is_some_and(|mount| mount != "Default");
    fields.require(unmasks_proc, Privilege::Unconfined, "procMount")?;
    fields.check_confinement(Confinement {
        seccomp: context.seccomp_profile.as_ref(),
        app_armor: context.app_armor_profile.as_ref(),
        se_linux: context.se_linux_options.as_ref(),
        windows: context.windows_options.as_ref(),
    })
}

/// The fields that a pod's security context and a container's have in common.
struct Confinement<'a> {
    seccomp: Option<&'a SeccompProfile>,
    app_armor: Option<&'a AppArmorProfile>,
    se_linux: Option<&'a SELinuxOptions>,
    windows: Option<&'a WindowsSecurityContextOptions>,
}

/// One object of a pod's spec, with the path that names it in a refusal.
struct Fields<'a> {
    gate: &'a Gate<'a>,
    path: String,
}

impl Fields<'_> {
    fn within(&self, field: &str) -> Self {
        Self { gate: self.gate, path: format!("{}.{field}", self.path) }
    }

    fn require(&self, used: bool, privilege: Privilege, field: &str) -> Result<(), Refusal> {
        if !used || privilege.is_granted(self.gate.allow, self.gate.tokens) {
            return Ok(());
        }
        let (path, node, flag) = (&self.path, self.gate.name, privilege.flag());
        let message = format!("{path}.{field} is not allowed on node {node}; an operator can allow it with {flag}");
        Err(Refusal::new(RefusalReason::NotAllowedOnNode, message))
    }

    fn check_volume(&self, volume: &Volume) -> Result<(), Refusal> {
        // A provider cannot tell this from a claim's volume, so it would be a way into anybody's.
        if volume.csi.as_ref().is_some_and(|csi| csi.driver.eq_ignore_ascii_case(PROVISIONED_DRIVER)) {
            let message = format!("{}.csi may not name driver {PROVISIONED_DRIVER}; use a claim", self.path);
            return Err(Refusal::new(RefusalReason::NotAllowedOnNode, message));
        }
        self.require(volume.host_path.is_some(), Privilege::HostPath, "hostPath")?;
        // A kubelet runs git, or a FlexVolume driver, as root on the machine, with arguments from the pod. A backend
        // with no host paths, such as a cloud's container service, offers no machine for a repository to reach.
        let has_machine = self.gate.provider.declares("volume.host-path");
        self.require(volume.git_repo.is_some() && has_machine, Privilege::HostPath, "gitRepo")?;
        self.require(volume.flex_volume.is_some(), Privilege::HostPath, "flexVolume")?;
        let mut sources = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        let has_token = sources.any(|source| source.service_account_token.is_some());
        // The automatic token is left out of the workload instead, or nearly every pod would be refused.
        let asks_for_token = has_token && !is_automatic_token_mount(volume);
        self.require(asks_for_token, Privilege::Tokens, "projected.serviceAccountToken")
    }

    fn check_confinement(&self, confinement: Confinement<'_>) -> Result<(), Refusal> {
        let is_off = |kind: &str| !CONFINING_PROFILES.contains(&kind);
        let seccomp_is_off = confinement.seccomp.is_some_and(|profile| is_off(&profile.type_));
        self.require(seccomp_is_off, Privilege::Unconfined, "seccompProfile")?;
        let app_armor_is_off = confinement.app_armor.is_some_and(|profile| {
            is_off(&profile.type_) || profile.localhost_profile.as_deref().is_some_and(names_no_profile)
        });
        self.require(app_armor_is_off, Privilege::Unconfined, "appArmorProfile")?;
        self.require(confinement.se_linux.is_some_and(escapes_se_linux), Privilege::Unconfined, "seLinuxOptions")?;
        let is_host_process = confinement.windows.is_some_and(|options| options.host_process == Some(true));
        self.require(is_host_process, Privilege::Privileged, "windowsOptions.hostProcess")
    }

    /// Davit's own probes reach only the pod network. A backend that runs them would dial any host from its machine.
    fn check_probe_hosts(&self, container: &Container) -> Result<(), Refusal> {
        let provider = self.gate.provider;
        if provider.capabilities.containers && !provider.profile.backend_probes {
            return Ok(());
        }
        let hooks = container.lifecycle.as_ref();
        let probes = [
            ("livenessProbe", &container.liveness_probe),
            ("readinessProbe", &container.readiness_probe),
            ("startupProbe", &container.startup_probe),
        ];
        let probes = probes.map(|(field, probe)| (field, probe.as_ref().map(|it| (&it.http_get, &it.tcp_socket))));
        let hooks = [
            ("lifecycle.postStart", hooks.and_then(|hooks| hooks.post_start.as_ref())),
            ("lifecycle.preStop", hooks.and_then(|hooks| hooks.pre_stop.as_ref())),
        ];
        let hooks = hooks.map(|(field, hook)| (field, hook.map(|it| (&it.http_get, &it.tcp_socket))));
        for (field, handler) in probes.into_iter().chain(hooks) {
            let Some((http, tcp)) = handler else { continue };
            let fields = self.within(field);
            fields.require(http.iter().any(|get| is_set(&get.host)), Privilege::HostNamespaces, "httpGet.host")?;
            fields.require(tcp.iter().any(|tcp| is_set(&tcp.host)), Privilege::HostNamespaces, "tcpSocket.host")?;
        }
        Ok(())
    }
}

/// AppArmor reads this name as the absence of a profile, also in the forms `:namespace:unconfined` and `a//&unconfined`.
fn names_no_profile(name: &str) -> bool {
    name.trim().to_lowercase().rsplit([':', '&', '/']).next() == Some("unconfined")
}

fn escapes_se_linux(options: &SELinuxOptions) -> bool {
    let usual_type = BASELINE_SELINUX_TYPES.contains(&options.type_.as_deref().unwrap_or_default());
    !usual_type || is_set(&options.user) || is_set(&options.role)
}

fn is_set(text: &Option<String>) -> bool {
    text.as_deref().is_some_and(|text| !text.is_empty())
}
