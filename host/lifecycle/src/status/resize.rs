//! What the status says of the containers' resources, and of a resize.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, PodCondition};

use crate::machine::Machine;
use crate::resize::{ALLOCATION, ActuationStep, IN_PROGRESS, Obstacle, PENDING, stored_condition};
use crate::sizes::Size;
use crate::time::api_time;

pub(super) const CONDITIONS: [&str; 3] = [PENDING, IN_PROGRESS, ALLOCATION];

impl Machine {
    /// What the node has allocated to the container at `index`, and what that container has.
    pub(super) fn shown_sizes(&self, index: usize, spec: &Container) -> [Size; 2] {
        let known = self.resize.as_deref().and_then(|resize| {
            let allocated = resize.granted.as_ref().unwrap_or(resize.in_force()).get(index)?;
            let actuated = resize.actuated.get(index).filter(|_| self.containers[index].is_running());
            Some([allocated.clone(), actuated.unwrap_or(allocated).clone()])
        });
        known.unwrap_or_else(|| [(); 2].map(|()| Size::new(spec.resources.as_ref())))
    }

    pub(super) fn resize_conditions(&self, now: Timestamp) -> Vec<PodCondition> {
        let Some(resize) = self.resize.as_deref().filter(|_| self.terminal.is_none()) else { return Vec::new() };
        let condition = |kind: &str, generation, reason: Option<&str>, message: Option<&String>| {
            let unchanged = stored_condition(&self.pod, kind).filter(|stored| stored.reason.as_deref() == reason);
            let since = unchanged.and_then(|stored| stored.last_transition_time.clone()).or(Some(api_time(now)));
            PodCondition {
                type_: kind.into(),
                status: "True".into(),
                reason: reason.map(Into::into),
                message: message.filter(|message| !message.is_empty()).cloned(),
                observed_generation: generation,
                last_probe_time: since.clone(),
                last_transition_time: since,
            }
        };
        let pending = |obstacle: &Obstacle, generation| match obstacle {
            Obstacle::Deferred(why) => condition(PENDING, generation, Some("Deferred"), Some(why)),
            Obstacle::Infeasible(why) => condition(PENDING, generation, Some("Infeasible"), Some(why)),
        };

        let mut conditions = Vec::from_iter(resize.pending.as_ref().map(|(why, generation)| pending(why, *generation)));
        let Some(actuation) = &resize.actuation else { return conditions };
        let generation = actuation.generation;
        // A newer grant makes the fate of the one before irrelevant.
        match Some(&actuation.step).filter(|_| resize.granted.is_none()) {
            Some(ActuationStep::Blocked(_)) if resize.pending.is_some() => {}
            Some(ActuationStep::Blocked(obstacle)) => conditions.push(pending(obstacle, generation)),
            Some(ActuationStep::Failed(why)) => {
                conditions.push(condition(IN_PROGRESS, generation, Some("Error"), Some(why)));
            }
            _ => conditions.push(condition(IN_PROGRESS, generation, None, None)),
        }
        let allocation = serde_json::to_string(resize.reserved()).ok();
        conditions.push(condition(ALLOCATION, generation, None, allocation.as_ref()));
        conditions
    }
}
