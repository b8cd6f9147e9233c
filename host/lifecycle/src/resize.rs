//! What is known of a pod whose containers do not all have the resources that its spec asks for.
//!
//! New sizes pass through four stages. The spec *desires* them, and the node *grants* them room. They are *allocated*
//! once the status has stored that grant, and *actuated* once the containers have them. Nothing is sent to the backend
//! before it is stored, so a later owner always knows when a container may differ from its status.

use k8s_openapi::api::core::v1::{Pod, PodCondition};

use crate::backoff::Retry;
use crate::sizes::{self, Size, Sizes};
use crate::spec::PodExt;

pub(crate) const PENDING: &str = "PodResizePending";
pub(crate) const IN_PROGRESS: &str = "PodResizeInProgress";
/// Holds the granted sizes as JSON until they are actuated, because a container's status has no field for the limits.
pub(crate) const ALLOCATION: &str = "davit.dev/Allocation";

/// Why a resize cannot go ahead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    /// There may be room later.
    Deferred(String),
    Infeasible(String),
}

#[derive(Debug)]
pub(crate) struct Resize {
    /// What the node has been asked for and has not granted.
    pub asked: Option<Sizes>,
    pub awaits_verdict: bool,
    /// Why the node has not granted it, and the generation that was judged.
    pub pending: Option<(Obstacle, Option<i64>)>,
    /// Granted, and not yet allocated.
    pub granted: Option<Sizes>,
    pub allocated: Sizes,
    pub actuation: Option<Actuation>,
    pub actuated: Sizes,
    /// The instance of each container that `actuated` describes.
    pub instances: Vec<u32>,
}

/// The work of giving the containers what was granted.
#[derive(Debug, Default)]
pub(crate) struct Actuation {
    /// The generation that was granted.
    pub generation: Option<i64>,
    pub step: ActuationStep,
    pub retry: Retry,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) enum ActuationStep {
    #[default]
    Applying,
    Failed(String),
    /// The node has room, and the backend has not.
    Blocked(Obstacle),
    /// Only containers that restart may be left.
    Applied,
}

impl Resize {
    /// For containers that have `sizes`.
    pub fn new(sizes: Sizes, instances: Vec<u32>) -> Self {
        Self {
            asked: None,
            awaits_verdict: false,
            pending: None,
            granted: None,
            allocated: sizes.clone(),
            actuation: None,
            actuated: sizes,
            instances,
        }
    }

    /// Picks up from the published status. None if that shows no resize to be due.
    pub fn resume(pod: &Pod) -> Option<Self> {
        if pod.metadata.generation == Some(1) {
            return None;
        }
        let published = sizes::sized_containers(pod).map(|container| {
            let status = pod.container_status(&container.name);
            let resources = status.and_then(|status| status.resources.as_ref()).or(container.resources.as_ref());
            (Size::new(resources), status.map_or(0, |status| status.restart_count.unsigned_abs()))
        });
        let (actuated, instances) = published.unzip();
        let mut resize = Self::new(actuated, instances);
        resize.pending = stored_condition(pod, PENDING).map(|stored| {
            let why = stored.message.clone().unwrap_or_default();
            let is_deferred = stored.reason.as_deref() == Some("Deferred");
            (if is_deferred { Obstacle::Deferred(why) } else { Obstacle::Infeasible(why) }, stored.observed_generation)
        });
        let desired = sizes::desired(pod);
        if let Some(allocated) = stored_allocation(pod).filter(|stored| stored.len() == desired.len()) {
            // The node has granted what is desired, so only the backend can have stood in the way.
            let blocked = resize.pending.take_if(|_| allocated == desired).map(|(obstacle, _)| obstacle);
            let failed = stored_condition(pod, IN_PROGRESS).and_then(|stored| stored.message.clone());
            resize.allocated = allocated;
            resize.actuation = Some(Actuation {
                generation: stored_condition(pod, ALLOCATION).and_then(|stored| stored.observed_generation),
                step: blocked.map(ActuationStep::Blocked).or(failed.map(ActuationStep::Failed)).unwrap_or_default(),
                retry: Retry::default(),
            });
        }
        (resize.actuation.is_some() || resize.allocated != desired).then_some(resize)
    }

    /// What the node has room set aside for.
    pub fn reserved(&self) -> &Sizes {
        self.granted.as_ref().unwrap_or(&self.allocated)
    }

    /// What a container is started with, and what the downward API shows.
    pub fn in_force(&self) -> &Sizes {
        if self.is_blocked() { &self.actuated } else { &self.allocated }
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self.actuation, Some(Actuation { step: ActuationStep::Blocked(_), .. }))
    }
}

pub(crate) fn stored_condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.pod_status().conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

pub(crate) fn stored_allocation(pod: &Pod) -> Option<Sizes> {
    serde_json::from_str(stored_condition(pod, ALLOCATION)?.message.as_deref()?).ok()
}
