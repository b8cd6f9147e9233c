//! Whether a node has room for a pod's new sizes, and which pod gets room first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::usage::{Reservation, Usage, desired_requests};
use crate::resize::{Obstacle, PENDING, stored_condition};
use crate::sizes::RESIZABLE;
use crate::spec::PodExt;

/// A pod's wish for the sizes in its spec.
#[derive(Debug)]
pub struct ResizeRequest {
    pub pod: Arc<Pod>,
    requests: BTreeMap<String, u64>,
    since: Timestamp,
}

impl ResizeRequest {
    pub fn new(pod: Arc<Pod>, now: Timestamp) -> Self {
        let pending_since = stored_condition(&pod, PENDING).and_then(|stored| stored.last_transition_time.as_ref());
        Self { requests: desired_requests(&pod), since: pending_since.map_or(now, |time| time.0), pod }
    }

    /// The kubelet's order: those that need no more room, then by priority, then Guaranteed pods, then the oldest.
    pub fn rank(&self, held: &Reservation) -> impl Ord + use<> {
        let grows = RESIZABLE.into_iter().any(|resource| self.wants(resource) > held.amount(resource));
        let is_guaranteed = self.pod.pod_status().qos_class.as_deref() == Some("Guaranteed");
        (grows, Reverse(self.pod.pod_spec().priority.unwrap_or(0)), !is_guaranteed, self.since)
    }

    fn wants(&self, resource: &str) -> u64 {
        self.requests.get(resource).copied().unwrap_or(0)
    }

    /// Changes the pod's reservation if there is room. What does not grow always fits, even on a node that has shrunk.
    pub fn grant(
        &self,
        usage: &mut Usage,
        held: &mut Reservation,
        allocatable: &BTreeMap<String, u64>,
    ) -> Result<(), Obstacle> {
        let growing = RESIZABLE.into_iter().filter(|resource| self.wants(resource) > held.amount(resource));
        let growing: Vec<_> = growing
            .filter_map(|resource| Some((resource, self.wants(resource), *allocatable.get(resource)?)))
            .collect();
        // If neither can ever fit, the kubelet names memory.
        if let Some((resource, requested, capacity)) =
            growing.iter().rfind(|(_, requested, capacity)| requested > capacity)
        {
            return Err(Obstacle::Infeasible(format!(
                "Node didn't have enough capacity: {resource}, requested: {requested}, capacity: {capacity}"
            )));
        }
        for (resource, requested, capacity) in growing {
            usage.check_room(resource, requested, held.amount(resource), capacity).map_err(Obstacle::Deferred)?;
        }
        usage.replace(held, &self.requests);
        Ok(())
    }
}
