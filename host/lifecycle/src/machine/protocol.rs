//! What a machine is told, and what it asks for.

use std::sync::Arc;

use davit_model::{Error, Image, Outcome, PodEntry, ProviderInfo, Report, Signal, WorkloadId};
use k8s_openapi::api::core::v1::{Pod, PodStatus};

use crate::Verdict;

/// What every pod of a node shares.
#[derive(Debug, Clone)]
pub struct NodeFacts {
    pub ip: String,
    pub provider: Arc<ProviderInfo>,
    /// Drawn at random whenever a replica takes the node, to tell its intents from an earlier owner's.
    pub term: u32,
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
    Stop {
        grace_seconds: u32,
    },
    Delete,
}

#[derive(Debug, Clone)]
pub enum Reply {
    Observed(Option<Report>),
    Changed(Outcome),
    Text(String),
    Done,
}

#[derive(Debug, Clone)]
pub enum Failure {
    Backend(Error),
    /// A volume's contents could not be had. Nothing was sent.
    Mount(String),
    /// A container could not be resolved. Nothing was sent.
    Config {
        container: String,
        message: String,
    },
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Backend(error)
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

#[derive(Debug, Clone)]
pub enum Input {
    Pod(Arc<Pod>),
    PodGone,
    Node(Arc<NodeFacts>),
    /// A pod that was held has been judged again.
    Verdict(Verdict),
    /// The workload may have changed.
    Changed,
    /// A sweep found the workload in the backend.
    Listed,
    /// Something that env or volumes are made from has changed, or a token is due.
    SourcesChanged,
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
        result: Result<(), String>,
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

/// Each but `Event` is answered by exactly one `Input`.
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
    Event(Event),
}

/// What a machine knows that its pod does not say.
#[derive(Debug, Clone)]
pub struct Standing {
    pub(super) sending: Option<Arc<PodStatus>>,
    /// None for a pod that was never handed to the provider.
    pub workload: Option<WorkloadId>,
    pub(super) earlier_restarts: Vec<(String, u32)>,
}

impl Standing {
    pub fn into_entry(self, mut pod: Arc<Pod>) -> PodEntry {
        // A watcher can see a status, and ask for logs, before the reply to its write has come.
        if let Some(status) = self.sending {
            Arc::make_mut(&mut pod).status = Some(Arc::unwrap_or_clone(status));
        }
        PodEntry { pod, workload: self.workload, earlier_restarts: self.earlier_restarts }
    }
}

/// How often the workload is worth polling.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Changing,
    Resting,
    Never,
}
