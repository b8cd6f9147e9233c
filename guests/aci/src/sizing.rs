//! How much CPU and memory a group gets.
//!
//! A group has the sum of its containers' requests and no more, and that is what Azure bills. A container may use its
//! limit or, without one, only its request. Init containers have no size of their own, and may use the whole group.

use davit_azure::size::{self, GIGABYTE, MEMORY_STEP, Size};
use davit_sdk::*;
use serde_json::Value;

/// Which of the pod's figures the group is sized by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Basis {
    #[default]
    Limits,
    Requests,
}

/// The most that a group may have, in millicores and bytes.
#[derive(Clone, Copy)]
pub struct Ceiling {
    pub cpu: u64,
    pub memory: u64,
}

struct Resource {
    name: &'static str,
    step: u64,
    default: u64,
    unit: &'static str,
    one_unit: u64,
}

const CPU: Resource = Resource { name: "cpu", step: 10, default: 1000, unit: "CPUs", one_unit: 1000 };
const MEMORY: Resource =
    Resource { name: "memory", step: MEMORY_STEP, default: 15 * MEMORY_STEP, unit: "GB of memory", one_unit: GIGABYTE };

pub fn setting() -> Setting {
    Setting::text("size-by", "limits, so that pods can use them, or requests, which costs less").default_to("limits")
}

impl Basis {
    pub fn of(settings: &Settings) -> Result<Self> {
        match settings.get("size-by").unwrap_or("limits") {
            "limits" => Ok(Self::Limits),
            "requests" => Ok(Self::Requests),
            other => Err(Error::invalid(format!("setting `size-by` cannot be `{other}`: use limits or requests"))),
        }
    }

    fn wanted(self, size: Size) -> u64 {
        size.limit.filter(|_| self == Self::Limits).unwrap_or(size.request)
    }
}

/// The `resources` of each app container, in order.
pub fn resources(workload: &Workload, basis: Basis, ceiling: Ceiling) -> Result<Vec<Value>> {
    let (cpu, memory) =
        (CPU.share_out(workload, basis, ceiling.cpu)?, MEMORY.share_out(workload, basis, ceiling.memory)?);
    Ok(cpu.into_iter().zip(memory).map(|(cpu, memory)| size::resources(cpu, memory)).collect())
}

impl Resource {
    fn share_out(&self, workload: &Workload, basis: Basis, most: u64) -> Result<Vec<Size>> {
        let (inits, apps): (Vec<_>, Vec<_>) = workload.containers.iter().partition(|it| it.role == Role::Init);
        let inits_sizes: Vec<_> = inits.iter().map(|init| Size::of(init, self.name, self.step, 0)).collect();
        let mut sizes: Vec<_> = apps.iter().map(|app| Size::of(app, self.name, self.step, self.default)).collect();
        let sum = |basis: Basis| sizes.iter().fold(0, |sum: u64, size| sum.saturating_add(basis.wanted(*size)));
        let whole = |basis: Basis| inits_sizes.iter().map(|size| basis.wanted(*size)).fold(sum(basis), u64::max);
        if whole(Basis::Requests) > most {
            let (needed, most) = (self.show(whole(Basis::Requests)), self.show(most));
            return Err(Error::invalid(format!("the pod requests {needed}; its container group can have {most}")));
        }

        let total = whole(basis).min(most);
        let mut spare = total - sum(Basis::Requests);
        for size in &mut sizes {
            let more = spare.min(basis.wanted(*size) - size.request);
            (size.request, spare) = (size.request + more, spare - more);
        }
        // What is left is for an init container. It goes where it raises no limit, if it can.
        let holder = sizes.iter().position(|size| size.limit.is_none()).unwrap_or(0);
        if let Some(size) = sizes.get_mut(holder) {
            size.request += spare;
        }

        for (container, size) in apps.iter().zip(&sizes).chain(inits.iter().zip(&inits_sizes)) {
            self.warn_of_changed_limit(&workload.id, container, *size, total);
        }
        // As on a kubelet, a container with no limit may use what the others leave.
        let settle = |size: Size| {
            let limit = size.limit.or((total > size.request).then_some(total));
            Size { limit: limit.map(|limit| limit.clamp(size.request, total)), ..size }
        };
        Ok(sizes.into_iter().map(settle).collect())
    }

    fn warn_of_changed_limit(&self, id: &WorkloadId, container: &Container, size: Size, total: u64) {
        let (reason, amount, why) = match size.limit {
            Some(limit) if limit > total => ("LimitCapped", total, "all that its container group has"),
            Some(limit) if limit < size.request => ("LimitRaised", size.request, "to make room for an init container"),
            _ => return,
        };
        let message = format!("container {} is limited to {}, {why}", container.name, self.show(amount));
        host::pod_event(&id.uid, true, reason, &message);
    }

    fn show(&self, amount: u64) -> String {
        format!("{} {}", amount as f64 / self.one_unit as f64, self.unit)
    }
}
