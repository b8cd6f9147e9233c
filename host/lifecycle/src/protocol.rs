//! What a machine is told, and what it asks for.

use std::net::Ipv4Addr;
use std::sync::Arc;

use davit_model::{ContainerSize, ContainerUser, Error, Image, Outcome, ProviderInfo, Report, ResizeOutcome, Signal};
use k8s_openapi::api::core::v1::{Container, Pod, PodStatus, Probe};
use serde::{Deserialize, Serialize};

use crate::admission::{Refusal, Verdict};
use crate::pressure::Eviction;
use crate::resize::Obstacle;

/// What every pod of a node shares.
#[derive(Debug, Clone)]
pub struct NodeFacts {
    pub ip: String,
    pub provider: Arc<ProviderInfo>,
    /// Drawn at random whenever a replica takes the node, to tell its intents from an earlier owner's.
    pub owner_id: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// Bound to the node while this owner was watching, so it can have no workload yet.
    New,
    /// Found in a list.
    Found,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbeKind {
    Startup,
    Liveness,
    Readiness,
}

impl ProbeKind {
    pub fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_ref(),
            Self::Liveness => container.liveness_probe.as_ref(),
            Self::Readiness => container.readiness_probe.as_ref(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProbeResult {
    Passed,
    /// Passed, with something that the user should know.
    Warning(String),
    Failed(String),
    /// The probe could not be made, which says nothing about the container.
    Errored(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookKind {
    PostStart,
    PreStop,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HookResult {
    Done,
    Failed(String),
    /// Davit or the backend could not run the hook, which says nothing about the container. It is run again.
    Errored(String),
}

/// A request to the provider. A machine has at most one under way, so a report is never overtaken by a change.
#[derive(Debug, Clone, PartialEq)]
pub enum Call {
    Observe,
    /// Resolve what `Create` will need and send nothing, so that no intent is recorded for a create that cannot be made.
    Prepare,
    Create,
    Start {
        container: String,
        instance: u32,
        image_user: String,
    },
    Signal {
        container: String,
        instance: u32,
        signal: Signal,
    },
    /// Fetch the end of a log, for a termination message.
    LogTail {
        container: String,
        instance: u32,
    },
    UpdateFiles,
    UpdateSpec,
    Resize {
        containers: Vec<ContainerSize>,
        /// The memory limits that shrink, by container. Nothing is sent while a container uses more than its new one.
        tighter_memory: Vec<(String, u64)>,
    },
    /// Find out who an instance runs as.
    User {
        container: String,
        instance: u32,
    },
    Stop {
        grace_seconds: u32,
    },
    Delete,
}

/// A pod's address behind the node's tunnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TunnelAddress {
    pub ip: Ipv4Addr,
    /// Whether the cluster can reach it. If not it is left out of `podIPs`, and so out of Services.
    pub inbound: bool,
}

#[derive(Debug, Clone)]
pub enum Reply {
    Observed(Option<Report>),
    Changed(Outcome),
    Text(String),
    Resized(ResizeOutcome),
    User(Option<ContainerUser>),
    /// For `Prepare` or `Create`: nothing was sent, because the pod must first store this address.
    Addressed(TunnelAddress),
    Done,
}

#[derive(Debug, Clone)]
pub enum Failure {
    Backend(Error),
    /// A volume's contents could not be had. Nothing was started.
    Mount(String),
    /// The node cannot give pods addresses yet. Nothing was sent.
    NetworkNotReady(String),
    /// The instance was made and its process could not start, which counts as a failed run.
    ProcessDidNotStart(String),
    /// The pod's files and variables come to more than the limit. Nothing was sent.
    TooLarge(String),
    /// A claim is bound to a volume that the provider cannot mount. Nothing was sent.
    Unsupported(String),
    /// A container could not be resolved. Nothing was sent.
    Config {
        container: String,
        message: String,
    },
}

/// The reason of a container whose process could not start.
pub(crate) const START_ERROR: &str = "StartError";

impl Failure {
    /// Reads the two reasons to which the provider interface gives a meaning.
    pub fn of_call(call: &Call, error: Error) -> Self {
        match (call, error.reason.as_str()) {
            (Call::Create, "FailedMount") => Self::Mount(error.message),
            (Call::Start { .. }, START_ERROR) => Self::ProcessDidNotStart(error.message),
            _ => Self::Backend(error),
        }
    }

    pub(crate) fn message(&self) -> &str {
        match self {
            Self::Backend(error) => &error.message,
            Self::Mount(message)
            | Self::ProcessDidNotStart(message)
            | Self::NetworkNotReady(message)
            | Self::TooLarge(message)
            | Self::Unsupported(message) => message,
            Self::Config { message, .. } => message,
        }
    }

    pub(crate) fn retry_after_ms(&self) -> Option<u32> {
        match self {
            Self::Backend(error) => error.retry_after_ms,
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteError {
    /// The pod has changed; the watch will bring it.
    Conflict,
    Gone,
    /// It may or may not have been written.
    Failed,
}

/// The node's answer to `AskForRoom`.
#[derive(Debug, Clone)]
pub struct ResizeVerdict {
    /// The version that was judged.
    pub pod: Arc<Pod>,
    /// None if its sizes were granted.
    pub obstacle: Option<Obstacle>,
}

#[derive(Debug, Clone)]
pub enum Input {
    Pod(Arc<Pod>),
    PodGone,
    Node(Arc<NodeFacts>),
    /// The gate has judged a refused pod again.
    Verdict(Verdict),
    ResizeJudged(ResizeVerdict),
    /// The workload may have changed.
    Changed,
    /// A sweep found the workload in the backend.
    Listed,
    /// Something that env or volumes are made from has changed, or a token is due.
    SourcesChanged,
    /// Whether the pod's tunnel is up.
    Tunnel(bool),
    Evict(Eviction),
    Replied(Result<Reply, Failure>),
    /// The answer to `FindImage`, or to `PullImage` if `pulled`.
    Image {
        container: String,
        image: String,
        pulled: bool,
        result: Result<Option<Image>, Error>,
    },
    Probed {
        container: String,
        instance: u32,
        kind: ProbeKind,
        result: ProbeResult,
    },
    Hooked {
        container: String,
        instance: u32,
        kind: HookKind,
        result: HookResult,
    },
    /// The pod's new resource version.
    Published(Result<String, WriteError>),
    Removed(Result<(), WriteError>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
    pub field_path: Option<String>,
}

impl Event {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), message: message.into(), field_path: None }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }
}

/// Something for the node's operator to know, besides the event that the pod's owner gets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// The backend failed the pod.
    Fault(String),
    Refused(Refusal),
    /// The pod was already running, and breaks a rule for which it would be refused.
    KeptDespite(Refusal),
}

/// Each but `AskForRoom`, `Event` and `Notify` is answered by exactly one `Input`.
#[derive(Debug, Clone)]
pub enum Action {
    Call(Call),
    FindImage {
        container: String,
        image: String,
    },
    PullImage {
        container: String,
        image: String,
    },
    Probe {
        container: String,
        instance: u32,
        kind: ProbeKind,
    },
    Hook {
        container: String,
        instance: u32,
        kind: HookKind,
    },
    /// Write the status, on condition that the pod still has this resource version.
    Publish {
        status: Arc<PodStatus>,
        version: String,
    },
    /// Delete the pod object, on condition that it still has its UID.
    Remove,
    /// Ask the node for the sizes in the pod's spec, in place of any earlier request. `ResizeJudged` comes whenever the
    /// verdict changes, until they are granted.
    AskForRoom,
    Event(Event),
    Notify(Notice),
}

/// How often the workload is worth polling.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Changing,
    Resting,
    Never,
}
