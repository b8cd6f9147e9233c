//! The features that a pod can use and a provider can declare.

use davit_model::ProviderInfo;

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

/// Besides these there are `resource.NAME`, `volume.KIND` and `claim.KIND`, which refuse.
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
    refuse("claim.host-path"),
    refuse("claim.local"),
    refuse("claim.nfs"),
    refuse("claim.provisioned"),
    refuse("claim.mount-options"),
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

pub(super) fn lookup(name: &str) -> Option<&'static Feature> {
    FEATURES.iter().find(|feature| feature.name == name)
}

pub fn supports(provider: &ProviderInfo, feature: &str) -> bool {
    let exports = provider.capabilities;
    let by_host = exports.containers
        && lookup(feature).is_some_and(|feature| feature.supervised)
        && (feature != "probe.exec" || exports.exec || provider.profile.backend_probes);
    by_host || provider.declares(feature)
}
