//! What an operator lets pods do to the machine that runs them.

/// All are off by default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Allowances {
    pub host_path: bool,
    /// Includes `host_ports`.
    pub host_namespaces: bool,
    /// Includes `capabilities` and `unconfined`.
    pub privileged: bool,
    /// Linux capabilities beyond those of the Pod Security baseline.
    pub capabilities: bool,
    /// Switching off seccomp, AppArmor, SELinux or the masks over `/proc`.
    pub unconfined: bool,
    /// Host ports that only root could listen on.
    pub host_ports: bool,
}

/// Something that a pod may have only if the operator says so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Privilege {
    HostPath,
    HostNamespaces,
    Privileged,
    Capabilities,
    Unconfined,
    HostPorts,
    Tokens,
}

impl Privilege {
    /// `tokens` says whether the node gives its provider service-account tokens.
    pub fn is_granted(self, allow: Allowances, tokens: bool) -> bool {
        match self {
            Self::HostPath => allow.host_path,
            Self::HostNamespaces => allow.host_namespaces,
            Self::Privileged => allow.privileged,
            Self::Capabilities => allow.capabilities || allow.privileged,
            Self::Unconfined => allow.unconfined || allow.privileged,
            Self::HostPorts => allow.host_ports || allow.host_namespaces,
            Self::Tokens => tokens,
        }
    }

    /// The narrowest flag that grants it.
    pub fn flag(self) -> &'static str {
        match self {
            Self::HostPath => "--allow host-path",
            Self::HostNamespaces => "--allow host-namespaces",
            Self::Privileged => "--allow privileged",
            Self::Capabilities => "--allow capabilities",
            Self::Unconfined => "--allow unconfined",
            Self::HostPorts => "--allow host-ports",
            Self::Tokens => "--service-account-tokens",
        }
    }
}
