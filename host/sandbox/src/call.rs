//! The kinds of call that a component answers, and the rules for each.

use crate::config::Limits;
use crate::limits::{Lane, Work};

/// A node's health must not wait as long as a change may.
const CHECK_SECONDS: u32 = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
    Describe,
    Configure,
    Check,
    Preflight,
    Placement,
    Create,
    Observe,
    List,
    Stop,
    Delete,
    FindImage,
    PullImage,
    Start,
    Signal,
    Watch,
    UpdateFiles,
    UpdateSpec,
    Resize,
    User,
    Logs,
    Exec,
    ExecProbe,
    ExecHook,
    Attach,
    PortForward,
    Dial,
    TunnelRelay,
    Stats,
    IoStats,
    MachineUsage,
    PodFiles,
    ImageBytes,
    UnusedImages,
    RemoveImage,
    CreateVolume,
    DeleteVolume,
    ListVolumes,
    Groups,
    Grow,
    Remove,
    Template,
}

impl Call {
    /// As in the WIT.
    pub fn name(self) -> &'static str {
        match self {
            Self::Describe => "provider.describe",
            Self::Configure => "provider.configure",
            Self::Check => "provider.check",
            Self::Preflight => "preflight.run",
            Self::Placement => "placement.read",
            Self::Create => "workloads.create",
            Self::Observe => "workloads.observe",
            Self::List => "workloads.list",
            Self::Stop => "workloads.stop",
            Self::Delete => "workloads.delete",
            Self::FindImage => "containers.find-image",
            Self::PullImage => "containers.pull-image",
            Self::Start => "containers.start",
            Self::Signal => "containers.signal",
            Self::Watch => "watch.run",
            Self::UpdateFiles => "update.files",
            Self::UpdateSpec => "update.spec",
            Self::Resize => "resize.apply",
            Self::User => "users.read",
            Self::Logs => "logs.read",
            Self::Exec | Self::ExecProbe | Self::ExecHook => "exec.run",
            Self::Attach => "attach.run",
            Self::PortForward => "port-forward.run",
            Self::Dial => "dial.run",
            Self::TunnelRelay => "tunnel-relay.run",
            Self::Stats => "stats.read",
            Self::IoStats => "io-stats.read",
            Self::MachineUsage => "usage.machine",
            Self::PodFiles => "usage.pod",
            Self::ImageBytes => "usage.image-bytes",
            Self::UnusedImages => "images.unused",
            Self::RemoveImage => "images.remove",
            Self::CreateVolume => "volumes.create",
            Self::DeleteVolume => "volumes.delete",
            Self::ListVolumes => "volumes.list",
            Self::Groups => "node-groups.list",
            Self::Grow => "node-groups.grow",
            Self::Remove => "node-groups.remove",
            Self::Template => "node-groups.template",
        }
    }

    /// None for calls that a node makes one at a time, which never queue.
    pub fn lane(self) -> Option<Lane> {
        match self {
            Self::Describe | Self::Configure | Self::Check | Self::Placement | Self::Watch | Self::TunnelRelay => None,
            Self::Observe | Self::List | Self::Stop | Self::Delete | Self::Signal | Self::Groups => Some(Lane::Vital),
            Self::MachineUsage => Some(Lane::Vital),
            Self::PullImage => Some(Lane::Pull),
            Self::Logs | Self::Exec | Self::Attach | Self::PortForward => Some(Lane::Stream),
            Self::ExecProbe | Self::ExecHook | Self::Dial => Some(Lane::Probe),
            _ => Some(Lane::Routine),
        }
    }

    /// None for calls that do not come in bursts.
    pub fn work(self) -> Option<Work> {
        match self {
            Self::Create => Some(Work::Creating),
            Self::Start => Some(Work::Starting),
            Self::Observe => Some(Work::Observing),
            Self::Signal => Some(Work::Signalling),
            Self::Stop | Self::Delete => Some(Work::Removing),
            _ => None,
        }
    }

    /// Lasts for as long as its reader wants.
    pub fn is_stream(self) -> bool {
        matches!(self, Self::Watch | Self::TunnelRelay) || matches!(self.lane(), Some(Lane::Stream | Lane::Probe))
    }

    /// Belongs to the holder of the node's Lease.
    pub fn is_fenced(self) -> bool {
        ["workloads.", "containers.", "update.", "resize.", "users.", "volumes.", "images."]
            .iter()
            .any(|interface| self.name().starts_with(interface))
    }

    pub fn changes(self) -> bool {
        use Call::{Create, Delete, Grow, Remove, Signal, Start, Stop, UpdateFiles, UpdateSpec};
        matches!(self, Create | Stop | Delete | Start | Signal | UpdateFiles | UpdateSpec | Grow | Remove)
            || matches!(self, Self::Exec | Self::ExecProbe | Self::ExecHook)
            || matches!(self, Self::Resize | Self::CreateVolume | Self::DeleteVolume | Self::RemoveImage)
    }

    pub fn timeout_seconds(self, limits: &Limits) -> Option<u32> {
        match self {
            Self::Check | Self::Placement => Some(limits.call_seconds.get().min(CHECK_SECONDS)),
            Self::PullImage => Some(limits.pull_seconds.get()),
            _ if self.is_stream() => None,
            _ => Some(limits.call_seconds.get()),
        }
    }
}
